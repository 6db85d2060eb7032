"""Lazy mounts on the real kernel, over a store in memory that records and delays requests."""

import ast
import os
import sys
import threading
import time

from gridrun.agent.supervised import Job, Supervised
from gridrun.snapshots.lazy import LazyMount
from gridrun.snapshots.manifest import Manifest, ManifestBuilder
from gridrun.snapshots.packs import MAX_PACK_SIZE
from gridrun.snapshots.reader import Snapshot
from gridrun.spec.errors import Damaged
from gridrun.spec.names import new_id

_PRELUDE = """
import errno, hashlib, mmap, os, stat, sys, threading, time
def read(path, offset=0, size=-1):
    try:
        with open(path, "rb", buffering=0) as file:
            file.seek(offset)
            return file.read(size)
    except OSError as error:
        return errno.errorcode[error.errno]
def digest(path):
    return hashlib.sha256(read(path)).hexdigest()
"""


class MemoryStore:
    def __init__(self):
        self.packs, self.objects = {}, {}
        self.requests, self.suspected = [], []
        self.before_read = lambda pack: None

    def find(self, snapshot, hashes):
        return []

    def put_pack(self, snapshot, pack, data):
        self.packs[pack] = data

    def seal(self, snapshot, manifest):
        pass

    def check(self, snapshot, pack):
        self.suspected.append(pack)

    def read(self, snapshot, pack, offset, size):
        self.before_read(pack)
        if pack not in self.packs:
            raise Damaged("The pack is gone.")
        self.requests.append((pack, offset, size))
        return self.packs[pack][offset : offset + size]

    def read_outside(self, entry, offset, size):
        if entry.path not in self.objects:
            raise Damaged("It vanished from its bucket.")
        self.requests.append((entry.path, offset, size))
        return self.objects[entry.path][offset : offset + size]

    def whole_packs(self):
        return sorted(pack for pack, _, size in self.requests if size == MAX_PACK_SIZE)


class Mounted:
    def __init__(self, folder, store, manifest, cache, limit, part=""):
        self.errors = []
        self.point, self.target, self._log = folder / "point", folder / "data", folder / "log"
        self.point.mkdir(parents=True)
        self._manifest = Manifest(manifest)
        snapshot = Snapshot(store, "snapshot", self._manifest)
        snapshot.read_outside = store.read_outside
        self.lazy = LazyMount(snapshot, cache, limit=limit, on_error=self.errors.append)
        self.supervisor = Supervised()
        binds = [(str(self.point / part), str(self.target), True)]
        assert self.supervisor.mount(binds, {str(self.point): self.lazy.serve}) is None

    def value(self, expression, setup=""):
        """What a script that starts in the mount finds `expression` to be."""
        self._log.write_bytes(b"")
        result = self._log.with_name("result")
        code = f"{_PRELUDE}\n{setup}\nopen({str(result)!r}, 'w').write(repr(({expression})))"
        job = Job(
            argv=[sys.executable, "-I", "-S", "-c", code],
            cwd=str(self.target if self.target.is_dir() else self.target.parent),
            env=dict(os.environ),
            logs=[str(self._log)],
            placement=new_id(),
            umask=0o022,
        )
        assert self.supervisor.run(job, lambda: None).code == 0, self._log.read_text()
        return ast.literal_eval(result.read_text())

    def close(self):
        self.lazy.close()
        self.supervisor.close()
        self._manifest.close()


def write_manifest(path, entries):
    builder = ManifestBuilder(path, {})
    builder.add(entries)
    builder.finish()
    return path


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        threading.Event().wait(0.01)
