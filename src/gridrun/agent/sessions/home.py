"""A Session's home folder: brought back whole or not at all, and saved by what has changed."""

import contextlib
import functools
import json
import os
import stat
import time
from collections.abc import Callable, Generator, Iterator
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
from gridrun.spec.wire import encode

_FORMAT = 1
_TICK_NS = 50_000_000  # file times are coarser than the clock


class HomeFolder:
    """Beside it lie the manifest of its last save, and a note of when that save began."""

    def __init__(self, path: Path, depot: Depot, announce: Callable[[str], None]) -> None:
        self.path = path
        self._depot, self._announce = depot, announce
        self._manifest, self._note = path.with_suffix(".manifest"), path.with_suffix(".json")
        self._still_since: int | None = None  # a file not touched since then is as it was saved

    def bring_back(
        self, saved: str | None, furnish_first: Callable[[Path], None], tick: Callable[[], None]
    ) -> None:
        """A folder that is still on this machine is never older than its last save."""
        if self.path.is_dir():
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
                note = json.loads(self._note.read_bytes())
                if note["snapshot"] == saved and self._manifest.exists():
                    self._still_since = int(note["since"])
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
            self._remember(saved, time.time_ns() + 1)
        draft.rename(self.path)

    def save(self, *, at_rest: bool) -> None:
        """Raises GridError or OSError. Unless all is `at_rest`, what cannot be read is passed
        over, and keeps its last saved content.
        """
        began, draft = time.time_ns() - _TICK_NS, self.path.with_suffix(".saving")
        draft.unlink(missing_ok=True)
        with contextlib.ExitStack() as stack:
            has_last = self._still_since is not None
            last = stack.enter_context(Manifest(self._manifest)) if has_last else None
            if last is not None and self._is_as_saved(last, at_rest=at_rest):
                return
            writer = stack.enter_context(SnapshotWriter(self._depot, draft, inline=False))
            lost = self._depot.lease(writer.id, last.packs()) if last else set()
            for found in self._walk(at_rest=at_rest):
                before = last.get(found.path) if last else None
                if before and lost and any(piece.pack in lost for piece in before.pieces()):
                    before = None
                is_same = before is not None and self._is_same(before, found)
                if (is_same or not self._add(writer, found, at_rest=at_rest)) and before:
                    writer.add_entry(before)
            snapshot = writer.finish()
        self._announce(snapshot)
        self._still_since = None
        draft.replace(self._manifest)
        self._remember(snapshot, began)

    def _remember(self, snapshot: str, since: int) -> None:
        self._still_since = since
        write_private(self._note, encode({"format": _FORMAT, "snapshot": snapshot, "since": since}))

    def _is_as_saved(self, last: Manifest, *, at_rest: bool) -> bool:
        count = 0
        with contextlib.closing(self._walk(at_rest=at_rest)) as walk:
            for found in walk:
                count += 1
                if not ((before := last.get(found.path)) and self._is_same(before, found)):
                    return False
        return count == sum(1 for _ in last.entries())

    def _is_same(self, before: Entry, found: Found) -> bool:
        """A program can set a file's mtime, but not its ctime."""
        now = found.stat
        kind = (
            Kind.FILE
            if stat.S_ISREG(now.st_mode)
            else Kind.FOLDER
            if stat.S_ISDIR(now.st_mode)
            else Kind.LINK
        )
        is_untouched = now.st_ctime_ns < (self._still_since or 0) and before.kind == kind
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
                why = getattr(error, "strerror", None) or "it keeps changing"
                raise GridError(f"~/{os.fsdecode(found.path)} cannot be read: {why}.") from error
            return False
        return True

    def _walk(self, *, at_rest: bool) -> Generator[Found, None, None]:
        """Sockets, pipes and devices hold nothing, and other file systems are not the home's."""
        device, folders = self.path.stat().st_dev, [b""]
        with contextlib.ExitStack() as closed_again:
            while folders:
                folder = folders.pop()
                try:
                    names = sorted(os.listdir(self._source(folder)))
                except OSError as error:
                    if at_rest:
                        raise GridError(
                            f"~/{os.fsdecode(folder)} cannot be read: {error.strerror}."
                        ) from error
                    continue
                for path in (folder + name for name in names):
                    try:
                        status = os.lstat(source := self._source(path))
                    except OSError:  # it has just gone, or is a mount whose server has
                        continue
                    if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
                        yield Found(path, status)
                    if stat.S_ISDIR(status.st_mode) and status.st_dev == device:
                        if at_rest and not os.access(source, os.R_OK | os.X_OK):
                            closed_again.enter_context(_opened_up(source, status))
                        folders.append(path + b"/")

    def _source(self, path: bytes) -> bytes:
        return bytes(self.path) + b"/" + path


@contextlib.contextmanager
def _opened_up(path: bytes, status: os.stat_result) -> Iterator[None]:
    os.chmod(path, status.st_mode | stat.S_IRUSR | stat.S_IXUSR)
    try:
        yield
    finally:
        os.chmod(path, status.st_mode)
