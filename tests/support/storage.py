"""The server's storage without HTTP, and trees to put in it."""

import os
import shutil
import stat
from pathlib import Path

from gridrun.server.collector import Collector
from gridrun.server.db.database import open_database
from gridrun.server.db.tables import teams
from gridrun.server.snapshots import Snapshots, Writer, doom, own
from gridrun.server.store import FolderStore
from gridrun.snapshots.entries import Found, Piece
from gridrun.snapshots.reader import Snapshot
from gridrun.snapshots.restore import Restorer
from gridrun.snapshots.writer import SnapshotWriter
from gridrun.spec.names import new_id


class Storage:
    def __init__(self, folder, store=None, database=""):
        self.folder = folder
        self.now = 1e9
        (folder / "store").mkdir(parents=True)
        self.db = open_database(database, folder / "grid.db")
        self.store = store or FolderStore(folder / "store")
        self.snapshots = Snapshots(self.db, self.store, lambda: self.now)
        self.collector = Collector(self.db, self.store, self.snapshots.being_read, lambda: self.now)

    def new_team(self):
        team = new_id()
        with self.db.write() as conn:
            conn.execute(teams.insert(), {"id": team, "name": team})
        return TeamDepot(self.snapshots, self.store, self.db, team, self.folder)

    def objects(self, kind="*"):
        return sorted((self.folder / "store").glob(f"*/{kind}/*"))


class TeamDepot:
    def __init__(self, snapshots, store, db, team, scratch, writer="tester"):
        self.team, self.db, self.as_writer = team, db, Writer(team, writer)
        self._snapshots, self._store, self._scratch = snapshots, store, scratch

    def find(self, snapshot, hashes):
        return [Piece(*piece) for piece in self._snapshots.find(self.as_writer, snapshot, hashes)]

    def lease(self, snapshot, packs):
        return set(self._snapshots.lease(self.as_writer, snapshot, list(packs)))

    def check(self, snapshot, pack):
        self._snapshots.check(self.team, snapshot, pack)

    def put_pack(self, snapshot, pack, data):
        self._snapshots.put_pack(self.as_writer, snapshot, pack, data)

    def seal(self, snapshot, manifest):
        with self._store.draft() as draft:
            shutil.copyfile(manifest, draft)
            self._snapshots.seal(self.as_writer, snapshot, draft)

    def fetch_manifest(self, snapshot, destination):
        destination.write_bytes(b"".join(self._snapshots.manifest(self.team, snapshot)[1]))

    def read(self, snapshot, pack, offset, size):
        return self._snapshots.read(self.team, snapshot, pack, offset, size)

    def writer(self, **options):
        return SnapshotWriter(self, self._scratch / new_id(), **{"inline": False, **options})

    def store(self, root, **options):
        """Store a tree and keep it. Gives the writer."""
        with self.writer(**options) as writer:
            add_tree(writer, root)
            self.keep(writer.finish())
        return writer

    def keep(self, snapshot):
        with self.db.write() as conn:
            own(conn, self.as_writer, snapshot)

    def drop(self, snapshot):
        with self.db.write() as conn:
            doom(conn, [snapshot])

    def restore(self, snapshot, root, fresh=True):
        with Snapshot.opened(self, snapshot) as opened:
            return Restorer(opened, root, fresh=fresh).restore_all()


def paths_under(root):
    root = os.fsencode(root)
    return sorted(
        os.path.relpath(os.path.join(folder, name), root)
        for folder, folders, files in os.walk(root)
        for name in folders + files
    )


def add_tree(writer, root):
    for path in paths_under(root):
        source = os.path.join(os.fsencode(root), path)
        writer.add(Found(path, os.lstat(source)), source)


def picture(root):
    """All that a snapshot promises to keep of a tree."""
    seen = {}
    for path in paths_under(root):
        full = Path(root, os.fsdecode(path))
        status = full.lstat()
        content = None
        if stat.S_ISLNK(status.st_mode):
            content = os.readlink(full)
        elif stat.S_ISREG(status.st_mode):
            content = full.read_bytes()
        seen[path] = (status.st_mode, status.st_mtime_ns, content)
    return seen


def make_tree(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content)
    return root


def make_awkward_tree(root):
    make_tree(
        root,
        {
            "plain.txt": b"plain",
            "empty": b"",
            "with space/new\nline": b"two\nlines",
            "caf\u00e9": b"composed",
            "cafe\u0301": b"decomposed",
            os.fsdecode(b"latin-\xe9\xff"): b"not UTF-8",
            "-dash": b"dash",
            "deep/er/still/twin": b"plain",
            "tool": b"#!/bin/sh\n",
            "locked/file": b"read only",
        },
    )
    (root / "hollow").mkdir()
    (root / "link").symlink_to("plain.txt")
    (root / "deep/up").symlink_to("../with space")
    (root / "tool").chmod(0o750)
    (root / "locked/file").chmod(0o400)
    (root / "locked").chmod(0o555)
    os.utime(root / "plain.txt", ns=(0, 1_234_567_890_123_456_789))
    return root
