import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gridrun.agent import spot
from gridrun.spec.errors import InvalidInput
from tests.support.fake_metadata import AWS_TOKEN, FakeMetadata
from tests.support.grid import eventually

both_clouds = pytest.mark.parametrize("cloud", ["aws", "gcp"])
NOTICE = b'{"action": "stop", "time": "2001-09-09T01:46:40Z"}'


@pytest.fixture
def fake():
    with FakeMetadata() as fake:
        yield fake


class Watcher:
    def __init__(self, pool):
        self.pool, self.over, self.notices = pool, threading.Event(), []

    def start(self, cloud, address):
        assert "127.0.0.1:" in address
        self.call = self.pool.submit(
            spot.watch_for_reclaim, cloud, address, self.over, lambda *n: self.notices.append(n)
        )

    def result(self):
        self.call.result(timeout=60)
        return self.notices


@pytest.fixture
def watcher(monkeypatch):
    monkeypatch.setattr(spot, "_POLL_SECONDS", 0.005)
    with ThreadPoolExecutor() as pool:
        watcher = Watcher(pool)
        yield watcher
        watcher.over.set()


def asked_again(fake):
    seen = len(fake.requests)
    eventually(lambda: len(fake.requests) > seen + 3)


@pytest.mark.parametrize(("cloud", "name", "most"), [("aws", "AWS", 90), ("gcp", "Google", 30)])
def test_a_notice_is_told_once_with_the_time_left(fake, watcher, cloud, name, most):
    watcher.start(cloud, f"http://{fake.address}/")
    asked_again(fake)
    assert not watcher.notices
    fake.reclaim(90)
    ((words, left),) = watcher.result()
    assert words.startswith(name)
    assert 0 < left <= most


@pytest.mark.parametrize(("early", "left"), [(100, 100), (-5, 0), (9000, 120)])
def test_the_time_left_stays_within_what_aws_gives(early, left):
    words = "AWS will reclaim this machine at 01:46:40 UTC"
    assert spot.aws_notice(NOTICE, 10**9 - early) == (words, left)


def test_a_token_is_kept_until_it_expires(fake, watcher):
    watcher.start("aws", fake.address)
    asked_again(fake)
    fake.tokens.clear()
    fake.reclaim()
    assert watcher.result()
    assert fake.requests.count(("PUT", AWS_TOKEN)) == 2


def test_a_service_without_tokens_is_heard(fake, watcher):
    fake.imds_v1 = True
    fake.reclaim()
    watcher.start("aws", fake.address)
    assert watcher.result()


@both_clouds
def test_errors_and_nonsense_are_no_notice(fake, watcher, cloud):
    bodies = [
        *(b"", b"null", b"[1]", b"\xff\xfe\x00", b"<html>TRUE</html>", b"[" * 100_000),
        *(b'{"action": "stop"}', b'{"action": "stop", "time": 5}'),
        b'{"action": "stop", "time": "0001-01-01T00:00:00+10:00"}',
        NOTICE.replace(b"stop", b"dance"),
    ]
    fake.answers = [
        *((200, body) for body in bodies),
        *((status, body) for status in (302, 401, 429, 503) for body in (NOTICE, b"TRUE")),
        *(b"", b"TRUE\r\n"),
    ]
    watcher.start(cloud, fake.address)
    eventually(lambda: not fake.answers or watcher.notices)
    assert not watcher.notices
    asked_again(fake)
    fake.reclaim()
    assert len(watcher.result()) == 1


@both_clouds
def test_a_service_that_hangs_does_not_hold_up_the_end(fake, watcher, cloud, monkeypatch):
    monkeypatch.setattr(spot, "_ANSWER_SECONDS", 600)
    fake.hangs = True
    watcher.start(cloud, fake.address)
    eventually(lambda: fake.requests)
    watcher.over.set()
    assert watcher.result() == []


@both_clouds
def test_a_service_that_hung_is_asked_again(fake, watcher, cloud, monkeypatch):
    monkeypatch.setattr(spot, "_ANSWER_SECONDS", 0.2)
    fake.hangs = True
    fake.reclaim()
    watcher.start(cloud, fake.address)
    eventually(lambda: fake.requests)
    fake.hangs = False
    assert watcher.result()


@both_clouds
def test_no_proxy_is_used(fake, watcher, cloud, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{deaf.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        fake.reclaim()
        watcher.start(cloud, fake.address)
        assert watcher.result()


def test_an_unknown_cloud_is_refused(fake, watcher):
    watcher.start("azure", fake.address)
    with pytest.raises(InvalidInput, match="aws or gcp"):
        watcher.result()
    assert not fake.requests
