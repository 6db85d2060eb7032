"""A Session's home folder: brought back whole or not at all, and saved by what has changed."""

import contextlib
import errno
import functools
import glob
import json
import os
import stat
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from gridrun.snapshots.depot import Depot
from gridrun.snapshots.entries import Entry, Found, Kind
from gridrun.snapshots.manifest import Manifest
from gridrun.snapshots.packs import PIECE_SIZE
from gridrun.snapshots.reader import Snapshot
from gridrun.snapshots.restore import Restorer
from gridrun.snapshots.writer import FileChanged, SnapshotWriter
from gridrun.spec.errors import GridError
from gridrun.spec.host import remove_tree, write_private

_FORMAT = 1
_TICK_NS = 50_000_000  # file times are coarser than the clock
_WRITEBACK_NS = 300 * 10**9  # Linux writes a changed page out well within this
_KINDS = {stat.S_IFREG: Kind.FILE, stat.S_IFDIR: Kind.FOLDER, stat.S_IFLNK: Kind.LINK}
# It has just gone, or is a mount whose server has.
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ENOTCONN, errno.ESTALE)


@dataclass
class _Survey:
    """What a save has seen, by which the next one knows what it need not read."""

    since: int  # a file not touched since then is as it was saved
    # The inode of each. To move a folder touches none of the files in it.
    folders: dict[str, int] = field(default_factory=dict)
    unsure: dict[str, bool] = field(default_factory=dict)  # and whether it is an unread folder


