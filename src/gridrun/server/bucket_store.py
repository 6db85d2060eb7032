"""The object store, as a bucket. An object is whole and durable once a write returns."""

import contextlib
import ctypes
import os
import platform
import secrets
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from gridrun.snapshots.buckets import Bucket
from gridrun.snapshots.buckets.stores import endpoint_of
from gridrun.spec.errors import Conflict, Damaged, GridError, Unavailable
from gridrun.spec.host import remove_tree
from gridrun.spec.units import MIB

_BLOCK = 4 * MIB
_OWNER = "installation"
_NO_SIGNING_SECONDS = 300
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


class BucketStore:
    """Raises Damaged for a missing object, and Unavailable for every other fault.

    `drafts` is a local folder of the store's own, which it empties.
    """

    def __init__(self, bucket: Bucket, drafts: Path) -> None:
        self._bucket = bucket
        self._drafts = drafts
        self._signs_from = 0.0  # on the monotonic clock
        remove_tree(drafts)
        drafts.mkdir(parents=True)
        _give_freed_packs_back()

    def check(self) -> None:
        """Write, read and delete an object. Raises the bucket's own error, such as Forbidden."""
        key, content = f"probes/{secrets.token_hex(8)}", secrets.token_bytes(16)
        self._bucket.put(key, content)
        try:
            if self._bucket.read(key, 0, len(content)) != content:
                raise Damaged(f"{self.location(key)} came back changed. Use another bucket.")
        finally:
            self._bucket.delete(key)

    def claim(self, installation: str) -> None:
        """A restore keeps objects' keys, so a second server here would delete the first one's."""
        try:
            owner = self._bucket.read(_OWNER, 0, _BLOCK)
        except Damaged:
            self._bucket.put(_OWNER, owner := installation.encode())
        if owner != installation.encode():
            raise Conflict(
                f"{self._bucket.address.url} is the store of a server with another database. "
                "Correct the database's URL, or give this server a prefix of its own."
            )

    def location(self, key: str) -> str:
        return self._bucket.address.url_of(key)

    @contextlib.contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty file to fill and give to `put_draft`. It is removed otherwise."""
        with self._local_faults():
            descriptor, name = tempfile.mkstemp(dir=self._drafts)
            os.close(descriptor)
            try:
                yield Path(name)
            finally:
                Path(name).unlink(missing_ok=True)

    def put(self, key: str, data: bytes | bytearray) -> None:
        with _bucket_faults():
            self._bucket.put(key, bytes(data))

    def put_draft(self, key: str, draft: Path) -> None:
        with self._local_faults(), _bucket_faults():
            self._bucket.put(key, draft)
            draft.unlink()

    def read(self, key: str, offset: int, size: int) -> bytes:
        with _bucket_faults():
            return self._bucket.read(key, offset, size)

    def stream(self, key: str) -> Iterator[bytes]:
        offset = 0
        while block := self.read(key, offset, _BLOCK):
            offset += len(block)
            yield block
            if len(block) < _BLOCK:
                return

    def signing_endpoint(self) -> str | None:
        return endpoint_of(self._bucket.address) if time.monotonic() >= self._signs_from else None

    def signed_url(self, key: str, seconds: float) -> str | None:
        with _bucket_faults():
            url = self._bucket.signed_url(key, seconds)
        if url is None:
            self._signs_from = time.monotonic() + _NO_SIGNING_SECONDS
        return url

    def has_lost(self, key: str, size: int) -> bool:
        try:
            return not self.read(key, size - 1, 1)
        except Damaged:
            return True

    def delete(self, key: str) -> None:
        with _bucket_faults():
            self._bucket.delete(key)

    @contextlib.contextmanager
    def _local_faults(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(
                f"Cannot write a draft in {self._drafts}: {error.strerror}. Free some space there."
            ) from error


def _give_freed_packs_back() -> None:
    """Left alone, glibc keeps freed packs in each thread's heap, which doubles the peak."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2 * MIB)
        mallopt(_M_TRIM_THRESHOLD, 4 * MIB)


@contextlib.contextmanager
def _bucket_faults() -> Iterator[None]:
    """A client would take the bucket's Forbidden or NotFound for the server's word on itself."""
    try:
        yield
    except (Damaged, Unavailable):
        raise
    except GridError as error:
        raise Unavailable(f"The server cannot use its store. {error}") from error
