"""Reads files out of a snapshot, checking every byte against its hash."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from blake3 import blake3

from gridrun.snapshots.depot import Depot
from gridrun.snapshots.entries import Entry, Place
from gridrun.snapshots.manifest import Manifest
from gridrun.snapshots.packs import MAX_PACK_SIZE
from gridrun.spec.errors import Damaged, GridError
from gridrun.spec.units import MIB, count

# Reading this much that nobody wants is cheaper than another request.
_MAX_GAP = MIB
_OUTSIDE_BLOCK = 4 * MIB
_MAX_GROUP = 2048
_NAMED_FILES = 10


class DamagedFiles(Damaged):
    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = sorted(paths)
        named = ", ".join(repr(path) for path in self.paths[:_NAMED_FILES])
        rest = f" and {len(paths) - _NAMED_FILES:,} more" if len(paths) > _NAMED_FILES else ""
        super().__init__(
            f"The store has lost or damaged {count(len(paths), 'file')}: {named}{rest}. "
            "Restore the store from a backup, or store the files again."
        )


class Snapshot:
    """Safe to read from several threads. `variables` hold the credentials for outside objects."""

    def __init__(
        self,
        depot: Depot,
        snapshot_id: str,
        manifest: Manifest,
        variables: Mapping[str, str] = os.environ,
    ) -> None:
        self.id = snapshot_id
        self.manifest = manifest
        self._depot = depot
        self.outside = None
        if source := manifest.meta("source"):
            from gridrun.snapshots.outside import OutsideObjects

            self.outside = OutsideObjects(source, variables)

    @classmethod
    def fetch(cls, depot: Depot, snapshot_id: str, manifest: Path) -> Self:
        depot.fetch_manifest(snapshot_id, manifest)
        return cls(depot, snapshot_id, Manifest(manifest))

    def read_pack(self, pack: int, offset: int = 0, size: int = MAX_PACK_SIZE) -> bytes:
        """Unchecked bytes, which are fewer at the pack's end and none if it is lost."""
        try:
            return self._depot.read(self.id, pack, offset, size)
        except Damaged:
            return b""

    def suspect(self, pack: int) -> None:
        """Call when bytes of this pack are wrong, so that no later upload relies on it."""
        with contextlib.suppress(GridError):
            self._depot.check(self.id, pack)

    def read_outside(self, entry: Entry, offset: int, size: int) -> bytes:
        """A part of an outside object. Raises Damaged, naming it, if it changed or vanished."""
        if self.outside is None:
            raise Damaged(f"The manifest does not say where {entry.name!r} lies.")
        return self.outside.read(entry, offset, size)

    @classmethod
    @contextlib.contextmanager
    def opened(cls, depot: Depot, snapshot_id: str) -> Iterator[Self]:
        with tempfile.TemporaryDirectory(prefix="grid-") as folder:
            snapshot = cls.fetch(depot, snapshot_id, Path(folder, "manifest"))
            with snapshot.manifest:
                yield snapshot

    def read_group(
        self, group: Sequence[Entry]
    ) -> Iterator[tuple[Entry, bytes | memoryview | None]]:
        """Each small file of a group from `grouped`, with its bytes, or None if damaged."""
        first, last = group[0], group[-1]
        start, span = first.offset or 0, memoryview(b"")
        if first.place == Place.PACKED:
            size = (last.offset or 0) + last.size - start
            span = memoryview(self.read_pack(first.pack or 0, start, size))
        is_sound = True
        for entry in group:
            if entry.offset is None:
                data: bytes | memoryview = entry.data or b""
            else:
                data = span[entry.offset - start : entry.offset - start + entry.size]
            is_whole = blake3(data).digest() == entry.hash
            if is_sound and not is_whole and entry.pack is not None:
                is_sound = False
                self.suspect(entry.pack)
            yield entry, data if is_whole else None

    def read_file(self, entry: Entry) -> Iterator[bytes | memoryview]:
        """The bytes of any one file, a block at a time."""
        if entry.place == Place.OUTSIDE:
            for offset in range(0, entry.size or 1, _OUTSIDE_BLOCK):
                yield self.read_outside(entry, offset, min(_OUTSIDE_BLOCK, entry.size - offset))
            return
        if entry.place != Place.CHUNKED:
            ((_, data),) = self.read_group([entry])
            if data is None:
                raise DamagedFiles([entry.name])
            yield data
            return
        whole = blake3()
        for piece in entry.pieces():
            chunk = self.read_pack(piece.pack, piece.offset, piece.size)
            if blake3(chunk).digest() != piece.hash:
                self.suspect(piece.pack)
                raise DamagedFiles([entry.name])
            whole.update(chunk)
            yield chunk
        if whole.digest() != entry.hash:
            raise DamagedFiles([entry.name])


def grouped(files: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Cut files, in the order of their places, into groups that one request reads."""
    group: list[Entry] = []
    for entry in files:
        if group and (len(group) >= _MAX_GROUP or not _adjoins(group[-1], entry)):
            yield group
            group = []
        group.append(entry)
    if group:
        yield group


def _adjoins(last: Entry, entry: Entry) -> bool:
    if entry.place != last.place or entry.pack != last.pack or entry.place > Place.PACKED:
        return False
    return (entry.offset or 0) - (last.offset or 0) - last.size <= _MAX_GAP
