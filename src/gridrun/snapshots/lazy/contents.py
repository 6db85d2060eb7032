"""Checked bytes of a snapshot's files, from the disk cache or else from the store."""

import bisect
import functools
import itertools
import threading
import time
from collections import OrderedDict
from collections.abc import Callable

from blake3 import blake3

from gridrun.snapshots.entries import Entry, Piece, Place, unpack_pieces
from gridrun.snapshots.lazy import units
from gridrun.snapshots.lazy.cache import DiskCache, Filled
from gridrun.snapshots.lazy.prefetch import Prefetcher
from gridrun.snapshots.lazy.units import BLOCK, Unit, block_sums, sums_size, whole_blocks
from gridrun.snapshots.packs import PIECE_SIZE
from gridrun.snapshots.reader import Snapshot
from gridrun.spec.errors import Damaged, Superseded, Unavailable
from gridrun.spec.units import MIB

# How long a small read waits for a unit that is on its way, before it fetches its own range.
_SHORT_WAIT = 0.3
# The process that is fetching a unit may have been suspended.
_LONG_WAIT = 60.0
_PATIENCE = 15.0
_RETRY_SECONDS = 0.1
_WRONG_BYTES = "The store has lost or damaged it. Restore the store, or store the file again."


class NotCached(Exception):
    """The read would have to wait for the store."""


