"""Which store an installation uses. The choice is recorded, since its data is there."""

import os

import sqlalchemy as sa

from gridrun.server.db.database import Database
from gridrun.server.db.tables import packs, settings, snapshots
from gridrun.server.store import FolderStore, Store
from gridrun.snapshots.buckets import Bucket, BucketAddress, is_bucket_url, locate
from gridrun.spec.errors import Conflict, InvalidInput
from gridrun.spec.home import Home
from gridrun.spec.wire import decode, to_json

_THE_STORE = settings.c.key == "store"


def open_store(db: Database, home: Home) -> tuple[Store, str | None]:
    """The store, and its URL if it is a bucket. GRID_STORE can choose while nothing is stored."""
    with db.read() as conn:
        recorded = conn.scalar(sa.select(settings.c.value).where(_THE_STORE))
        is_used = any(
            conn.execute(sa.select(table).limit(1)).first() for table in (snapshots, packs)
        )
    address = decode(recorded, BucketAddress) if recorded else None
    if asked := os.environ.get("GRID_STORE"):
        if not is_bucket_url(asked):
            raise InvalidInput(
                "GRID_STORE must start with s3://, gs:// or az://. For a folder, set GRID_HOME."
            )
        wanted = locate(asked, os.environ)
        if is_used and (address is None or address.url != wanted.url):
            raise Conflict(
                f"GRID_STORE is {wanted.url}, but this GRID_HOME has its data in "
                f"{address.url if address else home.root / 'store'}. "
                "Unset it, or use another GRID_HOME."
            )
        if address is None or address.url != wanted.url or wanted.endpoint:
            address = wanted
    if address is None:
        return FolderStore(home.folder("store")), None
    from gridrun.server.bucket_store import BucketStore

    store = BucketStore(Bucket(address, os.environ), home.folder("store") / "drafts")
    if to_json(address) != recorded:
        store.check()
        with db.write(durable=True) as conn:
            conn.execute(settings.delete().where(_THE_STORE))
            conn.execute(settings.insert(), {"key": "store", "value": to_json(address)})
    return store, address.url
