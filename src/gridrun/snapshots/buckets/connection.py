"""Single requests to one bucket, by obstore where it can make them."""

from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, cast

from gridrun.snapshots.buckets.address import (
    BucketAddress,
    ObjectInfo,
    has_control_character,
    path_fault,
)
from gridrun.snapshots.buckets.credentials import Credentials
from gridrun.snapshots.buckets.failures import Failure, as_failures
from gridrun.snapshots.buckets.objects import object_info
from gridrun.snapshots.buckets.s3_requests import S3Requests
from gridrun.snapshots.buckets.stores import open_store
from gridrun.spec.errors import ConfigError, Refused
from gridrun.spec.units import MIB

if TYPE_CHECKING:
    from obstore import GetOptions, ObjectMeta


class Connection:
    """Requests raise Failure. Keys are whole, from the root of the bucket."""

    def __init__(self, address: BucketAddress, credentials: Credentials) -> None:
        from obstore.exceptions import BaseError

        self.address = address
        try:
            self._store = open_store(address, credentials)
        except (BaseError, ValueError):
            raise ConfigError(
                f"Cannot set up access to {address.url} with {credentials.origin}. "
                "Check that the credentials are whole."
            ) from None
        # Only obstore knows the keys of a machine's identity.
        signable = address.scheme == "s3" and credentials.kind != "machine"
        self.s3 = S3Requests(address, credentials) if signable else None
        # Given a bare token, obstore would ask Google's metadata address whom to sign as.
        is_token = address.scheme == "gs" and credentials.kind == "secret"
        self._signs_urls = credentials.kind != "anonymous" and not is_token

    def list(self, prefix: str) -> Iterator[ObjectInfo]:
        with as_failures():
            for chunk in self._store.list(_plain(prefix) if prefix else None, chunk_size=1000):
                for meta in chunk:
                    info = _info(meta)
                    if info.size == 0 and self._is_marker(info):
                        info = info._replace(key=f"{info.key}/")
                    yield info

    def head(self, key: str) -> ObjectInfo:
        if self.s3 and has_control_character(key):
            return self.s3.head(key)
        with as_failures():
            return _info(self._store.head(_plain(key)))

    def get(self, key: str, span: tuple[int, int] | None) -> tuple[str, bytes]:
        """The ETag and the bytes, both from one answer."""
        if self.s3 and has_control_character(key):
            return self.s3.get(key, span)
        options: GetOptions = {"range": span} if span else {}
        with as_failures():
            answer = self._store.get(_plain(key), options=options)
            return (answer.meta["e_tag"] or "").strip('"'), bytes(answer.bytes())

    def put(self, key: str, data: bytes | Path) -> None:
        with as_failures():
            self._store.put(_plain(key), data, chunk_size=8 * MIB, max_concurrency=4)

    def delete(self, key: str) -> None:
        with as_failures():
            self._store.delete(_plain(key))

    def signed_url(self, key: str, seconds: float) -> str | None:
        import obstore

        if not self._signs_urls:
            return None
        store = cast("obstore.SignCapableStore", self._store)
        with as_failures():
            return obstore.sign(store, "GET", _plain(key), timedelta(seconds=seconds))

    def _is_marker(self, info: ObjectInfo) -> bool:
        """obstore lists `dir/` as `dir`, so only asking for `dir` tells it from an empty file."""
        try:
            return self.head(info.key).size != 0
        except Failure as failure:
            if failure.no_object:
                return True
            raise


def _plain(key: str) -> str:
    # obstore would drop a slash at either end, and so reach another object.
    fault = path_fault(key) or (has_control_character(key) and "its name has a control character")
    if fault:
        raise Refused(f"Cannot use the object {key!r}: {fault}.")
    return key


def _info(meta: "ObjectMeta") -> ObjectInfo:
    return object_info(meta["path"], meta["size"], meta["last_modified"], meta["e_tag"])
