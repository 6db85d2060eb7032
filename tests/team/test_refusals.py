"""What is too large, too often wrong, or of another version gets a plain refusal at once."""

import contextlib
import http.client
import socket

import pytest

from gridrun.client import remote
from gridrun.spec.errors import Incompatible, TooLarge
from gridrun.spec.version import CLIENT_PROTOCOL, OLDEST_CLIENT_PROTOCOL, VERSION
from tests.support.grid import eventually


@contextlib.contextmanager
def begun(server, key, line, *headers, source="127.0.0.3"):
    """A request of which only the head is sent, from an address that no other test uses."""
    place = (server.settings["host"], server.settings["port"])
    with socket.create_connection(place, 20, (source, 0)) as connection:
        lines = (f"{line} HTTP/1.1", "Host: grid", f"Authorization: Bearer {key}", *headers, "", "")
        connection.sendall("\r\n".join(lines).encode())
        yield connection


def answer_on(connection):
    answer = http.client.HTTPResponse(connection)
    answer.begin()
    return answer


def is_cut_off(connection, block, times):
    """Whether the server stops listening before that much was sent."""
    try:
        for _ in range(times):
            connection.sendall(block)
    except ConnectionError:
        return True
    return False


@pytest.mark.parametrize(
    "line",
    [
        "POST /api/v1/keys",
        "POST /internal/v1/runs",
        f"PUT /internal/v1/snapshots/{'0' * 24}/packs/1",
        f"PUT /internal/v1/snapshots/{'0' * 24}/manifest",
    ],
)
def test_a_body_that_is_declared_too_large_is_refused_before_it_is_sent(shared, line):
    for key, status in ((shared.admin.key, 413), ("wrong", 401)):
        with begun(shared, key, line, f"Content-Length: {2**40}") as connection:
            answer = answer_on(connection)
            assert (answer.status, answer.will_close) == (status, True)


def test_chunks_and_trailers_are_not_read_past_their_limits(shared):
    start = (shared, shared.admin.key, "POST /api/v1/keys", "Transfer-Encoding: chunked")
    chunk = b"10000\r\n" + b" " * 0x10000 + b"\r\n"
    with begun(*start) as connection:
        assert is_cut_off(connection, chunk, 1000)
        assert answer_on(connection).status == 413
    with begun(*start) as connection:
        connection.sendall(b"2\r\n{}\r\n0\r\nTrailer: ")
        assert is_cut_off(connection, b"x" * 0x10000, 1000)


def test_a_head_that_is_too_large_is_refused(shared):
    for size, status in ((60_000, 200), (70_000, 400)):
        with begun(
            shared, shared.admin.key, "GET /api/v1/user", "Pad: " + "x" * size
        ) as connection:
            assert answer_on(connection).status == status


def test_a_client_that_is_cut_off_tells_the_refusal_and_does_not_try_again(shared):
    http = remote.connect(remote.Login(url=shared.url, key=shared.admin.key))
    with contextlib.closing(http):
        for _ in range(10):
            with pytest.raises(TooLarge):
                http.call("POST", "/api/v1/keys", b" " * 30_000_000, retry=False)


def test_a_flood_of_wrong_keys_is_throttled_and_locks_nobody_out(shared):
    def answer(key, source="127.0.0.4"):
        with begun(shared, key, "GET /api/v1/user", source=source) as connection:
            return answer_on(connection)

    eventually(lambda: [answer("wrong").status for _ in range(40)][-1] == 429)
    assert answer(shared.admin.key).status == 200
    assert answer("wrong", "127.0.0.5").status == 401


def test_a_client_of_another_protocol_is_told_which_side_to_upgrade(shared):
    def answer(protocol):
        headers = {"Grid-Protocol": str(protocol)}
        return shared.admin.request("GET", "/internal/v1/links", headers=headers)

    assert answer(CLIENT_PROTOCOL).headers["Grid-Version"] == VERSION
    assert "Have the server upgraded" in answer(CLIENT_PROTOCOL + 1).json()["message"]
    assert "client is too old" in answer(OLDEST_CLIENT_PROTOCOL - 1).json()["message"]


def test_a_newer_client_works_until_it_asks_for_what_the_server_lacks(shared, monkeypatch):
    assert shared.admin.request("GET", "/api/v1/novelties").status == 404
    monkeypatch.setattr("gridrun.client.http.VERSION", "999.0")
    http = remote.connect(remote.Login(url=shared.url, key=shared.admin.key))
    with contextlib.closing(http):
        assert http.json("GET", "/api/v1/server") == {"version": VERSION, "shared": True}
        with pytest.raises(Incompatible, match="Have the server upgraded"):
            http.json("GET", "/api/v1/novelties")
        with pytest.raises(Incompatible, match=r"'tpus'.*upgrade the server"):
            http.json("POST", "/api/v1/keys", {"tpus": 1})
