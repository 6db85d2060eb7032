"""Bucket against servers that misbehave."""

import itertools

import pytest

from gridrun.snapshots.buckets import Bucket, ObjectInfo, locate
from gridrun.spec.errors import ConfigError, Forbidden, Refused, Unavailable
from tests.support.fake_bucket import content, fake_bucket, listing


def bucket_at(endpoint, url="s3://b/p", **variables):
    return Bucket(locate(url, {}, endpoint=endpoint), variables)


def test_keys_that_no_file_can_have_are_handed_over_or_named():
    with fake_bucket(lambda _: listing("p/../x", "p/a//b", "p/full/", "p/ok")) as (endpoint, _):
        skipped = {}
        assert [info.key for info in bucket_at(endpoint).list(skipped.__setitem__)] == ["ok"]
        assert list(skipped) == ["../x", "a//b", "full/"]
        with pytest.raises(Refused, match=r"s3://b/p/\.\./x"):
            list(bucket_at(endpoint).list())


@pytest.mark.parametrize(
    ("answer", "error", "words"),
    [
        (listing("p/b", "p/a"), Refused, "out of order"),
        ((200, {}, b"<html></html>"), Refused, "not an S3 listing"),
        ((301, {}, b""), ConfigError, "AWS_REGION"),
        ((503, {}, b"<Code>SlowDown</Code>"), Unavailable, "503 SlowDown"),
    ],
)
def test_a_bad_answer_is_explained(answer, error, words, monkeypatch):
    monkeypatch.setattr("gridrun.snapshots.buckets.bucket.PATIENCE_SECONDS", 0.2)
    with fake_bucket(lambda _: answer) as (endpoint, _), pytest.raises(error, match=words):
        list(bucket_at(endpoint).list())


def test_a_busy_server_and_a_cut_answer_are_tried_again():
    status, headers, body = content(b"abcd")
    answers = iter([(503, {}, b""), (status, {**headers, "Content-Length": 4}, b"")])
    with fake_bucket(lambda _: next(answers, (status, headers, body))) as (endpoint, _):
        assert bucket_at(endpoint).read("a", 0, 4, etag="v1") == b"abcd"


def test_a_token_is_sent_but_never_shown():
    with fake_bucket(lambda request: (403, {}, request.path.encode())) as (endpoint, requests):
        bucket = bucket_at(f"{endpoint}/acct", "az://b/p", AZURE_STORAGE_SAS_TOKEN="?sig=hunter2")
        with pytest.raises(Forbidden, match="AZURE_STORAGE_SAS_TOKEN") as error:
            bucket.read("a", 0, 1)
    assert "sig=hunter2" in requests[0].path
    assert "hunter2" not in str(error.value)


def test_google_s_token_comes_from_the_variables(monkeypatch):
    monkeypatch.setenv("GOOGLE_BEARER_TOKEN", "theirs")
    with fake_bucket(lambda _: content(b"x")) as (endpoint, requests):
        bucket_at(endpoint, "gs://b/p", GOOGLE_OAUTH_ACCESS_TOKEN="mine").read("a", 0, 1)
    assert requests[0].headers["Authorization"] == "Bearer mine"


@pytest.mark.parametrize("url", ["s3://b/p", "gs://b/p", "az://b/p"])
def test_no_credentials_mean_one_unsigned_request(url):
    with fake_bucket(lambda _: content(b"x")) as (endpoint, requests):
        assert bucket_at(f"{endpoint}/acct", url).read("a", 0, 1) == b"x"
    assert [request.headers["Authorization"] for request in requests] == [None]


def test_reading_ahead_is_bounded_by_bytes():
    numbers = itertools.count()
    endless = (ObjectInfo(str(number), 16 << 20, 0, "v1") for number in numbers)
    with fake_bucket(lambda _: (404, {}, b"")) as (endpoint, _):
        results = bucket_at(endpoint).read_many(endless)
        assert next(results)[0].key == "0"
        results.close()
    assert next(numbers) == 5
