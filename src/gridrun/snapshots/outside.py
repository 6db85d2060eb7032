"""The objects of a snapshot that was indexed where it lies, in someone's own bucket."""

import os
from collections.abc import Iterable, Iterator, Mapping

from gridrun.snapshots.buckets import Bucket, BucketAddress
from gridrun.snapshots.entries import Entry
from gridrun.spec.wire import decode


class OutsideObjects:
    """`source` is the manifest's: a BucketAddress as JSON."""

    def __init__(self, source: str, variables: Mapping[str, str]) -> None:
        self._bucket = Bucket(decode(source, BucketAddress), variables)

    def read(self, entry: Entry, offset: int, size: int) -> bytes:
        key, etag = _key_and_etag(entry)
        return self._bucket.read(key, offset, size, etag=etag)

    def departures(self, files: Iterable[Entry]) -> Iterator[tuple[Entry, str]]:
        """Those of these files, given in path order, that changed or vanished, by one listing."""
        single = self._bucket.single()
        listing = iter([single]) if single else self._bucket.list(lambda key, why: None)
        found = next(listing, None)
        for entry in files:
            key, etag = _key_and_etag(entry)
            while found is not None and found.key.encode() < key.encode():
                found = next(listing, None)
            if found is None or found.key != key:
                yield entry, "vanished from its bucket"
            elif (found.etag, found.size) != (etag, entry.size):
                yield entry, "changed in its bucket"


def outside_data(etag: str, *, is_single: bool) -> bytes:
    """An OUTSIDE entry's `data`. A NUL first says that the source is this one object."""
    return (b"\0" if is_single else b"") + etag.encode()


def _key_and_etag(entry: Entry) -> tuple[str, str]:
    data = os.fsdecode(entry.data or b"")
    return ("", data[1:]) if data.startswith("\0") else (entry.path.decode(), data)