class Contents:
    """Safe to use from several threads."""

    def __init__(self, snapshot: Snapshot, cache: DiskCache, prefetcher: Prefetcher) -> None:
        self._snapshot, self._cache, self._prefetcher = snapshot, cache, prefetcher
        # A hash covers a whole piece. Once that is checked, its blocks' sums stand in for it.
        self._sums = _Recent(32 * MIB)
        self._fetched = _Recent(48 * MIB)  # pieces that the disk cache did not take
        self._turns: dict[bytes, threading.Lock] = {}
        self._suspected: set[int] = set()
        self._closed = threading.Event()

    def close(self) -> None:
        self._closed.set()

    def read(self, entry: Entry, offset: int, size: int, *, may_wait: bool) -> bytes:
        """Exactly this range, which must lie inside the file."""
        if entry.place == Place.PACKED:
            piece = Piece(entry.hash or b"", entry.pack or 0, entry.offset or 0, entry.size)
            return self._of_piece(piece, offset, size, may_wait)
        if entry.place == Place.INLINE:
            data = entry.data or b""
            if len(data) != entry.size or blake3(data).digest() != entry.hash:
                raise Damaged(_WRONG_BYTES)
            return data[offset : offset + size]
        parts, end = [], offset + size
        while offset < end:
            if entry.place == Place.OUTSIDE:
                span = units.span_unit(entry, offset)
                part = self._of_span(span, entry, offset - span.offset, end - offset, may_wait)
            else:
                pieces, starts = _layout(entry.data or b"")
                if starts[-1] != entry.size:
                    raise Damaged(_WRONG_BYTES)
                index = bisect.bisect_right(starts, offset) - 1
                size = min(end, starts[index + 1]) - offset
                part = self._of_piece(pieces[index], offset - starts[index], size, may_wait)
            parts.append(part)
            offset += len(part)
        return b"".join(parts)

    def _of_piece(self, piece: Piece, offset: int, size: int, may_wait: bool) -> bytes:
        if piece.size > PIECE_SIZE or piece.offset < 0:
            raise Damaged(_WRONG_BYTES)
        if data := self._at_hand(piece, offset, size):
            return data
        if not may_wait:
            raise NotCached
        unit = units.pack_unit(piece.pack)
        is_whole_needed = self._sums.get(piece.hash) is None
        self._await(unit, is_large=is_whole_needed and piece.size >= PIECE_SIZE // 2)
        # The kernel asks for several parts of a file at once, and one fetch serves them all.
        with self._turns.setdefault(piece.hash, threading.Lock()):
            try:
                return self._missed(piece, offset, size, unit)
            finally:
                self._turns.pop(piece.hash, None)

    def _at_hand(self, piece: Piece, offset: int, size: int) -> bytes | None:
        name = units.pack_name(piece.pack)
        if size == piece.size:  # the usual case, which is worth keeping short
            data = self._cache.read(name, piece.offset, size)
            return (
                data if data and len(data) == size and blake3(data).digest() == piece.hash else None
            )
        if data := self._checked(piece, offset, size, functools.partial(self._cache.read, name)):
            return data
        whole = self._fetched.get(piece.hash) or b""
        return whole[offset : offset + size] if len(whole) == piece.size else None

    def _missed(self, piece: Piece, offset: int, size: int, unit: Unit) -> bytes:
        def from_store(start: int, length: int) -> bytes:
            data = self._patiently(lambda: self._snapshot.read_pack(piece.pack, start, length))
            if length == piece.size > size and blake3(data).digest() == piece.hash:
                self._fetched.put(piece.hash, data)
            return data

        was_cached = self._cache.has(unit.name)
        if data := self._at_hand(piece, offset, size):
            return data
        if not (data := self._checked(piece, offset, size, from_store)):
            if piece.pack not in self._suspected:
                self._suspected.add(piece.pack)
                self._snapshot.suspect(piece.pack)
            raise Damaged(_WRONG_BYTES)
        # Only a sound store shows the copy to be at fault, and the other files in it may be whole.
        if was_cached:
            self._cache.drop(unit.name)
        return data

    def _checked(
        self, piece: Piece, offset: int, size: int, read: Callable[[int, int], bytes | None]
    ) -> bytes | None:
        sums = self._sums.get(piece.hash) if piece.size > BLOCK else None
        if sums is not None and len(sums) == sums_size(piece.size):
            start, end = whole_blocks(offset, size, piece.size)
            data = read(piece.offset + start, end - start)
            if not data or block_sums(data) != sums[sums_size(start) : sums_size(end)]:
                return None
        else:
            start, data = 0, read(piece.offset, piece.size)
            if not data or blake3(data).digest() != piece.hash:
                return None
            if piece.size > max(size, BLOCK):
                self._sums.put(piece.hash, block_sums(data))
        data = data[offset - start : offset - start + size]
        return data if len(data) == size else None

    def _of_span(self, span: Unit, entry: Entry, offset: int, size: int, may_wait: bool) -> bytes:
        size = min(size, span.size - offset)
        if data := self._cached_of_span(span, offset, size):
            return data
        if not may_wait:
            raise NotCached
        if size < span.size or not self._fill_here(span):
            self._await(span, is_large=False)
        was_cached = self._cache.has(span.name)
        if data := self._cached_of_span(span, offset, size):
            return data
        if was_cached:
            self._cache.drop(span.name)
        start = span.offset + offset
        return self._patiently(lambda: units.read_outside(self._snapshot, entry, start, size))

    def _fill_here(self, span: Unit) -> bool:
        """A small object would be fetched twice if its read did not fill the cache."""
        fetch = functools.partial(self._patiently, lambda: span.fetch(self._snapshot))
        self._prefetcher.start()
        try:
            return (
                self._cache.fill(span.name, span.size, fetch, evict=False, wait=False)
                is Filled.DONE
            )
        except OSError:
            return False

    def _cached_of_span(self, span: Unit, offset: int, size: int) -> bytes | None:
        start, end = whole_blocks(offset, size, span.size)
        data = self._cache.read(span.name, sums_size(span.size) + start, end - start)
        if not data or len(data) != end - start:
            return None
        if block_sums(data) != self._cache.read(span.name, sums_size(start), sums_size(len(data))):
            return None
        return data[offset - start : offset - start + size]

    def _await(self, unit: Unit, *, is_large: bool) -> None:
        """A read that needs most of a unit anyway may evict for it. Any other takes spare room."""
        fetch = self._prefetcher.want(unit, evict=is_large, is_awaited=is_large)
        self._prefetcher.start()
        if fetch and (is_large or fetch.is_prompt):
            has_ended = fetch.ended.wait(_LONG_WAIT if is_large else _SHORT_WAIT)
            # A prefetch gives way to a full cache or to another process, where this read need not.
            if is_large and has_ended and not (fetch.evict and fetch.wait):
                self._await(unit, is_large=True)

    def _patiently(self, request: Callable[[], bytes]) -> bytes:
        deadline = time.monotonic() + _PATIENCE
        while True:
            try:
                data = request()
            except (Superseded, Unavailable):
                if time.monotonic() > deadline or self._closed.wait(_RETRY_SECONDS):
                    raise
            else:
                self._prefetcher.resume()
                return data


class _Recent:
    """The values that were used last, up to a total size."""

    _OVERHEAD = 256

    def __init__(self, limit: int) -> None:
        self._room = limit
        self._values: OrderedDict[bytes, bytes] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: bytes) -> bytes | None:
        with self._lock:
            if (value := self._values.get(key)) is not None:
                self._values.move_to_end(key)
            return value

    def put(self, key: bytes, value: bytes) -> None:
        with self._lock:
            if key not in self._values:
                self._values[key] = value
                self._room -= len(value) + self._OVERHEAD
            while self._room < 0:
                self._room += len(self._values.popitem(last=False)[1]) + self._OVERHEAD


@functools.lru_cache(maxsize=64)
def _layout(listing: bytes) -> tuple[list[Piece], list[int]]:
    pieces = unpack_pieces(listing)
    return pieces, [0, *itertools.accumulate(piece.size for piece in pieces)]
