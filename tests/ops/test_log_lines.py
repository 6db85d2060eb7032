import contextlib
import json
import logging
import socket
import sqlite3
import sys

import pytest

from gridrun.client import remote
from gridrun.server.ops.allowance import Allowance
from gridrun.server.ops.log_lines import LineFormat
from gridrun.spec.errors import ServerFault
from gridrun.spec.home import Home
from gridrun.spec.server_settings import ServerSettings
from tests.support.grid import Grid, eventually
from tests.support.shared import SharedServer


def spoil_audit_log(home):
    with contextlib.closing(sqlite3.connect(Home(home).database, isolation_level=None)) as database:
        database.execute("UPDATE audit_log SET detail = 'no JSON'")


def test_the_log_tells_of_requests_and_faults_but_of_no_secret_chatter_or_flood(tmp_path):
    with SharedServer(tmp_path) as server:
        alice, before = server.person(name="alice"), len(server.output)

        def lines():
            return [json.loads(line) for line in server.output[before:].split("\n")[:-1]]

        def line_of(answer):
            this = answer.headers["X-Request-Id"]
            return eventually(lambda: [one for one in lines() if one.get("request_id") == this])[0]

        for path in ("/links/hush/x", "/auth/hush?code=hush", "/hush", "/api/v1/runs?a=hush"):
            assert line_of(alice.request("GET", path, headers={"X-Request-Id": "hush"}))
        assert server.request("GET", "/healthz").status == 200
        for _ in range(100):
            server.request("GET", "/api/v1/runs", key="hush")
            with socket.create_connection(("127.0.0.1", server.settings["port"])) as connection:
                connection.sendall(b"hush\r\n\r\n")
                connection.recv(100)
        line = line_of(alice.request("GET", "/api/v1/runs/a%0Ab"))
        assert line.pop("seconds") >= 0 and line.pop("time") and line.pop("request_id")
        assert line == {
            "level": "info",
            "logger": "gridrun.requests",
            "message": "request",
            "method": "GET",
            "route": "/api/v1/runs/{name}",
            "status": 404,
            "user": "alice",
            "address": "127.0.0.1",
        }
        assert len(lines()) < 70 and any(one["logger"] == "uvicorn.error" for one in lines())
        assert not any(word in server.output for word in ("hush", alice.key, "/healthz"))

        spoil_audit_log(server.data)
        answer = server.admin.request("GET", "/api/v1/audit")
        assert (answer.status, answer.json()["error"]) == (500, "ServerFault")
        assert answer.headers["X-Request-Id"] in answer.json()["message"]
        assert b"JSONDecodeError" not in answer.body
        assert "JSONDecodeError" in line_of(answer)["traceback"]

        # A client waits out an outage, but not a fault.
        http = remote.connect(remote.Login(url=server.url, key=server.admin.key))
        with contextlib.closing(http), pytest.raises(ServerFault):
            http.json("GET", "/api/v1/user")
            http.json("GET", "/api/v1/audit")
        line_of(alice.request("GET", "/api/v1/user"))
        assert sum("traceback" in one for one in lines()) <= 4


def test_a_personal_server_answers_a_fault_in_words_that_lead_to_its_log(tmp_path):
    with contextlib.closing(Grid(tmp_path / "home", tmp_path / "project")) as grid:
        grid("secrets", "set", "ANY", "--value", "thing")
        spoil_audit_log(grid.home)
        log = Home(grid.home).server_log
        said = grid("admin", "audit", status=1).stderr
        assert said == f"Error: The server met a fault of its own. {log} has the traceback.\n"
        eventually(lambda: "JSONDecodeError" in log.read_text(), "the traceback")


@pytest.mark.parametrize("form", ["json", "text"])
def test_text_in_a_message_or_an_exception_forges_no_line_and_shows_no_secret(form):
    settings = ServerSettings(
        log_format=form, database="postgresql://u:hush%40hush@db/x", metrics_key="hush" * 8
    )
    secrets = ["hush@hush", "hush" * 8, "/links/hush", "/auth/hush", "/x?code=hush", "//u:hush@h"]
    text = "a\nforged\rforged\u2028forged\x1b[2J\ud800 grid_" + "0" * 48 + " " + " ".join(secrets)
    try:
        raise ValueError(text.replace("//u", "s3://u"))
    except ValueError as error:
        record = logging.LogRecord("any", logging.ERROR, "", 0, "%s", (error,), sys.exc_info())
    record.fields = {"address": "x\nforged status=200"}
    written = LineFormat(settings).format(record)
    first, *rest = written.splitlines()
    assert written.isascii() and "\x1b" not in written and "ValueError" in written
    assert "hush" not in written and "0" * 48 not in written
    assert (json.loads(first) and not rest) if form == "json" else {one[0] for one in rest} == {" "}


def test_what_a_flood_leaves_out_is_counted_and_then_lines_are_allowed_again(caplog):
    allowance = Allowance("knocks", each=2, total=3, seconds=1)
    assert [allowance.allows(one) for one in "aaabc"] == [True, True, False, True, False]
    assert eventually(lambda: caplog.records)[0].fields == {"left_out": 2}
    assert allowance.allows("a")
