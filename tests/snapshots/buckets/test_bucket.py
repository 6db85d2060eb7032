"""The contract of Bucket, on real services."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from gridrun.snapshots.buckets import Bucket, locate
from gridrun.spec.errors import Damaged, Forbidden, NotFound, Refused, Unavailable
from tests.support import services


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with services.minio(tmp_path_factory.mktemp("minio")) as service:
        yield service


@pytest.fixture(scope="module")
def azure(tmp_path_factory):
    with services.azurite(tmp_path_factory.mktemp("azurite")) as service:
        yield service


@pytest.fixture(params=["s3", "azure"])
def service(request):
    return request.getfixturevalue(request.param)


def filled(service, objects, prefix="cats", public=False):
    url = f"{service.new_bucket(public)}/{prefix}"
    for key, data in objects.items():
        service.put(f"{url}/{key}", data)
    return service.open(url)


def contents(bucket):
    return [(info.key, data) for info, data in bucket.read_many(bucket.list())]


def test_odd_names_come_back_in_byte_order(service):
    names = ["a b", "a%20b", "100%", "a#b", "a+b", "a?b", "\u00e9", "e\u0301", "a-b", "a/b", "Z&<"]
    bucket = filled(service, {name: name.encode() for name in names}, prefix="my +%41 é")
    assert contents(bucket) == [(name, name.encode()) for name in sorted(names, key=str.encode)]


def test_line_breaks_in_names_work_on_s3(s3):
    bucket = filled(s3, {"a\nb": b"one", "c\r\td": b""})
    assert contents(bucket) == [("a\nb", b"one"), ("c\r\td", b"")]
    assert bucket.read("a\nb", 1, 9) == b"ne"
    assert bucket.read("a\nb", 3, 9) == b""


@pytest.mark.parametrize(("key", "named"), [("a//b", "a//b"), ("a\nb", r"a\\nb")])
def test_a_name_that_obstore_refuses_is_named(azure, key, named):
    with pytest.raises(Refused, match=named):
        list(filled(azure, {key: b"x"}).list())


def test_a_prefix_ends_at_a_slash(service):
    bucket = filled(service, {"a": b"1"})
    service.put(f"{bucket.address.url}2/b", b"2")
    assert contents(bucket) == [("a", b"1")]
    assert bucket.single() is None


def test_folder_markers_are_told_from_empty_files(service):
    objects = {"d-x": b"1", "d/": b"", "d/f": b"2", "empty": b"", "hollow/": b""}
    assert contents(filled(service, {"": b"", **objects})) == list(objects.items())


def test_a_listing_spans_pages(s3):
    bucket = filled(s3, {})
    keys = [f"{number:04} +" for number in range(1005)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: bucket.put(key, key.encode()), keys))
    assert contents(bucket) == [(key, key.encode()) for key in keys]


def test_a_url_may_name_one_object(service):
    bucket = service.open(filled(service, {"one.csv": b"a,b"}).address.url_of("one.csv"))
    info = bucket.single()
    assert (info.key, info.size) == ("", 3)
    assert bucket.read("", 0, 9, etag=info.etag) == b"a,b"


def test_ranges_stop_at_the_end(service):
    bucket = filled(service, {"f": b"abcde", "empty": b""})
    for offset, size in [(0, 0), (1, 2), (3, 99), (5, 1), (99, 1)]:
        assert bucket.read("f", offset, size) == b"abcde"[offset : offset + size]
        assert bucket.read("empty", offset, size) == b""


def test_a_changed_or_vanished_object_is_named(service):
    bucket = filled(service, {"cut": b"12", "edited": b"1", "gone": b"1", "grown": b"", "z": b"1"})
    listed = list(bucket.list())
    for key, data in {"cut": b"", "edited": b"2", "grown": b"3"}.items():
        bucket.put(key, data)
    bucket.delete("gone")
    bucket.delete("gone")
    *damaged, (_, kept) = bucket.read_many(listed)
    assert kept == b"1"
    for info, error in damaged:
        assert isinstance(error, Damaged)
        assert bucket.address.url_of(info.key) in str(error)
    with pytest.raises(Damaged, match="missing"):
        bucket.read("gone", 0, 0)


def test_a_large_file_goes_up_in_parts(service, tmp_path):
    data = random.Random(0).randbytes(9 << 20)
    (tmp_path / "f").write_bytes(data)
    bucket = filled(service, {})
    bucket.put("f", tmp_path / "f")
    assert contents(bucket) == [("f", data)]


def test_a_missing_bucket_is_not_found(service):
    bucket = service.open(service.new_bucket() + "-not/cats")
    for request in (bucket.single, lambda: list(bucket.list()), lambda: bucket.put("a", b"")):
        with pytest.raises(NotFound, match="no bucket"):
            request()
    with pytest.raises(NotFound):
        bucket.read("a", 0, 1)
    with pytest.raises(Damaged):
        bucket.read("a", 0, 1, etag="listed")


def test_no_credentials_open_only_a_public_bucket(service, monkeypatch):
    for name, value in service.variables.items():
        monkeypatch.setenv(name, value)
    public, private = (filled(service, {"a": b"1"}, public=flag) for flag in (True, False))
    assert contents(Bucket(public.address, {})) == [("a", b"1")]
    with pytest.raises(Forbidden, match="no credentials"):
        Bucket(private.address, {}).read("a", 0, 1)
    with pytest.raises(Forbidden, match="no credentials"):
        Bucket(private.address, {}).single()


def test_the_process_s_own_variables_count_for_nothing(service, monkeypatch):
    closed = f"http://127.0.0.1:{services.free_port()}"
    for name in (
        "AWS_ENDPOINT_URL",
        "AWS_ENDPOINT_URL_S3",
        "AWS_ENDPOINT",
        "AZURE_STORAGE_ENDPOINT",
        "AZURITE_BLOB_STORAGE_URL",
    ):
        monkeypatch.setenv(name, closed)
    for name in (
        "AWS_ACCESS_KEY_ID",
        "AWS_SESSION_TOKEN",
        "AWS_SKIP_SIGNATURE",
        "AWS_VIRTUAL_HOSTED_STYLE_REQUEST",
        "AZURE_STORAGE_ACCOUNT_NAME",
        "AZURE_STORAGE_ACCOUNT_KEY",
        "AZURE_STORAGE_USE_EMULATOR",
    ):
        monkeypatch.setenv(name, "true")
    assert contents(filled(service, {"a": b"1"})) == [("a", b"1")]


def test_a_wrong_key_is_refused_without_being_shown(s3):
    bucket = Bucket(filled(s3, {}).address, {**s3.variables, "AWS_SECRET_ACCESS_KEY": "hunter2"})
    for request in (lambda: list(bucket.list()), lambda: bucket.read("a", 0, 1)):
        with pytest.raises(Forbidden, match="AWS_ACCESS_KEY_ID") as error:
            request()
        assert "hunter2" not in str(error.value)


def test_a_bucket_in_another_region_is_found(tmp_path):
    with services.minio(tmp_path, region="eu-west-1") as s3:
        bucket = filled(s3, {"a": b"1"})
        assert contents(bucket) == [("a", b"1")]
        assert Bucket(bucket.address, s3.variables).read("a", 0, 1) == b"1"


def test_gs_reads_a_public_bucket_over_the_xml_api(s3):
    url = filled(s3, {"a b": b"1", "d/": b""}, public=True).address.url.replace("s3:", "gs:")
    bucket = Bucket(locate(url, {"STORAGE_EMULATOR_HOST": s3.host}), {})
    assert contents(bucket) == [("a b", b"1"), ("d/", b"")]


@pytest.mark.parametrize("url", ["s3://b/p", "gs://b/p"])
def test_a_closed_port_is_unavailable(url):
    bucket = Bucket(locate(url, {}, endpoint=f"http://127.0.0.1:{services.free_port()}"), {})
    with pytest.raises(Unavailable, match="connection was refused"):
        list(bucket.list())
