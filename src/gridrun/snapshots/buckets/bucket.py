"""One prefix of a bucket: its listing, checked reads, and writes."""

import dataclasses
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from gridrun.snapshots.buckets.address import BucketAddress, ObjectInfo, path_fault, shown
from gridrun.snapshots.buckets.credentials import choose_credentials, credentials_of
from gridrun.snapshots.buckets.failures import Failure, explained
from gridrun.spec.errors import Damaged, GridError, Refused
from gridrun.spec.units import MIB

if TYPE_CHECKING:
    from concurrent.futures import Future

    from gridrun.snapshots.buckets.connection import Connection

PATIENCE_SECONDS = 20.0
_IN_FLIGHT = 64
_BYTES_AHEAD = 64 * MIB
# More than are in flight, so that one slow answer does not idle the other threads.
_OBJECTS_AHEAD = 8 * _IN_FLIGHT

T = TypeVar("T")


class Bucket:
    """Thread-safe. Credentials come from `variables` alone, and are read at the first request.

    Any request may raise NotFound (no such bucket), Forbidden, Unavailable or ConfigError.
    """

    def __init__(self, address: BucketAddress, variables: Mapping[str, str]) -> None:
        self.address = address
        self._variables = credentials_of(variables)
        self._lock = threading.Lock()
        self._opened: Connection | None = None

    def single(self) -> ObjectInfo | None:
        """The object that the URL itself names, with the key "", if there is one."""
        if not self.address.prefix:
            return None
        try:
            info = self._patiently(lambda to: to.head(self.address.prefix))
        except Failure as failure:
            # A policy for `cats/*` refuses `cats`. A listing tells if access is really lacking.
            if failure.status in (400, 401, 403, 404) and self._holds_objects():
                return None
            if failure.no_object:
                return None
            raise self._explained(failure) from None
        # Azure's hierarchical accounts and some tools keep an empty object for each folder.
        if info.size == 0 and self._holds_objects():
            return None
        return info._replace(key="")

    def list(self, on_skip: Callable[[str, str], None] | None = None) -> Iterator[ObjectInfo]:
        """The objects below the prefix, in the byte order of their keys.

        A folder marker keeps its slash. A key that no file can have goes to `on_skip` with the
        reason. It raises Refused if there is none, or if the listing cannot go on past it.
        """
        start = len(self._whole_prefix())
        previous = ""
        for info in self._listing():
            key = info.key[start:]
            if not key and not info.size:
                continue
            fault = path_fault(key.removesuffix("/"))
            if info.size and info.key.endswith("/"):
                fault = "its name ends in a slash, yet it has content"
            if fault and on_skip:
                on_skip(key, fault)
                continue
            if fault:
                raise Refused(
                    f"{self._shown(key)} cannot be a file: {fault}. "
                    "Rename it, or choose a prefix without it."
                )
            # Code points sort as their UTF-8 bytes do.
            if key <= previous:
                raise Refused(
                    f"{self._shown('')} lists {key!r} after {previous!r}, out of order. "
                    "Copy it to a folder, and use that."
                )
            previous = key
            yield ObjectInfo(key, *info[1:])

    def read(self, key: str, offset: int, size: int, *, etag: str | None = None) -> bytes:
        """Up to `size` bytes. Raises Damaged if the object is gone or has another `etag`."""
        whole = self._whole(key)

        def fetch(connection: "Connection") -> tuple[str, bytes]:
            if size > 0:
                try:
                    return connection.get(whole, (offset, offset + size))
                except Failure as failure:
                    # Servers answer a range past the end in several ways.
                    if failure.status not in (200, 416):
                        raise
                    info = connection.head(whole)
                    if offset < info.size and (not etag or info.etag == etag):
                        raise
                    return info.etag, b""
            return connection.head(whole).etag, b""

        return self._checked(key, etag, fetch)

    def read_many(
        self, objects: Iterable[ObjectInfo]
    ) -> Iterator[tuple[ObjectInfo, bytes | Damaged]]:
        """Whole objects of up to 16 MiB each, in order, fetched many at a time."""
        from concurrent.futures import ThreadPoolExecutor

        ahead: deque[tuple[ObjectInfo, Future[bytes | Damaged]]] = deque()
        held = 0
        pool = ThreadPoolExecutor(_IN_FLIGHT, thread_name_prefix="bucket")
        try:
            for info in objects:
                while ahead and (held + info.size > _BYTES_AHEAD or len(ahead) >= _OBJECTS_AHEAD):
                    first, future = ahead.popleft()
                    held -= first.size
                    yield first, future.result()
                ahead.append((info, pool.submit(self._read_whole, info)))
                held += info.size
            while ahead:
                first, future = ahead.popleft()
                yield first, future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def put(self, key: str, data: bytes | Path) -> None:
        """The object appears whole or not at all. A file is streamed."""
        if isinstance(data, Path):
            # Or else a missing file would look like a missing bucket.
            data.stat()
        try:
            self._patiently(lambda to: to.put(self._whole(key), data))
        except Failure as failure:
            raise self._explained(failure) from None

    def delete(self, key: str) -> None:
        """Idempotent."""
        try:
            self._patiently(lambda to: to.delete(self._whole(key)))
        except Failure as failure:
            if not failure.no_object:
                raise self._explained(failure) from None

    def signed_url(self, key: str, seconds: float) -> str | None:
        """With which anybody can read the object that long. None if the credentials cannot sign."""
        try:
            return self._connection().signed_url(self._whole(key), seconds)
        except Failure:
            return None

    def _holds_objects(self) -> bool:
        return any(True for _ in itertools.islice(self._listing(), 1))

    def _listing(self) -> Iterator[ObjectInfo]:
        try:
            if self._connection().s3:
                yield from self._s3_listing()
            else:
                yield from self._connection().list(self.address.prefix)
        except Failure as failure:
            raise self._explained(failure) from None

    def _s3_listing(self) -> Iterator[ObjectInfo]:
        token: str | None = None

        def next_page(connection: "Connection") -> tuple[Iterable[ObjectInfo], str | None]:
            assert connection.s3
            return connection.s3.page(self._whole_prefix(), token)

        while True:
            objects, token = self._patiently(next_page)
            yield from objects
            if token is None:
                return

    def _read_whole(self, info: ObjectInfo) -> bytes | Damaged:
        if info.key.endswith("/"):
            return b""
        try:
            # The range bounds the memory, should the object have grown.
            data = self.read(info.key, 0, info.size, etag=info.etag)
        except Damaged as error:
            return error
        return data if len(data) == info.size else self._changed(info.key)

    def _checked(
        self, key: str, etag: str | None, fetch: Callable[["Connection"], tuple[str, bytes]]
    ) -> bytes:
        try:
            found, data = self._patiently(fetch)
        except Failure as failure:
            if failure.no_object or (etag and failure.status == 404):
                raise Damaged(f"{self._shown(key)} is missing from its bucket.") from None
            raise self._explained(failure) from None
        if etag and found != etag.strip('"'):
            raise self._changed(key)
        return data

    def _patiently(self, request: Callable[["Connection"], T]) -> T:
        deadline = time.monotonic() + PATIENCE_SECONDS
        pauses = (0.1 * 2**attempt for attempt in itertools.count())
        moved = False
        while True:
            connection = self._connection()
            try:
                return request(connection)
            except Failure as failure:
                if failure.status in (301, 307, 400) and not moved and self._move(connection):
                    moved = True
                    continue
                pause = next(pauses)
                # Even a closed port or an unknown host gets two quick tries more.
                brief = failure.status == 0 and pause < 0.3
                if not (failure.passing or brief) or time.monotonic() + pause > deadline:
                    raise
                time.sleep(pause)

    def _connection(self) -> "Connection":
        with self._lock:
            if self._opened is None:
                from gridrun.snapshots.buckets.connection import Connection

                self._credentials = choose_credentials(self.address.scheme, self._variables)
                self._opened = Connection(self.address, self._credentials)
            return self._opened

    def _move(self, failed: "Connection") -> bool:
        """Go over to the bucket's own region. False if it is the same or not known."""
        from gridrun.snapshots.buckets.connection import Connection

        with self._lock:
            if self._opened is not failed:
                return True
            region = failed.s3.region() if failed.s3 else None
            if region in (None, failed.address.region):
                return False
            address = dataclasses.replace(self.address, region=region)
            self._opened = Connection(address, self._credentials)
            return True

    def _whole_prefix(self) -> str:
        return f"{self.address.prefix}/" if self.address.prefix else ""

    def _whole(self, key: str) -> str:
        return self._whole_prefix() + key if key else self.address.prefix

    def _shown(self, key: str) -> str:
        return shown(self.address.url_of(key))

    def _changed(self, key: str) -> Damaged:
        return Damaged(f"{self._shown(key)} has changed since it was listed.")

    def _explained(self, failure: Failure) -> GridError:
        return explained(failure, self._connection().address, self._credentials)
