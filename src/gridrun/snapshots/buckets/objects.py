"""One form for what listings and headers say about an object."""

from datetime import datetime

from gridrun.snapshots.buckets.address import ObjectInfo


def object_info(key: str, size: int, modified: datetime, etag: str | None) -> ObjectInfo:
    # Headers tell whole seconds and quote the ETag. Listings differ in both.
    return ObjectInfo(key, size, int(modified.timestamp()) * 10**9, (etag or "").strip('"'))
