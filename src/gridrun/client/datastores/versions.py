"""What is done with versions that exist."""

import os
import posixpath
from collections.abc import Callable, Iterator
from pathlib import Path

from gridrun.client.api import Client
from gridrun.client.datastores.requests import UploadFolder
from gridrun.snapshots.cache import Cache
from gridrun.snapshots.entries import Entry, Kind
from gridrun.snapshots.reader import Snapshot
from gridrun.snapshots.restore import Restored, Restorer
from gridrun.spec.errors import NotFound
from gridrun.spec.home import Home
from gridrun.spec.views import DatastoreView


def label(version: DatastoreView) -> str:
    return f"{version['name']}:{version['version']}"


def list_entries(
    client: Client, version: DatastoreView, path: str, *, recursive: bool
) -> Iterator[Entry]:
    wanted = os.fsencode(posixpath.normpath("/" + path).lstrip("/"))
    with Snapshot.opened(client.depot, version["snapshot"]) as snapshot:
        manifest = snapshot.manifest
        entry = manifest.get(wanted) if wanted else None
        if wanted and entry is None:
            raise NotFound(f"{label(version)} has no {path!r}. Leave the path out to see its top.")
        if entry is not None and entry.kind != Kind.FOLDER:
            yield entry
        else:
            yield from manifest.under(wanted) if recursive else manifest.children(wanted)


def download(
    client: Client,
    version: DatastoreView,
    folder: Path,
    on_progress: Callable[[int, int], None] = lambda files, size: None,
) -> Restored:
    with Snapshot.opened(client.depot, version["snapshot"]) as snapshot:
        return Restorer(
            snapshot, folder, fresh=False, trusts_times=False, on_progress=on_progress
        ).restore_all()


def delete(client: Client, version: DatastoreView) -> None:
    """From the store, and from this machine's cache."""
    client.delete_datastore(f"{version['owner']}:{label(version)}")
    Cache(Home.from_environment().root / "cache").clear(version["snapshot"])


def delete_incomplete(client: Client, name: str) -> int:
    """Give up a Datastore's interrupted uploads. Returns how many there were."""
    versions = client.datastores(incomplete=True)
    incomplete = [one for one in versions if one["name"] == name and one["version"] is None]
    for one in incomplete:
        client.abandon_upload(one["snapshot"])
    for folder in UploadFolder.all(Home.from_environment()):
        if (request := folder.pending()) and request.name == name:
            folder.remove_unless_busy()
    return len(incomplete)
