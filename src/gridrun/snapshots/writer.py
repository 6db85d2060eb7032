"""Stores a tree as a snapshot, in memory that does not grow with the tree."""

import itertools
import operator
import os
import stat
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Self

from blake3 import blake3

from gridrun.snapshots.depot import Depot
from gridrun.snapshots.entries import Entry, Found, Kind, Piece, Place, pack_pieces
from gridrun.snapshots.manifest import ManifestBuilder
from gridrun.snapshots.packer import Packer
from gridrun.snapshots.packs import PIECE_SIZE
from gridrun.spec.errors import GridError
from gridrun.spec.names import new_id
from gridrun.spec.units import KIB

# A snapshot of a few small files fits in its manifest, and is stored by one request.
_INLINE_FILE = 32 * KIB
_INLINE_BUDGET = 128 * KIB

_BATCH_ENTRIES = 4096
_READ_TRIES = 3
_WRITER_SECONDS = 0.003
_times_and_size = operator.attrgetter("st_size", "st_mtime_ns", "st_ctime_ns")
_FILE, _PACKED = int(Kind.FILE), int(Place.PACKED)


class FileChanged(GridError):
    def __init__(self, path: bytes) -> None:
        super().__init__(
            f"{os.fsdecode(path)!r} kept changing while it was read. "
            "Try again when nothing writes to it."
        )


class SnapshotWriter:
    """Add entries, then `finish`. A path for the manifest must be free; the file stays."""

    def __init__(
        self,
        depot: Depot,
        manifest: Path | ManifestBuilder,
        *,
        snapshot: str | None = None,
        base: str | None = None,
        inline: bool = True,
        on_bytes: Callable[[int], None] = lambda _: None,
    ) -> None:
        self.id = snapshot or new_id()
        self._depot = depot
        if isinstance(manifest, Path):
            manifest = ManifestBuilder(manifest, {"base": base} if base else {})
        self._builder = manifest
        self._packer = Packer(depot, self.id)
        self._inline_left = _INLINE_BUDGET if inline else 0
        self.on_bytes = on_bytes
        self._batch: list[Entry] = []  # a PACKED one with `data` still waits for its place
        self._batch_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._packer.close()
        self._builder.close()

    @property
    def new_bytes(self) -> int:
        return self._packer.new_bytes

    def add(self, found: Found, source: bytes) -> None:
        """Add what lies at `source`. After OSError or FileChanged, the writer is still good."""
        path, status, link_target = found
        mode = stat.S_IMODE(status.st_mode)
        if stat.S_ISDIR(status.st_mode):
            self.add_entry(Entry(path, Kind.FOLDER, mode, status.st_mtime_ns))
        elif stat.S_ISLNK(status.st_mode):
            target = os.readlink(source) if link_target is None else link_target
            self.add_entry(Entry(path, Kind.LINK, 0o777, status.st_mtime_ns, data=target))
        else:
            self.add_file(path, source)

    def add_file(
        self,
        path: bytes,
        source: bytes,
        *,
        may_grow: bool = False,
        is_ready: Callable[[int], bool] | None = None,
    ) -> os.stat_result:
        """Gives the status that the file had while it was read.

        With `may_grow`, a file that gets longer meanwhile is stored as far as it was. `is_ready` is
        asked, with the descriptor, within the span in which the file must not change.
        """
        # O_NONBLOCK, because a FIFO may have taken the file's place since it was listed.
        descriptor = os.open(source, os.O_RDONLY | os.O_NONBLOCK)
        try:
            before = os.fstat(descriptor)
            for _ in range(_READ_TRIES if stat.S_ISREG(before.st_mode) else 0):
                if is_ready and not is_ready(descriptor):
                    time.sleep(_WRITER_SECONDS)
                    before = os.fstat(descriptor)
                    continue
                mode, mtime_ns, size = before.st_mode & 0o7777, before.st_mtime_ns, before.st_size
                if size <= PIECE_SIZE:
                    entry = self._small(path, mode, mtime_ns, _read(descriptor, size, 0))
                else:
                    entry = self._large(path, mode, mtime_ns, _chunks(descriptor, size))
                after = os.fstat(descriptor)
                is_still = entry.size == size and _times_and_size(before) == _times_and_size(after)
                if is_still or (may_grow and entry.size == size < after.st_size):
                    break
                self.on_bytes(-entry.size)
                before = after
            else:
                raise FileChanged(path)
        finally:
            os.close(descriptor)
        self.add_entry(entry)
        return before

    def add_blocks(self, path: bytes, mode: int, mtime_ns: int, blocks: Iterable[bytes]) -> None:
        """Add a file from a stream, whose blocks but the last have the size of a piece."""
        rest = iter(blocks)
        first = deque(itertools.islice(rest, 2))
        if len(first) < 2:
            self.add_entry(self._small(path, mode, mtime_ns, b"".join(first)))
        else:
            chunks = itertools.chain((first.popleft() for _ in range(2)), rest)
            self.add_entry(self._large(path, mode, mtime_ns, chunks))

    def add_entry(self, entry: Entry) -> None:
        self._batch.append(entry)
        self._batch_bytes += len(entry.data or b"")
        if self._batch_bytes >= PIECE_SIZE or len(self._batch) >= _BATCH_ENTRIES:
            self.flush()

    def note(self, key: str, value: str) -> None:
        self._builder.note(key, value)

    def flush(self) -> None:
        """Put all that was added in the manifest."""
        batch, self._batch, self._batch_bytes = self._batch, [], 0
        waiting = [
            (position, (entry.hash, entry.data))
            for position, entry in enumerate(batch)
            if entry.place == _PACKED and entry.hash and entry.data
        ]
        pieces = self._packer.place([content for _, content in waiting])
        for (position, _), piece in zip(waiting, pieces, strict=True):
            batch[position] = Entry._make((*batch[position][:7], piece.pack, piece.offset, None))
        self._builder.add(batch)

    def checkpoint(self) -> None:
        """Store all that was added, and commit the manifest as far as that."""
        self.flush()
        self._packer.finish()
        self._builder.commit()

    def finish(self) -> str:
        self.flush()
        self._packer.finish()
        self._builder.finish()
        self._depot.seal(self.id, self._builder.path)
        return self.id

    def _small(self, path: bytes, mode: int, mtime_ns: int, data: bytes) -> Entry:
        size, place = len(data), _PACKED
        if size <= self._inline_left and size <= _INLINE_FILE:
            self._inline_left -= size
            place = Place.INLINE
        self.on_bytes(size)
        digest = blake3(data).digest()
        return Entry(path, _FILE, mode, mtime_ns, size, digest, place, None, None, data)

    def _large(self, path: bytes, mode: int, mtime_ns: int, chunks: Iterable[bytes]) -> Entry:
        whole = blake3()
        pieces: list[Piece] = []
        for chunk in chunks:
            whole.update(chunk)
            pieces += self._packer.place([(blake3(chunk).digest(), chunk)])
            self.on_bytes(len(chunk))
        size = sum(piece.size for piece in pieces)
        listing = pack_pieces(pieces)
        return Entry(path, _FILE, mode, mtime_ns, size, whole.digest(), Place.CHUNKED, data=listing)


def _chunks(descriptor: int, size: int) -> Iterator[bytes]:
    for offset in range(0, size, PIECE_SIZE):
        if chunk := _read(descriptor, min(PIECE_SIZE, size - offset), offset):
            yield chunk


def _read(descriptor: int, size: int, offset: int) -> bytes:
    data = os.pread(descriptor, size, offset)
    while len(data) < size and (more := os.pread(descriptor, size - len(data), offset + len(data))):
        data += more
    return data
