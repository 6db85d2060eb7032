"""Which store an installation uses. The choice is recorded, since its data is there."""

import os
from pathlib import Path

import sqlalchemy as sa

from gridrun.server.db import facts
from gridrun.server.db.database import Database
from gridrun.server.db.tables import packs, snapshots
from gridrun.server.store import FolderStore, Store
from gridrun.snapshots.buckets import Bucket, BucketAddress, is_bucket_url, locate
from gridrun.spec.errors import Conflict, InvalidInput, Refused
from gridrun.spec.home import Home
from gridrun.spec.server_settings import ServerSettings
from gridrun.spec.wire import decode, to_json

_FOLDER = "file://"


def open_store(
    db: Database, home: Home, settings: ServerSettings | None, installation: str
) -> tuple[Store, str | None]:
    """The store, and its URL unless it is the default. It can be chosen while nothing is stored."""
    with db.read() as conn:
        recorded = facts.get(conn, "store")
        is_used = any(
            conn.execute(sa.select(table).limit(1)).first() for table in (snapshots, packs)
        )
    address = decode(recorded, BucketAddress) if recorded else None
    if wanted := _asked_for(settings):
        if is_used and (address is None or address.url != wanted.url):
            place = address.url if address else home.root / "store"
            raise Conflict(
                f"The store is to be {wanted.url}, but this server has its data in {place}. "
                "To move it, use `grid admin backup`, and `restore` on a new server."
                if settings
                else f"GRID_STORE is {wanted.url}, but this GRID_HOME has its data in {place}. "
                "Unset it, or use another GRID_HOME."
            )
        if address is None or address.url != wanted.url or wanted.endpoint:
            address = wanted
    if address is None:
        if settings and is_used and not (home.root / "store").is_dir():
            raise Refused(
                f"{home.root} does not hold the files that {db.shown} lists. "
                "Correct data_dir, or mount its disk."
            )
        return FolderStore(home.folder("store")), None
    is_new = to_json(address) != recorded
    store = _open(address, home, installation if settings else None, is_new=is_new, is_used=is_used)
    if is_new:
        with db.write(durable=True) as conn:
            facts.put(conn, "store", to_json(address))
    return store, address.url


def _asked_for(settings: ServerSettings | None) -> BucketAddress | None:
    asked = settings.store if settings else os.environ.get("GRID_STORE")
    if not asked:
        return None
    if is_bucket_url(asked):
        return locate(asked, os.environ)
    if settings is None:
        raise InvalidInput(
            "GRID_STORE must start with s3://, gs:// or az://. For a folder, set GRID_HOME."
        )
    if "://" in asked:
        raise InvalidInput("The store must be a folder, or start with s3://, gs:// or az://.")
    return BucketAddress(url=_FOLDER + os.path.normpath(asked))


def _open(
    address: BucketAddress, home: Home, sole_owner: str | None, *, is_new: bool, is_used: bool
) -> Store:
    if address.url.startswith(_FOLDER):
        root = Path(address.url.removeprefix(_FOLDER))
        try:
            if is_used and not (root / "drafts").is_dir():
                raise Refused(f"{root} does not hold this server's store. Is its disk mounted?")
            root.mkdir(parents=True, exist_ok=True)
            if is_new and {path.name for path in root.iterdir()} - {"lost+found"}:
                raise Refused(f"{root} is not empty. Give the store a folder of its own.")
            return FolderStore(root)
        except OSError as error:
            raise Refused(f"Cannot use {root} as the store: {error.strerror}.") from error
    from gridrun.server.bucket_store import BucketStore

    store = BucketStore(Bucket(address, os.environ), home.folder("store") / "drafts")
    if is_new:
        store.check()
        if sole_owner:
            store.claim(sole_owner)
    return store
