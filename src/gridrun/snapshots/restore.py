"""Writes a snapshot, or a part of one, into a folder, and never outside it."""

import contextlib
import os
import stat
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from gridrun.snapshots.entries import Entry, Kind, Place, check_path
from gridrun.snapshots.hashing import hash_file
from gridrun.snapshots.reader import DamagedFiles, Snapshot, grouped
from gridrun.spec.errors import Conflict, Damaged

_READERS = 4
_OUTSIDE_READERS = 32  # each small object is a request of its own
_KEPT_MODE_BITS = 0o1777  # a snapshot cannot hand out setuid or setgid


@dataclass
class Restored:
    files: int = 0
    bytes: int = 0
    skipped: int = 0


class Restorer:
    """Puts entries under `root`.

    With `fresh`, the caller knows that their paths are free. Otherwise a file that is already
    there is skipped, and any other is replaced only by a whole one. A damaged file is not written;
    the others are, and then DamagedFiles names it.

    With `trusts_times`, the right size and time show that a file is there. Archives and buckets
    give different files the same time, so without it the hash must agree too.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        root: Path,
        *,
        fresh: bool,
        writable: bool = True,
        public: bool = False,
        trusts_times: bool = True,
        on_progress: Callable[[int, int], None] = lambda files, size: None,
    ) -> None:
        self._snapshot = snapshot
        self._root = os.fsencode(root) + b"/"
        self._fresh = fresh
        self._trusts_times = trusts_times
        self._mode_bits = _KEPT_MODE_BITS if writable else _KEPT_MODE_BITS & ~0o222
        self._is_public = public
        self._on_progress = on_progress
        self._real_folders: set[bytes] = set()
        self._damaged: list[str] = []
        self._departed: list[str] = []
        self._done = Restored()
        self._counting = threading.Lock()
        self._abandoned = False

    def restore_all(self) -> Restored:
        manifest = self._snapshot.manifest
        return self._restore(
            manifest.files_by_place(),
            manifest.of_kind(Kind.LINK),
            manifest.of_kind(Kind.FOLDER, deepest_first=True),
        )

    def restore(self, entries: Sequence[Entry]) -> Restored:
        files = (entry for entry in entries if entry.kind == Kind.FILE)
        return self._restore(
            sorted(files, key=lambda entry: (entry.place, entry.pack or 0, entry.offset or 0)),
            (entry for entry in entries if entry.kind == Kind.LINK),
            sorted((entry for entry in entries if entry.kind == Kind.FOLDER), reverse=True),
        )

    def link(self, path: bytes, twin: bytes) -> bool:
        """Hard-link a file that is the same. False, as at the link limit, if it must be fetched."""
        self._make_folder(check_path(path).rpartition(b"/")[0])
        try:
            os.link(twin, self._root + path, follow_symlinks=False)
        except FileExistsError:
            return os.path.samestat(os.lstat(twin), os.lstat(self._root + path))
        except OSError:
            return False
        return True

    def abandon(self) -> None:
        """From another thread: stop soon, leaving no part of a file."""
        self._abandoned = True

    def _restore(
        self, files: Iterable[Entry], links: Iterable[Entry], folders: Iterable[Entry]
    ) -> Restored:
        # Links come after files, so no file is written through one. Folders get their modes and
        # times last, because writing into them needs the one and changes the other.
        os.makedirs(self._root, exist_ok=True)
        self._write_files(files)
        for link in links:
            self._write_link(link)
        for folder in folders:
            self._make_folder(check_path(folder.path))
            os.utime(self._root + folder.path, ns=(folder.mtime_ns, folder.mtime_ns))
            os.chmod(self._root + folder.path, self._mode_of(folder))
        if departed := sorted(self._departed):
            more = [f"So did {len(departed) - 10:,} more objects."] if departed[10:] else []
            raise Damaged("\n".join(departed[:10] + more))
        if self._damaged:
            raise DamagedFiles(self._damaged)
        return self._done

    def _write_files(self, files: Iterable[Entry]) -> None:
        running: deque[Future[None]] = deque()
        readers = _OUTSIDE_READERS if self._snapshot.outside else _READERS
        with ThreadPoolExecutor(readers, thread_name_prefix="restore") as pool:
            try:
                for group in grouped(self._missing(files)):
                    if group[0].place == Place.INLINE:
                        self._write_group(group)
                        continue
                    if len(running) >= 2 * readers:
                        running.popleft().result()
                    running.append(pool.submit(self._write_group, group))
                for task in running:
                    task.result()
            except BaseException:
                self._abandoned = True
                raise

    def _missing(self, files: Iterable[Entry]) -> Iterator[Entry]:
        for entry in files:
            self._make_folder(check_path(entry.path).rpartition(b"/")[0])
            if self._fresh or not _is_there(self._root + entry.path, entry, self._trusts_times):
                yield entry
            else:
                self._done.skipped += 1
                self._on_progress(1, entry.size)

    def _write_group(self, group: Sequence[Entry]) -> None:
        if self._abandoned:
            return
        if group[0].place > Place.PACKED:
            try:
                self._write_file(group[0], self._snapshot.read_file(group[0]))
            except DamagedFiles as error:
                self._damaged += error.paths
            except Damaged as error:  # an outside object, whose error says what became of it
                self._departed.append(str(error))
            return
        for entry, data in self._snapshot.read_group(group):
            if data is None:
                self._damaged.append(entry.name)
            else:
                self._write_file(entry, (data,))

    def _write_file(self, entry: Entry, blocks: Iterable[bytes | memoryview]) -> None:
        target = self._root + entry.path
        draft = target if self._fresh else _draft_beside(target)
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            for block in blocks:
                if self._abandoned:
                    raise InterruptedError
                self._on_progress(0, len(block))
                while (written := os.write(descriptor, block)) < len(block):
                    block = memoryview(block)[written:]
            os.fchmod(descriptor, self._mode_of(entry))
            os.utime(descriptor, ns=(entry.mtime_ns, entry.mtime_ns))
            if not self._fresh:
                _replace(draft, target)
        except BaseException as error:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft)
            if isinstance(error, OSError) and error.strerror:
                error.filename = os.fsdecode(target)
            raise
        finally:
            os.close(descriptor)
        self._count(entry)

    def _write_link(self, entry: Entry) -> None:
        self._make_folder(check_path(entry.path).rpartition(b"/")[0])
        target = self._root + entry.path
        if os.path.islink(target) and os.readlink(target) == entry.data:
            self._done.skipped += 1
            self._on_progress(1, 0)
            return
        os.symlink(entry.data or b".", draft := _draft_beside(target))
        os.utime(draft, ns=(entry.mtime_ns, entry.mtime_ns), follow_symlinks=False)
        _replace(draft, target)
        self._count(entry)

    def _make_folder(self, folder: bytes) -> None:
        """See that every part of `folder` is a real folder that can be written."""
        if not folder or folder in self._real_folders:
            return
        self._make_folder(folder.rpartition(b"/")[0])
        path = self._root + folder
        try:
            os.mkdir(path)
        except FileExistsError:
            mode = os.lstat(path).st_mode
            if not stat.S_ISDIR(mode):
                raise _in_the_way(path, "link" if stat.S_ISLNK(mode) else "file") from None
            if mode & 0o700 != 0o700:
                os.chmod(path, mode | 0o700)
        if len(self._real_folders) > 100_000:
            self._real_folders.clear()
        self._real_folders.add(folder)

    def _mode_of(self, entry: Entry) -> int:
        return (entry.public_mode if self._is_public else entry.mode) & self._mode_bits

    def _count(self, entry: Entry) -> None:
        with self._counting:
            self._done.files += 1
            self._done.bytes += entry.size
        self._on_progress(1, 0)


def _is_there(path: bytes, entry: Entry, trusts_times: bool) -> bool:
    try:
        status = os.lstat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size != entry.size:
            return False
        has_its_time = status.st_mtime_ns == entry.mtime_ns
        if (trusts_times or entry.place == Place.OUTSIDE) and has_its_time:
            return True
        if not trusts_times and not (has_its_time and status.st_mode & 0o777 == entry.mode & 0o777):
            return False
        return hash_file(path) == entry.hash
    except (FileNotFoundError, PermissionError):
        return False


def _draft_beside(target: bytes) -> bytes:
    return os.path.dirname(target) + b"/.grid-" + os.urandom(8).hex().encode()


def _replace(draft: bytes, target: bytes) -> None:
    try:
        os.replace(draft, target)
    except IsADirectoryError:
        os.unlink(draft)
        raise _in_the_way(target, "folder") from None


def _in_the_way(path: bytes, noun: str) -> Conflict:
    return Conflict(f"The {noun} {os.fsdecode(path)!r} is in the way. Move it, and try again.")
