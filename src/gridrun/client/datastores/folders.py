"""A folder or a file on this machine, as a source."""

import errno
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from blake3 import blake3

from gridrun.client.datastores.index import UNSURE, Listed
from gridrun.snapshots.entries import Entry, Kind
from gridrun.snapshots.writer import SnapshotWriter
from gridrun.snapshots.writers import has_writer
from gridrun.spec.errors import NotFound, Refused, Unavailable

Skip = Callable[[bytes, str], None]

MAX_DEPTH = 200

# File times tick coarsely. A file this fresh could be written again and look the same.
_SETTLED_NS = 20_000_000
_SETTLED_IN_WHOLE_SECONDS_NS = 2_000_000_000
# A write through a memory map changes no time while its page is dirty, which it is for less.
_DIRTY_NS = 120_000_000_000
_SPECIAL = {stat.S_IFSOCK: "a socket", stat.S_IFIFO: "a named pipe"}
# These say that a file is unreadable. Any other error, such as EIO, must not shrink a dataset.
_UNREADABLE = (
    errno.EACCES,
    errno.EPERM,
    errno.ENOENT,
    errno.ENOTDIR,
    errno.ELOOP,
    errno.ENAMETOOLONG,
)


class SourceChanged(Unavailable):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what} No version was made; `grid datastore resume` takes it as it is.")


