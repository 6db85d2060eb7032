"""The pack format: pieces aligned to 512 bytes, their list, and a trailer with the version."""

import os
import struct

from blake3 import blake3

from gridrun.snapshots.entries import Piece, pack_pieces, unpack_pieces
from gridrun.spec.errors import Damaged
from gridrun.spec.units import MIB

PACK_FORMAT = 1
PIECE_SIZE = 16 * MIB  # the largest piece, and the most that a pack's pieces take together
MAX_PACK_SIZE = 18 * MIB  # with the longest list that those pieces can have

_ALIGNMENT = 512
_PADDING = bytes(_ALIGNMENT)
_MAGIC = b"GRIDPACK"
_TRAILER = struct.Struct("<II8s")  # the list's size, the format, the magic


class PackBuilder:
    """Its id is random, so that a file's place is known before the pack is stored."""

    def __init__(self) -> None:
        self.id = int.from_bytes(os.urandom(8)) >> 1
        self.pieces: dict[bytes, Piece] = {}
        self._parts: list[bytes] = []
        self._size = 0

    def has_room_for(self, size: int) -> bool:
        return self._size + size <= PIECE_SIZE

    def add(self, digest: bytes, data: bytes) -> Piece:
        piece = self.pieces[digest] = Piece(digest, self.id, self._size, len(data))
        padding = -len(data) % _ALIGNMENT
        self._parts += (data, _PADDING[:padding])
        self._size += len(data) + padding
        return piece

    def seal(self) -> bytes:
        listing = pack_pieces(self.pieces.values())
        parts, self._parts = self._parts, []
        return b"".join([*parts, listing, _TRAILER.pack(len(listing), PACK_FORMAT, _MAGIC)])


def verify_pack(pack_id: int, data: bytes | bytearray) -> list[Piece]:
    """The pieces of a pack, once each is seen to have the hash that it claims."""
    end = len(data) - _TRAILER.size
    if end < 0:
        raise Damaged("The pack is cut short.")
    listing_size, version, magic = _TRAILER.unpack_from(data, end)
    if magic != _MAGIC or version != PACK_FORMAT or listing_size > end:
        raise Damaged("This is not a pack in a format that this version of gridrun reads.")
    view = memoryview(data)
    content = view[: end - listing_size]
    pieces = unpack_pieces(bytes(view[end - listing_size : end]))
    reached = 0
    for digest, pack, offset, size in pieces:
        if pack != pack_id or not reached <= offset < offset + size <= len(content):
            raise Damaged("The pack's list does not describe it.")
        reached = offset + size
        if blake3(content[offset:reached]).digest() != digest:
            raise Damaged("A piece of the pack does not have the hash that it claims.")
    return pieces
