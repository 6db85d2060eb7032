import subprocess
import sys

import pytest

from gridrun.snapshots.buckets import BucketAddress, is_bucket_url, locate
from gridrun.spec.errors import InvalidInput


def test_only_three_schemes_are_buckets():
    assert all(map(is_bucket_url, ["s3://a", "GS://a/b", "az://a"]))
    assert not any(map(is_bucket_url, ["s3", "./s3://a", "https://a", ""]))


def test_a_url_is_normalised_and_otherwise_literal():
    assert locate("S3://b/a%20#?/", {}) == BucketAddress(url="s3://b/a%20#?")
    assert locate("gs://b/", {}).url == "gs://b"


def test_a_given_endpoint_outranks_the_variables():
    variables = {"AWS_ENDPOINT_URL": "http://a/", "AWS_DEFAULT_REGION": "eu-west-1"}
    expected = BucketAddress(url="s3://b", endpoint="http://a", region="eu-west-1")
    assert locate("s3://b", variables) == expected
    assert locate("s3://b", variables, endpoint="https://c:9").endpoint == "https://c:9"


def test_a_connection_string_leaves_no_secret_in_the_address():
    text = "AccountName=me;AccountKey=c2VjcmV0==;EndpointSuffix=example.net"
    assert locate("az://c", {"AZURE_STORAGE_CONNECTION_STRING": text}) == BucketAddress(
        url="az://c", endpoint="https://me.blob.example.net", account="me"
    )


@pytest.mark.parametrize(
    ("url", "endpoint"),
    [
        ("s3://", None),
        ("s3://me:hunter2@b/x", None),
        ("s3://b/a//c", None),
        ("s3://b/../c", None),
        ("s3://b/\udcff", None),
        ("az://c", None),
        ("s3://b", "localhost:9000"),
        ("s3://b", "http://h:99999"),
        ("s3://b", "http://me:hunter2@h"),
        ("az://c", "https://me.example.net?sig=hunter2"),
    ],
)
def test_a_bad_address_is_refused_without_its_secrets(url, endpoint):
    with pytest.raises(InvalidInput) as error:
        locate(url, {}, endpoint=endpoint)
    assert "hunter2" not in str(error.value)


def test_obstore_waits_for_the_first_request():
    code = (
        "import sys; from gridrun.snapshots.buckets import *; Bucket(locate('s3://b', {}), {});"
        "print('obstore' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
