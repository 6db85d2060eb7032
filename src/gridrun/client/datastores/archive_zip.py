"""Lists a zip archive. Bad bytes raise ValueError, EOFError or a decompressor's error.

`zipfile` holds the whole directory in memory, and expands bzip2 and LZMA without a bound.
The records are those of PKWARE's APPNOTE.TXT.
"""

import bz2
import calendar
import lzma
import os
import stat
import struct
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

from gridrun.client.datastores.archive_tree import MAX_PATH, SPECIAL, Allowance, Member
from gridrun.snapshots.entries import Kind
from gridrun.snapshots.packs import PIECE_SIZE
from gridrun.spec.errors import Refused
from gridrun.spec.units import KIB, MIB

_END = struct.Struct("<4sH4xHII2x")
_END64 = struct.Struct("<4s12xI12xQQQ")
_LOCATOR64_SIZE = 20
_LISTING = struct.Struct("<4sxB2xHHHHIIIHHH4xII")
_LOCAL = struct.Struct("<4s22xHH")
_IN_ZIP64 = 0xFFFFFFFF
_EXTRA_ZIP64, _EXTRA_TIME, _EXTRA_NAME = 0x0001, 0x5455, 0x7075
_STORED, _DEFLATE, _BZIP2, _LZMA = 0, 8, 12, 14
_UNIX_SYSTEMS = (3, 19)
_ENCRYPTED, _DOS_FOLDER = 0x01, 0x10
_READ_SIZE = 256 * KIB
_DO_IT_YOURSELF = "Unpack it yourself and create the Datastore from the folder."


class _Listing(NamedTuple):
    path: bytes
    stored_name: bytes
    mode: int
    mtime_ns: int
    method: int
    crc: int
    packed_size: int
    size: int
    offset: int


def holds_zip(file: IO[bytes]) -> bool:
    file.seek(0)
    return file.read(4) in (b"PK\3\4", b"PK\5\6", b"PK\7\x08")


def zip_members(file: IO[bytes], allowance: Allowance) -> Iterator[Member]:
    # No member gets to produce more than it declares, so the directory alone can refuse a bomb.
    size = 0
    for members, listing in enumerate(_directory(file.fileno()), 1):
        allowance.check(size := size + listing.size, members)
    for listing in _directory(file.fileno()):
        path, head = listing.path, (listing.mode, listing.mtime_ns)
        if stat.S_ISDIR(listing.mode):
            if listing.crc:
                raise ValueError("its directory lists a folder that has content")
            yield Member(path, Kind.FOLDER, *head)
        elif stat.S_ISLNK(listing.mode):
            target = b"".join(_blocks(file, listing)) if listing.size <= MAX_PATH else b""
            yield Member(path, Kind.LINK, *head, link_target=target)
        elif stat.S_ISREG(listing.mode) or listing.size:  # `zip -` marks piped data as a FIFO
            yield Member(path, Kind.FILE, *head, listing.size, blocks=_blocks(file, listing))
        else:
            yield Member(path, SPECIAL, *head)


def _directory(descriptor: int) -> Iterator[_Listing]:
    position, end, promised = _find_directory(descriptor)
    while position < end:
        fixed = _read_at(descriptor, _LISTING.size, position)
        magic, system, flags, method, time, date, crc, *rest = _LISTING.unpack(fixed)
        packed_size, size, name_size, extra_size, comment_size, attributes, offset = rest
        if magic != b"PK\1\2":
            raise ValueError("its directory cannot be read")
        if flags & _ENCRYPTED:
            raise Refused(f"The archive is encrypted. {_DO_IT_YOURSELF}")
        if method not in (_STORED, _DEFLATE, _BZIP2, _LZMA):
            raise Refused(
                f"The archive is compressed by zip method {method}, and only Deflate, bzip2 and "
                f"LZMA can be read. {_DO_IT_YOURSELF}"
            )
        variable = _read_at(descriptor, name_size + extra_size, position + _LISTING.size)
        name, extras = variable[:name_size], _extras(variable[name_size:])
        size, packed_size, offset = _widen((size, packed_size, offset), extras)
        path = _path(name, system, extras)
        mode, mtime_ns = _mode(path, system, attributes), _mtime(date, time, extras) * 10**9
        yield _Listing(path, name, mode, mtime_ns, method, crc, packed_size, size, offset)
        position += _LISTING.size + name_size + extra_size + comment_size
        promised -= 1
    if position != end or promised % 0x10000:  # some writers let the 16-bit count wrap
        raise ValueError("its directory does not list every member")


def _find_directory(descriptor: int) -> tuple[int, int, int]:
    """Where the directory starts and ends, and how many members it lists."""
    file_size = os.fstat(descriptor).st_size
    tail_size = min(file_size, 0xFFFF + _END.size + _LOCATOR64_SIZE + _END64.size)
    tail = _read_at(descriptor, tail_size, file_size - tail_size)
    at = tail.rfind(b"PK\5\6", 0, max(0, tail_size - _END.size + 4))
    if at < 0:
        raise EOFError
    _, disk, members, size, start = _END.unpack_from(tail, at)
    at64 = at - _LOCATOR64_SIZE - _END64.size
    if at64 >= 0 and tail.startswith(b"PK\6\6", at64):
        at = at64
        _, disk, members, size, start = _END64.unpack_from(tail, at)
    if disk:
        raise Refused(f"The archive is one part of a split zip. {_DO_IT_YOURSELF}")
    # A cut archive may end with a zip that it stores, whose directory must not pass for its own.
    if start + size != file_size - tail_size + at:
        raise ValueError("its directory is not where it should be")
    return start, start + size, members


