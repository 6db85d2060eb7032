"""Stores what a script has written, as snapshots on top of its code."""

import contextlib
import os
import stat
import threading
import time
from collections.abc import Callable
from pathlib import Path

from gridrun.agent.background import beside
from gridrun.agent.workspace import Changes, Signature, Workspace, signature
from gridrun.snapshots.depot import Depot
from gridrun.snapshots.entries import Entry, Found, Kind, Place
from gridrun.snapshots.manifest import Manifest
from gridrun.snapshots.writer import FileChanged, SnapshotWriter
from gridrun.spec.errors import GridError

_FIRST_SYNC_SECONDS = 2.0
_SYNC_SECONDS = 15.0
# A sync is followed by a pause this many times as long, so it takes little from the script.
_PAUSE_FACTOR = 10
# File times tick coarsely. A file this fresh could be written again and look the same.
_SETTLED_NS = 50_000_000


class Artifacts:
    def __init__(self, workspace: Workspace, depot: Depot, code: str, manifests: Path) -> None:
        self.problems: list[str] = []  # what the last sync had to leave out
        self._workspace = workspace
        self._depot = depot
        self._code = code
        self._last_manifest, self._next_manifest = manifests / "synced", manifests / "syncing"
        self._last: str | None = None
        self._stored: dict[str, Signature | None] = {}
        self._deleted: set[str] = set()
        self._once_whole: set[str] = set()

    def syncing(self, announce: Callable[[str], None]) -> contextlib.AbstractContextManager[None]:
        """Store changes now and then, in a thread, while the block runs."""

        def repeat(over: threading.Event) -> None:
            pause = _FIRST_SYNC_SECONDS
            while not over.wait(pause):
                started = time.monotonic()
                try:
                    if snapshot := self.store(
                        self._workspace.changes(at_rest=False), at_rest=False
                    ):
                        announce(snapshot)
                except (GridError, OSError):
                    self._last, self._stored = None, {"": None}  # the next one starts afresh
                took = time.monotonic() - started
                pause = max(min(2 * pause, _SYNC_SECONDS), _PAUSE_FACTOR * took)

        return beside(repeat)

    def store(self, changes: Changes, *, at_rest: bool) -> str | None:
        """A new snapshot, or None if the last one, or none at all, is still right."""
        now = {path: signature(status) for path, status in changes.written.items()}
        self.problems = list(changes.unreadable)
        if now == self._stored and changes.deleted == self._deleted:
            return None
        stored: dict[str, Signature | None] = {}
        self._next_manifest.unlink(missing_ok=True)
        with contextlib.ExitStack() as stack:
            writer = stack.enter_context(
                SnapshotWriter(self._depot, self._next_manifest, base=self._code)
            )
            last = None
            if self._last is not None:
                last = stack.enter_context(Manifest(self._last_manifest))
                if self._depot.lease(writer.id, last.packs()):
                    last = None
            for path, status in sorted(changes.written.items()):
                before = last.get(os.fsencode(path)) if last else None
                if before and before.place != Place.INLINE and self._stored.get(path) == now[path]:
                    writer.add_entry(before)
                    stored[path] = now[path]
                    continue
                settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
                # The start of a growing log beats nothing, but never replaces a whole checkpoint.
                may_grow = not at_rest and path not in self._once_whole
                added = self._add(writer, path, status, at_rest=at_rest, may_grow=may_grow)
                if added and _is_still(self._workspace.root / path, now[path]):
                    self._once_whole.add(path)
                stored[path] = now[path] if added and settled else None
                if not added and before:
                    writer.add_entry(before)
            for path in changes.deleted:
                writer.add_entry(Entry(os.fsencode(path), Kind.DELETED))
            self._last = writer.finish()
        self._next_manifest.replace(self._last_manifest)
        self._stored, self._deleted = stored, changes.deleted
        return self._last

    def _add(
        self,
        writer: SnapshotWriter,
        path: str,
        status: os.stat_result,
        *,
        at_rest: bool,
        may_grow: bool,
    ) -> bool:
        source = self._workspace.root / path
        if stat.S_IFMT(status.st_mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            return True  # a socket or a pipe holds nothing to store
        try:
            target = self._link_target(source) if stat.S_ISLNK(status.st_mode) else None
            if at_rest and stat.S_ISREG(status.st_mode) and not status.st_mode & stat.S_IRUSR:
                source.chmod(status.st_mode | stat.S_IRUSR)
            writer.add(
                Found(os.fsencode(path), status, target), os.fsencode(source), may_grow=may_grow
            )
        except FileChanged:
            self.problems.append(f"{path} (it kept changing)")
        except FileNotFoundError:
            pass
        except OSError as error:
            self.problems.append(f"{path} ({error.strerror})")
        else:
            return True
        return False

    def _link_target(self, link: Path) -> bytes:
        """A link such as last.ckpt must still lead to its file after a download."""
        target = os.readlink(link)
        if Path(target).is_relative_to(self._workspace.root):
            target = os.path.relpath(target, link.parent)
        return os.fsencode(target)


def _is_still(path: Path, listed: Signature) -> bool:
    try:
        return signature(path.lstat()) == listed
    except OSError:
        return False
