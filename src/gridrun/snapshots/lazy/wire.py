"""The messages of Linux's FUSE protocol that a read-only file system needs (linux/fuse.h)."""

import stat
import struct

from gridrun.snapshots.entries import Entry, Kind

LOOKUP, FORGET, GETATTR, READLINK = 1, 2, 3, 5
READ, STATFS, INIT, READDIR, BATCH_FORGET, READDIRPLUS = 15, 17, 26, 28, 42, 44

REQUEST = struct.Struct("<4xIQQ16x")  # the operation, its number, the node
RANGE = struct.Struct("<8xQI")  # the offset and size of a read or a listing
REPLY = struct.Struct("<IiQ")  # the length, the negated errno, the request's number
MAX_REQUEST = 16384

_VERSION = (7, 31)
_ASYNC_READ, _DO_READDIRPLUS, _PARALLEL_DIROPS = 1 << 0, 1 << 13, 1 << 18
_MAX_PAGES, _CACHE_SYMLINKS = 1 << 22, 1 << 23
_WANTED = _ASYNC_READ | _DO_READDIRPLUS | _PARALLEL_DIROPS | _MAX_PAGES | _CACHE_SYMLINKS
# Reads that wait for the store count against this, and must leave room for those that do not.
_MAX_BACKGROUND = 4096
_FOREVER = 10 * 365 * 86400
_BLOCK = 4096
_IO_SIZE = 128 * 1024

_INIT_IN = struct.Struct("<8xII")
_INIT_OUT = struct.Struct("<IIIIHHIIH34x")
_ATTRIBUTES = struct.Struct("<QQQqqqIIIIIII4xI4x")
_VALIDITY = struct.Struct("<Q8x")
_NODE = struct.Struct("<QQQQ8x")
_NAME = struct.Struct("<QQII")
_STATFS = struct.Struct("<Q32xIII28x")
_TYPES: dict[int, int] = {
    Kind.FILE: stat.S_IFREG,
    Kind.FOLDER: stat.S_IFDIR,
    Kind.LINK: stat.S_IFLNK,
}

# As a lookup's reply, the kernel remembers that the name is absent. In a listing, it skips this.
NO_NODE = _NODE.pack(0, 0, _FOREVER, 0) + bytes(_ATTRIBUTES.size)


def greeting(body: bytes) -> bytes:
    read_ahead, offered = _INIT_IN.unpack_from(body)
    limits = (_MAX_BACKGROUND, _MAX_BACKGROUND, _BLOCK, 1, 256)
    return _INIT_OUT.pack(*_VERSION, read_ahead, offered & _WANTED, *limits)


def attributes(node: int, entry: Entry, uid: int, gid: int) -> bytes:
    size = len(entry.data or b"") if entry.kind == Kind.LINK else entry.size
    seconds, nanos = divmod(entry.mtime_ns, 1_000_000_000)
    mode = _TYPES[entry.kind] | entry.mode & 0o7777
    # For a folder, one link tells tools such as find that its subfolders are not counted.
    return _ATTRIBUTES.pack(
        node, size, (size + 511) >> 9, seconds, seconds, seconds, nanos, nanos, nanos,
        mode, 1, uid, gid, _IO_SIZE,
    )  # fmt: skip


def status(attributes: bytes) -> bytes:
    return _VALIDITY.pack(_FOREVER) + attributes


def found(node: int, generation: int, attributes: bytes) -> bytes:
    return _NODE.pack(node, generation, _FOREVER, _FOREVER) + attributes


def listed(node: int, resume_at: int, kind: int, name: bytes) -> bytes:
    head = _NAME.pack(node, resume_at, len(name), _TYPES[kind] >> 12)
    return head + name + bytes(-len(name) % 8)


def file_system_status() -> bytes:
    # Some tools pass over a file system without blocks.
    return _STATFS.pack(1, _BLOCK, 255, _BLOCK)
