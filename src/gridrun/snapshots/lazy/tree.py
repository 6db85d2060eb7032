"""Questions that a mount asks of a manifest, each answered without a pass over it."""

import sqlite3
from collections.abc import Iterator
from pathlib import Path

from gridrun.snapshots.entries import Entry, Kind, Place
from gridrun.spec.errors import Damaged

_PRESENT = f"SELECT * FROM entries WHERE kind != {Kind.DELETED}"
_ONE = f"{_PRESENT} AND path = ?"
_FROM = f"{_PRESENT} AND path >= ? ORDER BY path"
_FILES_AFTER = (
    f"{_PRESENT} AND path > ? AND kind = {Kind.FILE} AND size > 0 AND place != {Place.INLINE} "
    "ORDER BY path"
)


class Tree:
    """One thread at a time may use it. A folder that only its content implies is shown too."""

    def __init__(self, manifest: Path) -> None:
        uri = f"{manifest.absolute().as_uri()}?mode=ro&immutable=1"
        self._db = sqlite3.connect(uri, uri=True, check_same_thread=False)
        self._db.execute("PRAGMA cache_size=-16384")

    def close(self) -> None:
        self._db.close()

    def get(self, path: bytes) -> Entry | None:
        if entry := self._stored(path):
            return entry
        below = self._db.execute(_FROM, (path + b"/",)).fetchone()
        return (
            implied_folder(path)
            if not path or (below and below[0].startswith(path + b"/"))
            else None
        )

    def children(self, folder: bytes, after: bytes | None = None) -> Iterator[Entry]:
        """What a folder holds, from the start or from the child that follows `after`."""
        prefix = folder + b"/" if folder else b""
        start = prefix
        if after is not None:
            # An implied folder takes the turn of its content, and "0" is the byte after "/".
            start = after + (b"\0" if self._stored(after) else b"0")
        while True:
            for row in self._db.execute(_FROM, (start,)):
                if not row[0].startswith(prefix):
                    return
                name, is_deeper, _ = row[0][len(prefix) :].partition(b"/")
                if name in (b"", b".", b"..") or b"\0" in name:
                    raise Damaged(f"The snapshot holds the unsafe path {row[0]!r}.")
                if is_deeper:
                    if not self._stored(prefix + name):
                        yield implied_folder(prefix + name)
                    start = prefix + name + b"0"
                    break
                yield Entry._make(row)
            else:
                return

    def files_after(self, path: bytes) -> Iterator[Entry]:
        """In path order, the files whose bytes have to be fetched."""
        return map(Entry._make, self._db.execute(_FILES_AFTER, (path,)))

    def packs_of_small_files(self) -> Iterator[int]:
        query = f"SELECT DISTINCT pack FROM entries WHERE place = {Place.PACKED}"
        return (pack for (pack,) in self._db.execute(query))

    def other_files(self) -> Iterator[Entry]:
        """The chunked files and the outside objects."""
        return map(Entry._make, self._db.execute(f"{_PRESENT} AND place > {Place.PACKED}"))

    def _stored(self, path: bytes) -> Entry | None:
        row = self._db.execute(_ONE, (path,)).fetchone()
        return Entry._make(row) if row else None


def implied_folder(path: bytes) -> Entry:
    return Entry(path, Kind.FOLDER, 0o755)
