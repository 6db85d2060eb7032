"""The things that a snapshot is made of."""

import enum
import os
import re
import struct
from collections.abc import Iterable
from typing import NamedTuple

from gridrun.spec.errors import Damaged

HASH_SIZE = 32

_PIECE = struct.Struct("<32sqII")
_UNSAFE_PATH = re.compile(rb"(?:\A|/)\.{0,2}(?:/|\Z)|\0")


class Found(NamedTuple):
    """A file, folder or link on disk, by its path under the root that is being stored."""

    path: bytes
    stat: os.stat_result
    link_target: bytes | None = None


class Kind(enum.IntEnum):
    FILE = 1
    FOLDER = 2
    LINK = 3
    DELETED = 4  # hides the entry of that path in the base snapshot


class Place(enum.IntEnum):
    """Where a file's bytes are."""

    INLINE = 0  # in `data`; also every entry that has no bytes
    PACKED = 1  # one piece, at `pack` and `offset`
    CHUNKED = 2  # the pieces that `data` lists
    OUTSIDE = 3  # the object of this path in the manifest's `source`; `data` is its ETag, no hash


class Piece(NamedTuple):
    """A small file or a chunk of a large one, inside a pack."""

    hash: bytes
    pack: int
    offset: int
    size: int


class Entry(NamedTuple):
    """One row of a manifest. A link's target is its `data`."""

    path: bytes
    kind: int
    mode: int = 0
    mtime_ns: int = 0
    size: int = 0
    hash: bytes | None = None
    place: int = Place.INLINE
    pack: int | None = None
    offset: int | None = None
    data: bytes | None = None

    @property
    def name(self) -> str:
        return os.fsdecode(self.path)

    @property
    def target(self) -> str:
        return os.fsdecode(self.data or b"")

    @property
    def public_mode(self) -> int:
        """Its mode, with which any user can read it, and run it if its owner could."""
        return self.mode | (0o555 if self.kind == Kind.FOLDER or self.mode & 0o100 else 0o444)

    def content(self) -> tuple[int, int, bytes | None]:
        """Equal for two entries that differ in nothing but their times and their places."""
        return self.kind, self.mode, self.hash or self.data

    def pieces(self) -> list[Piece]:
        if self.place == Place.PACKED:
            return [Piece(self.hash or b"", self.pack or 0, self.offset or 0, self.size)]
        return unpack_pieces(self.data or b"") if self.place == Place.CHUNKED else []


def pack_pieces(pieces: Iterable[tuple[bytes, int, int, int]]) -> bytes:
    return b"".join([_PIECE.pack(*piece) for piece in pieces])


def unpack_pieces(data: bytes) -> list[Piece]:
    if len(data) % _PIECE.size:
        raise Damaged("A list of pieces is cut short.")
    return list(map(Piece._make, _PIECE.iter_unpack(data)))


def check_path(path: bytes) -> bytes:
    """Refuse a path that could name anything outside the folder that it is joined to."""
    if not isinstance(path, bytes) or _UNSAFE_PATH.search(path):
        raise Damaged(f"A snapshot holds the unsafe path {path!r}, so it was not used.")
    return path
