import errno
import os

import pytest

from gridrun.client.datastores.folders import FolderSource
from gridrun.client.datastores.index import UploadIndex
from gridrun.client.datastores.prefixes import BucketSource
from gridrun.client.datastores.requests import make_request
from gridrun.snapshots.buckets import BucketAddress, ObjectInfo
from gridrun.snapshots.entries import Kind
from gridrun.snapshots.manifest import Manifest
from gridrun.snapshots.packs import PIECE_SIZE
from gridrun.snapshots.writer import SnapshotWriter
from gridrun.spec.errors import Damaged, Refused, Unavailable
from tests.support.storage import make_tree


@pytest.fixture
def upload(depot, tmp_path):
    """Each call goes on from the last one's index, and gives the kind of each path."""
    (folder := tmp_path / "index").mkdir()

    def upload(source):
        index = UploadIndex(folder, {})
        with SnapshotWriter(depot, index, inline=False) as writer:
            depot.lease(writer.id, index.packs())
            for key, fingerprint in source.store(list(index.changed(source.listing())), writer):
                if fingerprint is None:
                    index.forget(key)
                else:
                    index.remember([(key, fingerprint)])
            writer.finish()
        with Manifest(index.path) as manifest:
            return {entry.name: Kind(entry.kind) for entry in manifest.entries()}

    return upload


class Objects:
    """A bucket that, unlike MinIO, lists both `a` and `a/b`. Each object holds its key."""

    address = BucketAddress(url="s3://b")

    def __init__(self, *keys, size=1):
        self._objects = [ObjectInfo(key, size, 0, "etag") for key in sorted(keys)]

    def single(self):
        return None

    def list(self, on_skip):
        return iter(self._objects)

    def read_many(self, objects):
        return ((one, one.key.encode()) for one in objects)

    def read(self, key, offset, size, etag):
        raise Damaged(f"{key} changed.")


@pytest.mark.parametrize("no_copy", [False, True])
def test_a_folder_hides_an_object_of_its_name_only_while_both_exist(upload, no_copy):
    file = {"a": Kind.FILE, "a.txt": Kind.FILE}
    folder = {"a": Kind.FOLDER, "a.txt": Kind.FILE, "a/b": Kind.FILE}
    both = (["a", "a/b"], folder)
    skipped = []
    for keys, tree in [both, both, (["a"], file), both, (["a/b"], folder), both]:
        skipped.clear()
        bucket = Objects("a.txt", *keys)
        assert upload(BucketSource(bucket, lambda *s: skipped.append(s), no_copy=no_copy)) == tree
        assert skipped == [(b"a", "a folder has the same name")] * (len(keys) - 1)


def test_a_large_object_that_changes_leaves_an_upload_that_can_go_on(upload):
    with pytest.raises(Unavailable, match="big changed"):
        upload(BucketSource(Objects("big", size=PIECE_SIZE + 1), print, no_copy=False))


def test_a_file_and_a_folder_can_take_each_others_place(upload, tmp_path):
    root = make_tree(tmp_path / "data", {"a": b"1", "a.txt": b"2", "b/c": b"3"})
    source = FolderSource(root, tmp_path, print)
    upload(source)
    for old, new in ("ax", "ba", "xb"):
        (root / old).rename(root / new)
    files = dict.fromkeys(("a.txt", "a/c", "b"), Kind.FILE)
    assert upload(source) == {"a": Kind.FOLDER, **files}


def test_an_unreadable_file_is_listed_but_a_failing_disk_stops_all(upload, tmp_path, monkeypatch):
    root, skipped = make_tree(tmp_path / "data", {"a": b"1"}), []
    source = FolderSource(root, tmp_path, lambda *skip: skipped.append(skip))

    def fail(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(SnapshotWriter, "add_file", fail)
    code = errno.EACCES
    assert upload(source) == {}
    assert skipped == [(b"a", "unreadable: Permission denied")]
    code = errno.EIO
    with pytest.raises(OSError, match="data/a"):
        upload(source)


def test_grid_home_is_never_stored_in_itself(upload, tmp_path):
    root, skipped = make_tree(tmp_path / "data", {"home/db": b"", "a": b""}), []
    source = FolderSource(root, root / "home", lambda *skip: skipped.append(skip))
    assert upload(source) == {"a": Kind.FILE}
    assert skipped == [(b"home", "GRID_HOME itself")]
    with pytest.raises(Refused, match="GRID_HOME"):
        FolderSource(root / "home", root / "home", print)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("https://example.invalid/a/My%20Cats.TAR.GZ?token=a/b#c", "my-cats"),
        ("https://example.invalid/cats@2.zip", "cats-2"),
        ("https://ann:secret@example.invalid/", "example.invalid"),
        ("gs://bucket/2024/", "data-2024"),
    ],
)
def test_the_name_is_the_last_part_of_the_source(source, name):
    assert make_request(source).name == name
