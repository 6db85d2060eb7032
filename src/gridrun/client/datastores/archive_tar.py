"""Lists a tar archive in one pass. Bad bytes raise ValueError, EOFError or a decompressor's error.

Left alone, `tarfile` takes a cut or damaged header for the archive's end, never reads as far as
the compression's checksum, and keeps every member in a list.
"""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import IO, cast

from gridrun.client.datastores.archive_tree import SPECIAL, Allowance, Member
from gridrun.snapshots.entries import Kind
from gridrun.snapshots.packs import PIECE_SIZE
from gridrun.spec.units import KIB, MIB

_END = bytes(tarfile.BLOCKSIZE)
_MAX_HEADERS = MIB  # of one member: long names, attributes and a sparse file's map
_OVERHEAD_PER_MEMBER = 4 * KIB
_FOLDER_TYPES = (tarfile.DIRTYPE, b"D")  # the second is in GNU tar's incremental archives
_VOLUME_LABEL, _CONTINUED = b"V", b"M"
_PAX_TIME = re.compile(r"-?[0-9]{1,18}(\.[0-9]{1,18})?")


def holds_tar(file: IO[bytes]) -> bool:
    try:
        head = _decompressed(file).read(tarfile.RECORDSIZE + 1)
    except (EOFError, OSError, zlib.error, lzma.LZMAError):
        return False
    return _is_header(head[: tarfile.BLOCKSIZE]) or head in (_END * 2, bytes(tarfile.RECORDSIZE))


def tar_members(file: IO[bytes], allowance: Allowance) -> Iterator[Member]:
    stream = _Forward(_decompressed(file))
    members = 0

    def check_expansion() -> None:
        allowance.check(stream.tell() - members * _OVERHEAD_PER_MEMBER - MIB, members)

    try:
        with tarfile.TarFile(fileobj=cast(IO[bytes], stream), encoding="utf-8") as tar:
            while info := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]
                members += 1
                allowance.check(info.size, members)
                check_expansion()
                stream.header_room = None
                if info.type != _VOLUME_LABEL:
                    yield _member(tar, info, stream)
                stream.header_room = _MAX_HEADERS
    except (tarfile.TarError, RecursionError, IndexError, OverflowError) as error:
        raise ValueError("a header cannot be read") from error
    if stream.last_read != _END:
        raise ValueError("a header cannot be read")
    while rest := stream.read_rest():
        check_expansion()
        if rest.count(0) != len(rest):
            raise ValueError("more data follows its end mark")


class _Forward:
    """A stream that never seeks back, and never reads less than it was asked for."""

    def __init__(self, source: io.BufferedIOBase) -> None:
        self._source = source
        self._position = 0
        self.last_read = b""
        self.header_room: int | None = _MAX_HEADERS

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def seek(self, position: int) -> None:
        if position < self._position:
            raise ValueError("a header points backwards")
        while position > self._position:
            self._take(min(MIB, position - self._position))

    def read(self, size: int) -> bytes:
        if self.header_room is not None:
            self.header_room -= size
            if size < 0 or self.header_room < 0:
                raise ValueError("a member's headers are over the limit of 1 MiB")
        self.last_read = self._take(size)
        return self.last_read

    def read_rest(self) -> bytes:
        data = self._source.read(MIB)
        self._position += len(data)
        return data

    def _take(self, size: int) -> bytes:
        data = self._source.read(size)
        if len(data) != size:
            raise EOFError
        self._position += size
        return data


def _decompressed(file: IO[bytes]) -> io.BufferedIOBase:
    file.seek(0)
    head = file.read(tarfile.BLOCKSIZE)
    file.seek(0)
    if not _is_header(head):  # a plain tar starts with a name, which may look like anything
        if head.startswith(b"\x1f\x8b"):
            return gzip.GzipFile(fileobj=file, mode="rb")
        if head.startswith(b"BZh"):
            return bz2.BZ2File(file)
        if head.startswith(b"\xfd7zXZ\0"):
            return lzma.LZMAFile(file)
    return cast(io.BufferedIOBase, file)


def _is_header(block: bytes) -> bool:
    try:
        tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return False
    return True


def _member(tar: tarfile.TarFile, info: tarfile.TarInfo, stream: _Forward) -> Member:
    if info.size < 0:
        raise ValueError("a header gives a negative size")
    if info.type == _CONTINUED:
        raise ValueError("it is one volume of several")
    head = (info.mode, _mtime_ns(info))
    path = _bytes(info.name)
    if info.type in _FOLDER_TYPES:
        return Member(path, Kind.FOLDER, *head)
    if info.issym():
        return Member(path, Kind.LINK, *head, link_target=_bytes(info.linkname))
    if info.islnk():
        return Member(path, Kind.FILE, *head, same_as=_bytes(info.linkname))
    if info.isdev():
        return Member(path, SPECIAL, *head)
    # POSIX has a reader take a type that it does not know for a file.
    sparse = tar.extractfile(info) if info.sparse is not None else None
    blocks = _blocks(sparse.read if sparse else stream.read, info.size)
    return Member(path, Kind.FILE, *head, info.size, blocks=blocks)


def _blocks(read: Callable[[int], bytes], size: int) -> Iterator[bytes]:
    for offset in range(0, size, PIECE_SIZE):
        wanted = min(PIECE_SIZE, size - offset)
        try:
            block = read(wanted)
        except (tarfile.TarError, IndexError) as error:
            raise ValueError("the map of its holes is wrong") from error
        if len(block) != wanted:
            raise EOFError
        yield block


def _mtime_ns(info: tarfile.TarInfo) -> int:
    exact = info.pax_headers.get("mtime", "")  # `info.mtime` is a float, which drops nanoseconds
    return int(Decimal(exact) * 10**9) if _PAX_TIME.fullmatch(exact) else int(info.mtime) * 10**9


def _bytes(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")
