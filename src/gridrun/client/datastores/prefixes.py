"""A prefix or an object in a bucket, as a source."""

import itertools
from collections.abc import Iterable, Iterator

from gridrun.client.datastores.folders import Skip, fingerprint_of
from gridrun.client.datastores.index import UNSURE, Listed
from gridrun.snapshots.buckets import Bucket, ObjectInfo
from gridrun.snapshots.entries import Entry, Kind, Place, check_path
from gridrun.snapshots.outside import outside_data
from gridrun.snapshots.packs import PIECE_SIZE
from gridrun.snapshots.writer import SnapshotWriter
from gridrun.spec.errors import Damaged, NotFound, Unavailable

_FILE_MODE, _FOLDER_MODE = 0o644, 0o755


class BucketSource:
    def __init__(self, bucket: Bucket, skip: Skip, *, no_copy: bool) -> None:
        self._bucket = bucket
        self._url = bucket.address.url
        self._skip = skip
        self._no_copy = no_copy
        self._single = bucket.single()

    def listing(self) -> Iterator[Listed]:
        """A bucket has no folders, so each is listed before the first object that implies it."""
        if self._single:
            yield self._file(self._url.rpartition("/")[2].encode(), self._single)
            return
        last = b""
        files: list[bytes] = []  # those whose key starts the last one, and so may be a folder's too
        for found in self._bucket.list(on_skip=lambda key, why: self._skip(key.encode(), why)):
            key = found.key.encode()
            if not key:
                continue
            try:
                check_path(key.removesuffix(b"/"))
            except Damaged:
                self._skip(key, "its key cannot be a path")
                continue
            if key <= last:
                raise Unavailable(f"{self._url} is not listed in the order of its keys.")
            files = [file for file in files if key.startswith(file)]
            for end in (at + 1 for at, byte in enumerate(key) if byte == ord("/")):
                if not last.startswith(folder := key[:end]):
                    if clashes := folder[:-1] in files:
                        self._skip(folder[:-1], "a folder has the same name")
                    yield Listed(folder, UNSURE if clashes else 1, 0, (found.mtime_ns, clashes))
            if not key.endswith(b"/"):
                files.append(key)
                yield self._file(key, found)
            last = key
        if not last:
            raise NotFound(f"There is no object under {self._url}. Check the prefix.")

    def store(
        self, items: Iterable[Listed], writer: SnapshotWriter
    ) -> Iterator[tuple[bytes, int | None]]:
        # A tee holds all that one side has not taken, and nothing is read ahead without a copy.
        items, ahead = (items, ()) if self._no_copy else itertools.tee(items)
        contents = self._bucket.read_many(self._small_objects(ahead))
        for item in items:
            key, fingerprint, size, detail = item
            if key.endswith(b"/"):
                writer.add_entry(Entry(key[:-1], Kind.FOLDER, _FOLDER_MODE, detail[0]))
                if detail[1]:  # the file that it hides must come back once it is gone
                    yield key[:-1], UNSURE
            elif self._no_copy:
                data = outside_data(detail[3], is_single=self._single is not None)
                place = Place.OUTSIDE
                writer.add_entry(
                    Entry(key, Kind.FILE, _FILE_MODE, detail[2], size, None, place, data=data)
                )
            elif size > PIECE_SIZE:
                writer.add_blocks(
                    key, _FILE_MODE, detail[2], self._blocks(ObjectInfo._make(detail))
                )
            else:
                _, content = next(contents)
                if isinstance(content, Damaged):
                    raise _not_at_rest(content)
                writer.add_blocks(key, _FILE_MODE, detail[2], [content])
            yield key, fingerprint

    def _small_objects(self, items: Iterable[Listed]) -> Iterator[ObjectInfo]:
        for key, _, size, detail in items:
            if size <= PIECE_SIZE and not key.endswith(b"/"):
                yield ObjectInfo._make(detail)

    def _file(self, key: bytes, found: ObjectInfo) -> Listed:
        return Listed(key, fingerprint_of(*found, self._no_copy), found.size, tuple(found))

    def _blocks(self, found: ObjectInfo) -> Iterator[bytes]:
        for offset in range(0, found.size, PIECE_SIZE):
            try:
                yield self._bucket.read(found.key, offset, PIECE_SIZE, etag=found.etag)
            except Damaged as error:
                raise _not_at_rest(error) from error


def _not_at_rest(error: Damaged) -> Unavailable:
    """Of a kind that keeps what the upload has stored."""
    return Unavailable(f"{error} Run the command again when it is at rest.")
