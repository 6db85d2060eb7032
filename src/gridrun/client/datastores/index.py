"""What an earlier upload of the same source found, so that this one reads only what changed.

It is the manifest itself, kept and changed in place, beside a fingerprint for each entry. One
transaction covers both, and is committed only when every pack that it names is stored. So it is
also the checkpoint from which an interrupted upload goes on.
"""

import sqlite3
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gridrun.snapshots.entries import Entry, Kind, Place
from gridrun.snapshots.manifest import ManifestBuilder
from gridrun.spec.errors import GridError

# The fingerprint of something that must be read next time too.
UNSURE = 0

_FORMAT = 1
_PAGE = 4096


class Listed(NamedTuple):
    """Something in a source. Its key is its path, with a slash after a folder's."""

    key: bytes
    fingerprint: int
    size: int
    detail: Any  # what its source needs to store it; plain values only


class UploadIndex(ManifestBuilder):
    def __init__(self, folder: Path, meta: dict[str, str]) -> None:
        self._seen_file = folder / "seen"
        try:
            super().__init__(folder / "manifest", meta)
        except (sqlite3.DatabaseError, GridError):
            discard_index(folder)
            super().__init__(folder / "manifest", meta)

    def changed(self, listing: Iterable[Listed]) -> Iterator[Listed]:
        """Those that are new or differ, of a listing in key order. What it lacks is forgotten."""
        known = self._known()
        key, fingerprint = next(known, (None, UNSURE))
        for item in listing:
            while key is not None and key < item[0]:
                self.forget(key)
                key, fingerprint = next(known, (None, UNSURE))
            if key != item[0]:
                yield item
                continue
            if fingerprint != item[1] or fingerprint == UNSURE:
                yield item
            key, fingerprint = next(known, (None, UNSURE))
        while key is not None:
            self.forget(key)
            key, fingerprint = next(known, (None, UNSURE))

    def remember(self, fingerprints: Iterable[tuple[bytes, int]]) -> None:
        with self._writing():
            self._db.executemany("INSERT OR REPLACE INTO seen VALUES (?, ?)", fingerprints)

    def forget(self, key: bytes) -> None:
        # By kind too, because a file may just have taken a folder's path, or the reverse.
        which = (key.removesuffix(b"/"), Kind.FOLDER, key.endswith(b"/"))
        with self._writing():
            self._db.execute("DELETE FROM entries WHERE path = ? AND (kind = ?) = ?", which)
            self._db.execute("DELETE FROM seen WHERE key = ?", (key,))

    def forget_all(self) -> None:
        with self._writing():
            self._db.execute("DELETE FROM entries")
            self._db.execute("DELETE FROM seen")

    def doubt(self, packs: Collection[int]) -> None:
        """Have the files in these packs read again."""
        rows = self._db.execute("SELECT * FROM entries WHERE place != ?", (Place.INLINE,))
        self.remember(
            (entry.path, UNSURE)
            for entry in map(Entry._make, rows)
            if any(piece.pack in packs for piece in entry.pieces())
        )

    def is_hollow(self, *, or_only_folders: bool) -> bool:
        query = "SELECT 1 FROM entries WHERE kind != ? LIMIT 1"
        return not self._db.execute(query, (Kind.FOLDER if or_only_folders else 0,)).fetchone()

    def get(self, path: bytes) -> Entry | None:
        row = self._db.execute("SELECT * FROM entries WHERE path = ?", (path,)).fetchone()
        return row and Entry._make(row)

    def _configure(self) -> None:
        self._db.execute("ATTACH ? AS side", (str(self._seen_file),))
        (version,) = self._db.execute("PRAGMA side.user_version").fetchone()
        (tables,) = self._db.execute("SELECT count(*) FROM main.sqlite_master").fetchone()
        if version != (_FORMAT if tables else 0):
            self.close()
            raise sqlite3.DatabaseError("The two files are not a pair of this format.")
        # The manifest is uploaded as it is, so a deleted name must not linger in it.
        self._db.executescript(
            f"PRAGMA main.secure_delete=ON; BEGIN; PRAGMA side.user_version={_FORMAT};"
            "CREATE TABLE IF NOT EXISTS side.seen (key BLOB PRIMARY KEY, fingerprint INTEGER) "
            "WITHOUT ROWID"
        )

    def _known(self) -> Iterator[tuple[bytes, int]]:
        query, after = "SELECT * FROM seen WHERE key > ? ORDER BY key LIMIT ?", b""
        while page := self._db.execute(query, (after, _PAGE)).fetchall():
            yield from page
            after = page[-1][0]


def discard_index(folder: Path) -> None:
    for file in (*folder.glob("manifest*"), *folder.glob("seen*")):
        file.unlink()
