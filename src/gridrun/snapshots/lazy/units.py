"""What is fetched and cached whole: a pack, or a span of an outside object."""

from collections.abc import Iterator
from typing import NamedTuple

from blake3 import blake3

from gridrun.snapshots.entries import Entry, Place
from gridrun.snapshots.packs import MAX_PACK_SIZE
from gridrun.snapshots.reader import Snapshot
from gridrun.spec.errors import Damaged
from gridrun.spec.units import KIB, MIB

SPAN = 4 * MIB
BLOCK = 64 * KIB
SUM_SIZE = 16


class Unit(NamedTuple):
    name: str
    size: int  # for a pack, the most that it can be
    pack: int = 0
    outside: Entry | None = None
    offset: int = 0

    def fetch(self, snapshot: Snapshot) -> bytes:
        """A span has no hash in the manifest, so the sums of its blocks are put before it."""
        if self.outside is not None:
            data = read_outside(snapshot, self.outside, self.offset, self.size)
            return block_sums(data) + data
        if not (data := snapshot.read_pack(self.pack)):
            raise Damaged("The store has lost a pack.")
        return data


def pack_unit(pack: int) -> Unit:
    return Unit(pack_name(pack), MAX_PACK_SIZE, pack)


def pack_name(pack: int) -> str:
    return f"{pack:x}"


def span_unit(entry: Entry, offset: int) -> Unit:
    """The span that has the byte at `offset`."""
    start = offset - offset % SPAN
    name = blake3(b"%b\0%b" % (entry.path, entry.data or b"")).hexdigest(16)
    return Unit(f"{name}-{start // SPAN}", min(SPAN, entry.size - start), 0, entry, start)


def units_of(entry: Entry, offset: int = 0) -> Iterator[Unit]:
    """Those that hold a file from `offset` on, in order."""
    if entry.place == Place.OUTSIDE:
        for start in range(offset - offset % SPAN, entry.size, SPAN):
            yield span_unit(entry, start)
    end = 0
    for piece in entry.pieces():
        end += piece.size
        if end > offset:
            yield pack_unit(piece.pack)


def read_outside(snapshot: Snapshot, entry: Entry, offset: int, size: int) -> bytes:
    data = snapshot.read_outside(entry, offset, size)
    if len(data) != size:
        raise Damaged("The object does not have the size that it had when it was indexed.")
    return data


def block_sums(data: bytes) -> bytes:
    view = memoryview(data)
    starts = range(0, len(data), BLOCK)
    return b"".join([blake3(view[start : start + BLOCK]).digest(SUM_SIZE) for start in starts])


def whole_blocks(offset: int, size: int, total: int) -> tuple[int, int]:
    """The start and end of the blocks that a range touches."""
    end = offset + size
    return offset - offset % BLOCK, min(end + -end % BLOCK, total)


def sums_size(size: int) -> int:
    return -(-size // BLOCK) * SUM_SIZE