class FolderSource:
    def __init__(self, path: Path, home: Path, skip: Skip) -> None:
        check_local_source(path)
        self._is_single = not path.is_dir()
        self._name = os.fsencode(path.name)
        self._root = os.fsencode(os.path.realpath(path.parent if self._is_single else path))
        self._top = self._root.rstrip(b"/") + b"/"
        self._home = _identity(home.stat())
        self._skip = skip
        self._root_was = _identity(os.stat(self._root))
        self._recent_ns = time.time_ns() - _DIRTY_NS
        if _identity(path.stat()) == self._home:
            raise Refused(f"{path} is GRID_HOME, where the copy would go. Give another folder.")

    def listing(self) -> Iterator[Listed]:
        if not self._is_single:
            return self._list(b"", (self._root_was,))
        status = os.stat(self._top + self._name)
        return iter([Listed(self._name, _fingerprint(status), status.st_size, True)])

    def store(
        self, items: Iterable[Listed], writer: SnapshotWriter
    ) -> Iterator[tuple[bytes, int | None]]:
        """Add each, and yield its key with its fingerprint, or with None if it was left out."""
        for key, fingerprint, _, detail in items:
            if isinstance(detail, tuple):
                writer.add_entry(Entry._make(detail))
                yield key, fingerprint
                continue
            read_at = time.time_ns()
            try:
                is_open = detail and _is_being_written(self._top + key)
                status = writer.add_file(key, self._top + key)
            except OSError as error:
                self._cannot_read(key, error)
                yield key, None
                continue
            coarse = not status.st_ctime_ns % 10**9
            age = read_at - status.st_ctime_ns
            settled = age > (_SETTLED_IN_WHOLE_SECONDS_NS if coarse else _SETTLED_NS)
            yield key, _fingerprint(status) if settled and not is_open else UNSURE
        if not os.path.isdir(self._root) or _identity(os.stat(self._root)) != self._root_was:
            raise SourceChanged(f"{os.fsdecode(self._root)} was replaced while it was read.")

    def _list(self, folder: bytes, above: tuple[tuple[int, int], ...]) -> Iterator[Listed]:
        """In key order. Only the names of one folder at each level are held."""
        keys, links = [], {}
        with os.scandir(self._top + folder) as entries:
            for found in entries:
                if not found.is_symlink():
                    keys.append(found.name + b"/" if found.is_dir() else found.name)
                elif (target := self._link(folder + found.name, self._skip)) is not None:
                    links[found.name] = target
                    keys.append(found.name + b"/" if not target and found.is_dir() else found.name)
        keys.sort()
        descriptor = os.open(self._top + folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in keys:
                key = folder + name
                target = links.get(name) if links else None
                try:
                    status = os.stat(name, dir_fd=descriptor, follow_symlinks=not target)
                except OSError as error:
                    self._cannot_read(key, error)
                    continue
                if stat.S_ISREG(status.st_mode):
                    is_recent = status.st_ctime_ns > self._recent_ns
                    yield Listed(key, _fingerprint(status), status.st_size, is_recent)
                elif target:
                    yield _whole(key, Entry(key, Kind.LINK, 0o777, status.st_mtime_ns, data=target))
                elif not name.endswith(b"/"):
                    self._skip(key, _SPECIAL.get(stat.S_IFMT(status.st_mode), "not a regular file"))
                elif why_not := self._why_not_enter(key, status, above):
                    self._skip(key[:-1], why_not)
                else:
                    mode = stat.S_IMODE(status.st_mode)
                    yield _whole(key, Entry(key[:-1], Kind.FOLDER, mode, status.st_mtime_ns))
                    yield from self._list(key, (*above, _identity(status)))
        finally:
            os.close(descriptor)

    def _link(self, path: bytes, skip: Skip) -> bytes | None:
        """The target to store, b"" if the link is to be followed, or None if it is left out."""
        link = self._top + path
        try:
            target, pointed_at = os.readlink(link), os.stat(link)
        except OSError as error:
            if error.errno not in _UNREADABLE:
                raise
            why = {errno.ELOOP: "a loop of links", errno.EACCES: "unreadable: Permission denied"}
            skip(path, why.get(error.errno, "a dangling link"))
            return None
        folder = os.path.dirname(path)
        if self._leads_through_the_tree(path, target, pointed_at):
            return target
        real = os.path.realpath(link)
        if (real + b"/").startswith(self._top):  # as an absolute link, it would leave a copy
            return os.path.relpath(real, self._top + folder)
        holders = (self._top, os.path.realpath(self._top + folder) + b"/")
        if any(holder.startswith(real.rstrip(b"/") + b"/") for holder in holders):
            skip(path, "a link to a folder that holds it")
            return None
        return b""

    def _leads_through_the_tree(self, path: bytes, target: bytes, end: os.stat_result) -> bool:
        """Whether the target as it is written will lead to the same thing in a copy."""
        steps = [os.path.dirname(path)]
        for part in target.split(b"/"):
            steps.append(os.path.normpath(os.path.join(steps[-1], part)))
        try:
            if target.startswith(b"/") or any(step.split(b"/")[0] == b".." for step in steps):
                return False
            if not os.path.samestat(os.stat(self._top + steps[-1]), end):
                return False
            links = (
                step for step in steps[1:] if step != path and os.path.islink(self._top + step)
            )
            return all(self._link(link, lambda path, why: None) is not None for link in links)
        except (OSError, RecursionError):
            return False

    def _why_not_enter(
        self, key: bytes, status: os.stat_result, above: tuple[tuple[int, int], ...]
    ) -> str | None:
        if _identity(status) in above:
            return "a link to a folder that holds it"
        if _identity(status) == self._home:
            return "GRID_HOME itself"
        if len(above) > MAX_DEPTH:
            return f"more than {MAX_DEPTH} folders deep"
        if not os.access(self._top + key, os.R_OK | os.X_OK):
            return "an unreadable folder"
        return None

    def _cannot_read(self, key: bytes, error: OSError) -> None:
        if error.errno in (errno.ENOENT, errno.ENOTDIR):
            raise SourceChanged(f"{os.fsdecode(self._top + key)} vanished while it was read.")
        if error.errno not in _UNREADABLE or self._is_single:
            path = os.fsdecode(self._top + key)
            raise OSError(error.errno, error.strerror, path) from error
        self._skip(key.removesuffix(b"/"), f"unreadable: {error.strerror}")


def check_local_source(path: Path) -> None:
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        raise NotFound(f"There is no {path}. Give a folder, a file, a URL or a bucket.") from None
    except OSError as error:
        raise Refused(f"{path} cannot be read: {error.strerror}.") from error
    if not (path.is_dir() or path.is_file()):
        raise Refused(f"{path} is neither a folder nor a regular file.")
    if not os.access(path, os.R_OK | (os.X_OK if path.is_dir() else 0)):
        raise Refused(f"{path} cannot be read: permission denied.")


def fingerprint_of(*facts: object) -> int:
    return int.from_bytes(blake3(repr(facts).encode()).digest(8), signed=True)


def _whole(key: bytes, entry: Entry) -> Listed:
    """A folder or a link, whose entry is known without reading anything."""
    plain = (entry.path, int(entry.kind), *entry[2:6], int(entry.place), *entry[7:])
    return Listed(key, fingerprint_of(plain), 0, plain)


def _is_being_written(path: bytes) -> bool:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return bool(has_writer(descriptor))
    finally:
        os.close(descriptor)


def _fingerprint(status: os.stat_result) -> int:
    # The hash of integers is the same in every process. No program can set a file's ctime.
    return hash(
        (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, status.st_mode)
    )


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
