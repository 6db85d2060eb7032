"""Stores what a script has written, as snapshots on top of its code."""

import contextlib
import functools
import json
import os
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from gridrun.agent.large_files import LargeFiles
from gridrun.agent.open_files import OpenFiles
from gridrun.agent.union import Loans, Union, folders_above
from gridrun.agent.workspace import Changes, Signature, Workspace, signature
from gridrun.snapshots.depot import Depot
from gridrun.snapshots.entries import Entry, Found, Kind, Place, check_path
from gridrun.snapshots.manifest import Manifest
from gridrun.snapshots.reader import Snapshot
from gridrun.snapshots.writer import FileChanged, SnapshotWriter

# File times tick coarsely. A file this fresh could be written again and look the same.
_SETTLED_NS = 50_000_000
# The manifest's list of files that it holds only the start of. No Attempt goes on from those.
_UNFINISHED = "unfinished"
# A compressed checkpoint may come out a little smaller than the last.
_WHOLE_SHARE = 0.95


class Artifacts:
    def __init__(self, workspace: Workspace, depot: Depot, code: str, manifests: Path) -> None:
        self.problems: list[str] = []  # what the last sync had to leave out
        self.is_owed = False  # a new snapshot, even if nothing has changed
        self.cut_off: dict[str, int] = {}  # as OpenFiles takes it
        self.in_doubt: set[str] = set()  # being written when a handler was sent SIGTERM
        self._workspace = workspace
        self._depot = depot
        self._code = code
        self._last_manifest, self._next_manifest = manifests / "synced", manifests / "syncing"
        self._has_last = False
        self._stored: dict[str, Signature | None] = {}  # None is to be read again
        self._deleted: set[str] = set()
        self._unfinished: set[str] = set()
        self._held: dict[str, set[str]] = {}  # deleted files, and the unfinished ones they wait for
        self._large = LargeFiles(workspace.root)
        self._loans: Loans | None = None

    def restore(self, snapshot_id: str, tick: Callable[[], None]) -> tuple[int, list[str]]:
        """Go on from an earlier Attempt's sync. Gives how many files came, and which did not.

        `tick` is called often, and may raise to end the work.
        """
        self._last_manifest.unlink(missing_ok=True)
        snapshot = Snapshot.fetch(self._depot, snapshot_id, self._last_manifest)
        with snapshot.manifest as manifest:
            self._unfinished = _unfinished_in(manifest)
            files = self._workspace.apply(snapshot, _whole_in(manifest), tick)
        written = self._workspace.changes(at_rest=False).written
        self._stored = {path: signature(status) for path, status in written.items()}
        self._has_last = self.is_owed = True
        return files, sorted(self._unfinished)

    @contextlib.contextmanager
    def borrowing(self) -> Iterator[Union]:
        """After `restore`. What comes into the folder in this block stays out of the syncs."""
        own = self._workspace.changes(at_rest=False)
        yield Union()
        self._loans = Loans(own, self._workspace.changes(at_rest=False))
        for path in self._loans.covered:
            self._stored.pop(path, None)

    def defend(self, union: Union) -> None:
        """Keep the nodes that are offered later from replacing what `restore` brought."""
        with Manifest(self._last_manifest) as manifest:
            union.winners(_whole_in(manifest))

    def borrow(self, snapshot_id: str, union: Union, tick: Callable[[], None]) -> int:
        """Lay another node's sync over the folder, where it wins. Gives the number of files."""
        with Snapshot.opened(self._depot, snapshot_id) as snapshot:
            entries = union.winners(_whole_in(snapshot.manifest))
            names = (os.fsdecode(check_path(entry.path)) for entry in entries)
            # A sync has no entry for a folder of the code, where this node may have put a link.
            for folder in sorted({above for name in names for above in folders_above(name)}):
                path = self._workspace.root / folder
                if path.is_symlink() or path.is_file():
                    path.unlink()
            return self._workspace.apply(snapshot, entries, tick)

    def unstored_bytes(self, changes: Changes) -> int:
        return sum(
            self._large.new_bytes(path, status)
            for path, status in self._own(changes).written.items()
            if self._stored.get(path) != signature(status)
        )

    def store(self, changes: Changes, *, at_rest: bool) -> str | None:
        """A new snapshot, or None if the last one, or none at all, is still right.

        Unless all is `at_rest`, a file that is being written keeps its last whole copy.
        """
        changes = self._own(changes)
        now = {path: signature(status) for path, status in changes.written.items()}
        self.problems = list(changes.unreadable)
        if now == self._stored and changes.deleted == self._deleted and not self.is_owed:
            return None
        self._next_manifest.unlink(missing_ok=True)
        with contextlib.ExitStack() as stack:
            writer = stack.enter_context(
                SnapshotWriter(self._depot, self._next_manifest, base=self._code)
            )
            last = stack.enter_context(Manifest(self._last_manifest)) if self._has_last else None
            lost = self._depot.lease(writer.id, last.packs()) if last else set()
            open_files = None if at_rest else OpenFiles(self.cut_off)
            stored: dict[str, Signature | None] = dict.fromkeys(now)
            unfinished, missed = set(), set()

            def whole_copy(path: str) -> Entry | None:
                entry = (
                    last.get(os.fsencode(path)) if last and path not in self._unfinished else None
                )
                is_lost = entry and lost and any(piece.pack in lost for piece in entry.pieces())
                return None if is_lost or not entry or entry.kind == Kind.DELETED else entry

            for path, status in sorted(changes.written.items()):
                before = whole_copy(path)
                if before and before.place != Place.INLINE and self._stored.get(path) == now[path]:
                    writer.add_entry(before)
                    stored[path] = now[path]
                    continue
                is_settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
                # A handler that exits in the middle of a save closes a file that has shrunk.
                is_short = before is not None and status.st_size < _WHOLE_SHARE * before.size
                is_cut = is_short and path in self.in_doubt and not at_rest
                is_whole = not is_cut and self._add(writer, path, status, open_files)
                self._large.note(path, status, is_whole=is_whole)
                if is_whole:
                    stored[path] = now[path] if is_settled else None
                elif before and before.kind == Kind.FILE:
                    writer.add_entry(before)
                elif open_files:
                    missed.add(path)
                    if self._add_start(writer, path):
                        unfinished.add(path)
            # A script that moves from one checkpoint to the next must not be caught with neither.
            held, begun = {}, missed - self._unfinished
            for path in self._stored.keys() - now.keys():
                awaited = (self._held.get(path, set()) & missed) or begun
                if awaited and (before := whole_copy(path)) and _has_its_folders(path, now):
                    writer.add_entry(before)
                    stored[path], held[path] = None, awaited
            for path in sorted(self._loans.covered - stored.keys() if self._loans else ()):
                if before := whole_copy(path):
                    writer.add_entry(before)
            for path in changes.deleted - stored.keys():
                writer.add_entry(Entry(os.fsencode(path), Kind.DELETED))
            if unfinished:
                writer.note(_UNFINISHED, json.dumps(sorted(unfinished)))
            snapshot = writer.finish()
        self._next_manifest.replace(self._last_manifest)
        self._stored, self._deleted, self._unfinished = stored, changes.deleted, unfinished
        self._held, self._has_last, self.is_owed = held, True, False
        return snapshot

    def _own(self, changes: Changes) -> Changes:
        if self._loans is None:
            return changes
        covered = len(self._loans.covered)
        changes = self._loans.without(changes)
        self.is_owed |= len(self._loans.covered) != covered
        return changes

    def _add(
        self,
        writer: SnapshotWriter,
        path: str,
        status: os.stat_result,
        open_files: OpenFiles | None,
    ) -> bool:
        """False unless it was added whole."""
        source, name = self._workspace.root / path, os.fsencode(path)
        try:
            if stat.S_ISDIR(status.st_mode) or stat.S_ISLNK(status.st_mode):
                target = self._link_target(source) if stat.S_ISLNK(status.st_mode) else None
                writer.add(Found(name, status, target), bytes(source))
            elif not stat.S_ISREG(status.st_mode):
                pass  # a socket or a pipe holds nothing to store
            elif open_files is None:
                if not status.st_mode & stat.S_IRUSR:
                    source.chmod(status.st_mode | stat.S_IRUSR)
                writer.add_file(name, bytes(source))
            else:
                try:
                    is_closed = functools.partial(open_files.is_closed, str(source))
                    writer.add_file(name, bytes(source), is_ready=is_closed)
                except FileChanged:
                    if not open_files.is_log(str(source)):
                        raise
                    writer.add_file(name, bytes(source), may_grow=True)
        except FileChanged:
            self.problems.append(f"{path} (it kept changing)")
        except FileNotFoundError:
            pass
        except OSError as error:
            self.problems.append(f"{path} ({error.strerror})")
        else:
            return True
        return False

    def _add_start(self, writer: SnapshotWriter, path: str) -> bool:
        """It can be looked at meanwhile, and its chunks need not be sent once it is whole."""
        with contextlib.suppress(FileChanged, OSError):
            writer.add_file(os.fsencode(path), bytes(self._workspace.root / path), may_grow=True)
            return True
        return False

    def _link_target(self, link: Path) -> bytes:
        """A link such as last.ckpt must still lead to its file after a download or a resume."""
        target = os.readlink(link)
        if Path(target).is_relative_to(self._workspace.root):
            target = os.path.relpath(target, link.parent)
        return os.fsencode(target)


def _unfinished_in(manifest: Manifest) -> set[str]:
    return set(json.loads(manifest.meta(_UNFINISHED) or "[]"))


def _whole_in(manifest: Manifest) -> list[Entry]:
    unfinished = _unfinished_in(manifest)
    return [entry for entry in manifest.entries() if entry.name not in unfinished]


def _has_its_folders(path: str, now: dict[str, Signature]) -> bool:
    """False if a file or a link has taken the place of one."""
    return all(stat.S_ISDIR(now[above][0]) for above in folders_above(path) if above in now)
