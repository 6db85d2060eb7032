"""The numbers by which the kernel knows paths, in memory that does not grow with their count."""

import sqlite3
import struct
from hashlib import blake2b

# The root of the file system, and its two folders: see gridrun.agent.fuse_mount.
TOP, TREE, EMPTY = 1, 2, 3
TOP_FOLDERS = {b"tree": TREE, b"empty": EMPTY}

_MAX_IN_MEMORY = 65536
_DIGEST = struct.Struct("<QI")
_HIGH_BIT = 1 << 62


def number_of(path: bytes) -> tuple[int, int]:
    """The inode number, the same in every mount, and the generation.

    Should two paths ever share a number, their generations differ, so the kernel fails the file
    that it knew first and does not mix their bytes.
    """
    if not path:
        return TREE, 0
    number, generation = _DIGEST.unpack(blake2b(path, digest_size=_DIGEST.size).digest())
    return number >> 2 | _HIGH_BIT, generation


class Nodes:
    """One thread at a time may use it."""

    def __init__(self) -> None:
        self._recent: dict[int, bytes] = {TREE: b""}
        # Without a name, SQLite makes a temporary file once it needs one, and unlinks it.
        self._older = sqlite3.connect("", check_same_thread=False)
        self._older.executescript(
            "PRAGMA journal_mode=OFF; PRAGMA cache_size=-8192;"
            "CREATE TABLE nodes (node INTEGER PRIMARY KEY, path BLOB)"
        )

    def close(self) -> None:
        self._older.close()

    def add(self, path: bytes) -> tuple[int, int]:
        if len(self._recent) >= _MAX_IN_MEMORY:
            with self._older:
                rows = sorted(self._recent.items())
                self._older.executemany("INSERT OR REPLACE INTO nodes VALUES (?, ?)", rows)
            self._recent.clear()
        node, generation = number_of(path)
        self._recent[node] = path
        return node, generation

    def path(self, node: int) -> bytes | None:
        if (path := self._recent.get(node)) is not None:
            return path
        row = self._older.execute("SELECT path FROM nodes WHERE node = ?", (node,)).fetchone()
        return row[0] if row else None