class HomeFolder:
    """Beside it lie the manifest of its last save, and a note with that save's survey."""

    def __init__(self, path: Path, depot: Depot, announce: Callable[[str], None]) -> None:
        self.path = path
        self._depot, self._announce = depot, announce
        self._manifest, self._note = path.with_suffix(".manifest"), path.with_suffix(".json")
        self._last: _Survey | None = None

    def bring_back(
        self, saved: str | None, furnish_first: Callable[[Path], None], tick: Callable[[], None]
    ) -> None:
        """A folder that is still on this machine is never older than its last save."""
        if self.path.is_dir():
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
                note = json.loads(self._note.read_bytes())
                if note["snapshot"] == saved and self._manifest.exists():
                    self._last = _Survey(**note["survey"])
            return
        for leftover in (draft := self.path.with_suffix(".part"), self._manifest, self._note):
            remove_tree(leftover)
        draft.mkdir(mode=0o700, parents=True)
        if saved is None:
            furnish_first(draft)
        else:
            snapshot = Snapshot.fetch(self._depot, saved, self._manifest)
            with snapshot.manifest:
                Restorer(snapshot, draft, fresh=True, on_progress=lambda *_: tick()).restore_all()
        draft.rename(self.path)
        if saved is not None:
            for _ in self._walk(survey := _Survey(time.time_ns() + 1), at_rest=False):
                tick()
            self._remember(saved, survey)

    def save(self, *, at_rest: bool) -> None:
        """Raises GridError or OSError. Unless all is `at_rest`, what cannot be read is passed
        over, and keeps its last saved content.
        """
        began, draft = time.time_ns() - _TICK_NS, self.path.with_suffix(".saving")
        draft.unlink(missing_ok=True)
        with contextlib.ExitStack() as stack:
            last = stack.enter_context(Manifest(self._manifest)) if self._last else None
            if last is not None and self._is_as_saved(last, at_rest=at_rest):
                return
            survey, mapped = _Survey(began), set() if at_rest else _mapped_in(self.path)
            writer = stack.enter_context(SnapshotWriter(self._depot, draft, inline=False))
            lost = self._depot.lease(writer.id, last.packs()) if last else set()

            def is_whole(entry: Entry) -> bool:
                return not (lost and any(piece.pack in lost for piece in entry.pieces()))

            for found in self._walk(survey, at_rest=at_rest):
                before = last.get(found.path) if last else None
                before = before if before and is_whole(before) else None
                if before and self._is_same(before, found, survey):
                    writer.add_entry(before)
                elif not self._add(writer, found, at_rest=at_rest):
                    survey.unsure[os.fsdecode(found.path)] = False
                    if before and before.kind == _KINDS[stat.S_IFMT(found.stat.st_mode)]:
                        writer.add_entry(before)
                elif found.path in mapped and found.stat.st_ctime_ns > began - _WRITEBACK_NS:
                    survey.unsure[os.fsdecode(found.path)] = False
            for path, is_folder in survey.unsure.items():
                for entry in last.under(os.fsencode(path)) if last and is_folder else ():
                    if is_whole(entry):
                        writer.add_entry(entry)
            snapshot = writer.finish()
        self._announce(snapshot)
        self._last = None
        draft.replace(self._manifest)
        self._remember(snapshot, survey)

    def _remember(self, snapshot: str, survey: _Survey) -> None:
        self._last = survey
        note = {"format": _FORMAT, "snapshot": snapshot, "survey": asdict(survey)}
        with contextlib.suppress(OSError):  # without it, the next start reads all files
            write_private(self._note, json.dumps(note).encode())

    def _is_as_saved(self, last: Manifest, *, at_rest: bool) -> bool:
        count, survey = 0, _Survey(0)
        with contextlib.closing(self._walk(survey, at_rest=at_rest)) as walk:
            for found in walk:
                count += 1
                if not ((before := last.get(found.path)) and self._is_same(before, found, survey)):
                    return False
        return count == sum(1 for _ in last.entries())

    def _is_same(self, before: Entry, found: Found, survey: _Survey) -> bool:
        """A program can set a file's mtime, but not its ctime."""
        last, now, path = self._last, found.stat, os.fsdecode(found.path)
        kind, folder = _KINDS[stat.S_IFMT(now.st_mode)], path.rpartition("/")[0]
        if (
            last is None
            or path in last.unsure
            or last.folders.get(folder) != survey.folders[folder]
        ):
            return False
        is_untouched = now.st_ctime_ns < last.since and before.kind == kind
        return is_untouched and (
            kind != Kind.FILE or (before.size, before.mtime_ns) == (now.st_size, now.st_mtime_ns)
        )

    def _add(self, writer: SnapshotWriter, found: Found, *, at_rest: bool) -> bool:
        source, now = self._source(found.path), found.stat
        try:
            if not stat.S_ISREG(now.st_mode):
                writer.add(found, source)
            elif os.access(source, os.R_OK) or not at_rest:
                writer.add_file(found.path, source, may_grow=not at_rest)
            else:
                with _opened_up(source, now), open(source, "rb") as file:
                    blocks = iter(functools.partial(file.read, PIECE_SIZE), b"")
                    writer.add_blocks(
                        found.path, stat.S_IMODE(now.st_mode), now.st_mtime_ns, blocks
                    )
        except (FileChanged, OSError) as error:
            if at_rest:
                raise _unreadable(found.path, error) from error
            return False
        return True

    def _walk(self, survey: _Survey, *, at_rest: bool) -> Generator[Found, None, None]:
        """Sockets, pipes and devices hold nothing, and other file systems are not the home's."""
        folders = [Found(b"", top := self.path.stat())]
        with contextlib.ExitStack() as closed_again:
            while folders:
                folder = folders.pop()
                source = self._source(folder.path)
                try:
                    if at_rest and not os.access(source, os.R_OK | os.X_OK):
                        closed_again.enter_context(_opened_up(source, folder.stat))
                    children = list(self._children(folder.path))
                except OSError as error:
                    if at_rest:
                        raise _unreadable(folder.path, error) from error
                    survey.unsure[os.fsdecode(folder.path)] = error.errno not in _ABSENT
                    continue
                survey.folders[os.fsdecode(folder.path)] = folder.stat.st_ino
                for found in children:
                    yield found
                    if stat.S_ISDIR(found.stat.st_mode) and found.stat.st_dev == top.st_dev:
                        folders.append(found)

    def _children(self, folder: bytes) -> Iterator[Found]:
        for name in sorted(os.listdir(self._source(folder))):
            try:
                status = os.lstat(self._source(path := os.path.join(folder, name)))
            except OSError as error:
                if error.errno in _ABSENT:
                    continue
                raise
            if stat.S_IFMT(status.st_mode) in _KINDS:
                yield Found(path, status)

    def _source(self, path: bytes) -> bytes:
        return bytes(self.path) + b"/" + path


def _unreadable(path: bytes, error: Exception) -> GridError:
    why = getattr(error, "strerror", None) or "it keeps changing"
    return GridError(f"~/{os.fsdecode(path)[:200]} cannot be read: {why}.")


def _mapped_in(home: Path) -> set[bytes]:
    """Files that are written through memory, which changes no time until Linux has stored them."""
    top, paths = os.fsencode(home.resolve()) + b"/", set()
    for process in glob.glob("/proc/[0-9]*"):
        with contextlib.suppress(OSError):
            lines = Path(process, "maps").read_bytes().splitlines()
            paths |= {line.partition(top)[2] for line in lines if b" rw-s " in line}
    return paths


@contextlib.contextmanager
def _opened_up(path: bytes, status: os.stat_result) -> Iterator[None]:
    os.chmod(path, status.st_mode | stat.S_IRUSR | stat.S_IXUSR)
    try:
        yield
    finally:
        os.chmod(path, status.st_mode)
