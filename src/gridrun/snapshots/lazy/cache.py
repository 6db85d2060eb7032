"""A folder of fetched units with a size limit, shared by processes that may die at any moment.

A unit is written to NAME.part, whose lock is the right to fetch it, and then renamed. Nothing is
synced, so readers must check what they read. The ledger counts the bytes of both kinds of file. It
changes first when they grow and last when they shrink, so a kill can only make it count too many.
"""

import contextlib
import enum
import fcntl
import os
import struct
import time
from collections.abc import Callable, Iterator
from pathlib import Path

_LEDGER = "ledger"
_PART = ".part"
_RECORD = struct.Struct("<36sqq")  # the boot that wrote it, bytes used, the limit that evicted
_DISK_BLOCK = 4096
_TOUCH_SECONDS = 1.0
_MAX_CANDIDATES = 10_000


class Filled(enum.Enum):
    DONE = enum.auto()
    BUSY = enum.auto()  # another process is fetching it
    NO_ROOM = enum.auto()


class _Ledger:
    def __init__(self, descriptor: int, boot: bytes) -> None:
        self._descriptor, self._boot = descriptor, boot
        record = os.pread(descriptor, _RECORD.size, 0).ljust(_RECORD.size, b"\0")
        written_by, used, evicted_at = _RECORD.unpack(record)
        self.is_sound: bool = written_by == boot
        self.used: int = used if self.is_sound else 0
        self.evicted_at: int = evicted_at if self.is_sound else 0

    def add(self, size: int) -> None:
        self.used += size
        os.pwrite(self._descriptor, _RECORD.pack(self._boot, self.used, self.evicted_at), 0)

    def has_room(self, limit: int) -> bool:
        # What eviction frees is for those who evict, or prefetching would chase it for ever.
        return max(self.used, self.evicted_at) < limit


class DiskCache:
    """Holds at most `limit` bytes and one unit. Safe to use from several threads."""

    def __init__(self, folder: Path, limit: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = f"{folder}/"
        self._limit = limit
        self._boot = _boot_id()
        self._touched: set[str] = set()
        self._touch_again_at = 0.0
        self._candidates: list[tuple[int, str]] = []  # for eviction, the oldest last

    def has(self, name: str) -> bool:
        return os.access(self._folder + name, os.F_OK)

    def has_room(self) -> bool:
        try:
            with self._ledger() as ledger:
                return ledger.has_room(self._limit)
        except OSError:
            return False

    def read(self, name: str, offset: int, size: int) -> bytes | None:
        """Unchecked bytes, or None if the unit is not here."""
        try:
            descriptor = os.open(self._folder + name, os.O_RDONLY)
        except OSError:
            return None
        try:
            if (now := time.monotonic()) > self._touch_again_at:
                self._touched, self._touch_again_at = set(), now + _TOUCH_SECONDS
            if name not in self._touched:
                self._touched.add(name)
                os.utime(descriptor)
            return os.pread(descriptor, size, offset)
        except OSError:
            return None
        finally:
            os.close(descriptor)

    def fill(
        self, name: str, most: int, fetch: Callable[[], bytes], *, evict: bool, wait: bool
    ) -> Filled:
        """Store what `fetch` gives, unless the unit is here. Meanwhile it counts as `most`."""
        part = self._folder + name + _PART
        while not self.has(name):
            with _locked(part, wait=wait) as descriptor:
                if descriptor is None:
                    return Filled.BUSY
                if not _is_at(descriptor, part):
                    continue  # Its last holder renamed or removed it.
                try:
                    if self.has(name):
                        break
                    if not self._reserve(descriptor, most, evict):
                        return Filled.NO_ROOM
                    self._write(descriptor, fetch(), name)
                    break
                finally:
                    if _is_at(descriptor, part):
                        self.drop(name + _PART)
        return Filled.DONE

    def drop(self, name: str) -> None:
        with contextlib.suppress(OSError), self._ledger() as ledger:
            self._remove(name, ledger)

    def _reserve(self, descriptor: int, size: int, evict: bool) -> bool:
        with self._ledger() as ledger:
            _resize(descriptor, 0, ledger)
            if evict:
                self._evict(ledger)
            if not (ledger.used < self._limit if evict else ledger.has_room(self._limit)):
                return False
            _resize(descriptor, size, ledger)
        return True

    def _write(self, descriptor: int, data: bytes, name: str) -> None:
        with self._ledger() as ledger:
            _resize(descriptor, len(data), ledger)
        with open(descriptor, "wb", closefd=False) as file:
            file.write(data)
        with self._ledger():  # A count must not miss it under both names.
            os.rename(self._folder + name + _PART, self._folder + name)

    def _evict(self, ledger: _Ledger) -> None:
        has_counted = False
        while ledger.used >= self._limit:
            if not self._candidates:
                if has_counted:
                    return
                has_counted = True
                self._count(ledger)
                continue
            used_at, name = self._candidates.pop()
            path = self._folder + name
            with contextlib.suppress(FileNotFoundError):
                if os.stat(path).st_mtime_ns != used_at:
                    continue
                if name.endswith(_PART):
                    with _locked(path, wait=False) as abandoned:
                        if abandoned is not None:
                            self._remove(name, ledger)
                else:
                    ledger.evicted_at = self._limit
                    self._remove(name, ledger)

    def _remove(self, name: str, ledger: _Ledger) -> None:
        size = os.stat(self._folder + name).st_size
        os.unlink(self._folder + name)
        ledger.add(-_on_disk(size))

    def _count(self, ledger: _Ledger) -> None:
        used, files = 0, []
        with os.scandir(self._folder) as entries:
            for entry in entries:
                if entry.name != _LEDGER and entry.is_file():
                    status = entry.stat()
                    used += _on_disk(status.st_size)
                    files.append((status.st_mtime_ns, entry.name))
                if len(files) > 2 * _MAX_CANDIDATES:
                    files = sorted(files)[:_MAX_CANDIDATES]
        self._candidates = sorted(files)[:_MAX_CANDIDATES][::-1]
        ledger.add(used - ledger.used)

    @contextlib.contextmanager
    def _ledger(self) -> Iterator[_Ledger]:
        with _locked(self._folder + _LEDGER, wait=True) as descriptor:
            assert descriptor is not None
            ledger = _Ledger(descriptor, self._boot)
            if not ledger.is_sound:
                self._count(ledger)
            yield ledger


@contextlib.contextmanager
def _locked(path: str, *, wait: bool) -> Iterator[int | None]:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            is_ours = True
        except BlockingIOError:
            is_ours = False
        yield descriptor if is_ours else None
    finally:
        os.close(descriptor)


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False


def _resize(descriptor: int, size: int, ledger: _Ledger) -> None:
    growth = _on_disk(size) - _on_disk(os.fstat(descriptor).st_size)
    if growth > 0:
        ledger.add(growth)
    os.ftruncate(descriptor, size)
    if growth < 0:
        ledger.add(growth)


def _on_disk(size: int) -> int:
    return size + -size % _DISK_BLOCK


def _boot_id() -> bytes:
    """A ledger from before a power cut may be wrong either way, so it is counted again."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_bytes()[:36]
    except OSError:
        return b"?" * 36
