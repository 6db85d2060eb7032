import pytest

from gridrun.server.bucket_store import BucketStore
from gridrun.snapshots.buckets import Bucket, locate
from gridrun.spec.errors import Damaged, Forbidden, Unavailable
from tests.support.services import minio


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with minio(tmp_path_factory.mktemp("minio")) as service:
        yield service


@pytest.mark.parametrize("size", [0, 5, 4 << 20, (4 << 20) + 1])
def test_a_draft_becomes_an_object_and_leaves_nothing(s3, tmp_path, size):
    store = BucketStore(s3.open(s3.new_bucket() + "/grid"), tmp_path / "drafts")
    with store.draft() as draft:
        draft.write_bytes(b"x" * size)
        store.put_draft("packs/a", draft)
    assert b"".join(store.stream("packs/a")) == b"x" * size
    assert not list((tmp_path / "drafts").iterdir())


def test_a_deleted_object_is_damaged_and_a_probe_leaves_nothing(s3, tmp_path):
    bucket = s3.open(s3.new_bucket())
    store = BucketStore(bucket, tmp_path / "drafts")
    store.check()
    store.put("a", bytearray(b"abc"))
    assert store.read("a", 1, 9) == b"bc"
    store.delete("a")
    store.delete("a")
    with pytest.raises(Damaged, match=store.location("a")):
        store.read("a", 0, 1)
    assert not list(bucket.list())


def test_a_refusal_is_forbidden_to_the_check_and_unavailable_to_clients(s3, tmp_path):
    address = locate(s3.new_bucket(public=True), s3.variables)
    store = BucketStore(Bucket(address, {}), tmp_path / "drafts")
    with pytest.raises(Forbidden):
        store.check()
    with pytest.raises(Unavailable, match="refused"):
        store.put("a", b"")