def _read_at(descriptor: int, size: int, position: int) -> bytes:
    data = os.pread(descriptor, size, position)
    if len(data) != size:
        raise EOFError
    return data


def _extras(data: bytes) -> dict[int, bytes]:
    fields, at = {}, 0
    while at + 4 <= len(data):
        tag, size = struct.unpack_from("<HH", data, at)
        fields[tag] = data[at + 4 : at + 4 + size]
        at += 4 + size
    return fields


def _widen(values: tuple[int, ...], extras: dict[int, bytes]) -> tuple[int, ...]:
    if _EXTRA_ZIP64 not in extras:
        return values
    wide = struct.unpack_from(f"<{values.count(_IN_ZIP64)}q", extras[_EXTRA_ZIP64])
    if any(value < 0 for value in wide):
        raise ValueError("its directory cannot be read")
    remaining = iter(wide)
    return tuple(next(remaining) if value == _IN_ZIP64 else value for value in values)


def _path(name: bytes, system: int, extras: dict[int, bytes]) -> bytes:
    spelled_out = extras.get(_EXTRA_NAME, b"")
    if spelled_out[5:] and spelled_out[:5] == struct.pack("<BI", 1, zlib.crc32(name)):
        name = spelled_out[5:]
    if system in _UNIX_SYSTEMS:
        return name
    try:
        name.decode()
    except UnicodeDecodeError:  # in Shift JIS and GBK, a backslash's byte may be half a letter
        return name
    return name.replace(b"\\", b"/")


def _mode(path: bytes, system: int, attributes: int) -> int:
    mode = attributes >> 16 if system in _UNIX_SYSTEMS else 0
    if path.endswith(b"/") or stat.S_ISDIR(mode) or (not mode and attributes & _DOS_FOLDER):
        return stat.S_IFDIR | (mode & 0o777 or 0o755)
    return (stat.S_IFMT(mode) or stat.S_IFREG) | (mode & 0o777 or 0o644)


def _mtime(date: int, time: int, extras: dict[int, bytes]) -> int:
    exact = extras.get(_EXTRA_TIME, b"")
    if len(exact) >= 5 and exact[0] & 1:
        return int.from_bytes(exact[1:5], "little")
    # A DOS time has no zone. UTC gives the same tree on every machine.
    day = (1980 + (date >> 9), min(max(date >> 5 & 15, 1), 12), max(date & 31, 1))
    return calendar.timegm((*day, time >> 11, time >> 5 & 63, (time & 31) * 2))


def _blocks(file: IO[bytes], listing: _Listing) -> Iterator[bytes]:
    file.seek(listing.offset)
    magic, name_size, extra_size = _LOCAL.unpack(_read(file, _LOCAL.size))
    if magic != b"PK\3\4" or _read(file, name_size) != listing.stored_name:
        raise ValueError("its header does not match the directory")
    _read(file, extra_size)
    block = bytearray()
    size = crc = 0
    for data in _expand(_packed(file, listing.packed_size), listing.method):
        size += len(data)
        if size > listing.size:
            raise ValueError("it holds more than it declares")
        crc = zlib.crc32(data, crc)
        block += data
        if len(block) > PIECE_SIZE:
            yield bytes(memoryview(block)[:PIECE_SIZE])
            block = block[PIECE_SIZE:]
    if (size, crc) != (listing.size, listing.crc):
        raise ValueError("its content does not match its checksum")
    if block:
        yield bytes(block)


def _packed(file: IO[bytes], size: int) -> Iterator[bytes]:
    for offset in range(0, size, _READ_SIZE):
        yield _read(file, min(_READ_SIZE, size - offset))


def _read(file: IO[bytes], size: int) -> bytes:
    data = file.read(size)
    if len(data) != size:
        raise EOFError
    return data


def _expand(packed: Iterator[bytes], method: int) -> Iterator[bytes]:
    """At most 1 MiB at a time, however well it was compressed."""
    if method == _STORED:
        yield from packed
    elif method == _DEFLATE:
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        for data in packed:
            while not inflater.eof and (out := inflater.decompress(data, MIB)):
                yield out
                data = inflater.unconsumed_tail
    else:
        data = next(packed, b"")
        expander = bz2.BZ2Decompressor() if method == _BZIP2 else _lzma_expander(data)
        data = data if method == _BZIP2 else data[9:]
        while not expander.eof:
            yield expander.decompress(data, MIB)
            data = b""
            if expander.needs_input and not (data := next(packed, b"")):
                return


def _lzma_expander(head: bytes) -> lzma.LZMADecompressor:
    bits, window = struct.unpack_from("<4xBI", head)
    options = {"lc": bits % 9, "lp": bits // 9 % 5, "pb": bits // 45, "dict_size": window}
    return lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_LZMA1, **options}])
