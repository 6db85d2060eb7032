"""Signing in, keys, roles and the audit log."""

import dataclasses
import json
import subprocess

import pytest

import gridrun
from gridrun.client import remote
from gridrun.spec.errors import Unauthorized
from tests.support.grid import Grid, eventually
from tests.support.shared import Person


def test_a_login_is_tried_saved_privately_and_forgotten(shared, tmp_path):
    alice, laptop = shared.person(), Grid(tmp_path / "home", tmp_path / "project")
    url = ("--url", shared.url + "/")
    assert "does not know" in laptop("login", *url, "--key", "wrong", status=1).stderr
    refusal = laptop("login", *url, "--key", alice.key, "--username", "bob", status=1)
    assert "Nothing was saved" in refusal.stderr and not laptop.home.exists()

    with laptop.spawn("login", *url, stdin=subprocess.PIPE, text=True) as login:
        said = "".join(login.communicate(alice.key + "\r\n"))
    assert f"as {alice.name} (member" in said and alice.key not in said
    assert [path for path in laptop.home.rglob("*") if path.stat().st_mode & 0o077] == []
    assert laptop.json("user")["url"] == shared.url
    assert laptop.json("logout") == {"signed_out": True}
    assert not any(
        alice.key in path.read_text() for path in laptop.home.rglob("*") if path.is_file()
    )
    assert not laptop.processes()


def test_variables_win_over_a_login_whose_key_goes_to_no_other_server(
    shared, tmp_path, monkeypatch
):
    alice = shared.person()
    monkeypatch.setenv("GRID_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GRID_URL", "")
    monkeypatch.setenv("GRID_API_KEY", "")
    assert remote.chosen() is None
    gridrun.login(alice.name, alice.key, url=shared.url)
    saved = remote.Login(url=shared.url, key=alice.key)
    assert (remote.chosen(), gridrun.list_runs()) == (saved, [])

    monkeypatch.setenv("GRID_URL", shared.url + "/")
    assert remote.chosen() == saved
    monkeypatch.setenv("GRID_URL", "https://other.example.org")
    with pytest.raises(Unauthorized, match="Set both"):
        remote.chosen()
    monkeypatch.setenv("GRID_API_KEY", "another")
    assert remote.chosen() == remote.Login(url="https://other.example.org", key="another")
    with pytest.warns(UserWarning, match="wins over this login"):
        gridrun.login(api_key=alice.key, url=shared.url)
    monkeypatch.delenv("GRID_URL")
    assert remote.chosen() == dataclasses.replace(saved, key="another")


def test_a_key_is_shown_once_stored_as_a_hash_and_ends_when_revoked(shared):
    alice = shared.person()
    key = alice("keys", "create", "laptop").stdout.strip()
    laptop = Person(shared, alice.name, key)
    listed = laptop("-o", "json", "keys").stdout
    made = json.loads(listed)[-1]
    assert (made["name"], made["state"]) == ("laptop", "active") and made["last_used_at"]
    assert key not in listed + shared.output + str(shared.admin.api("GET", "/api/v1/audit"))
    for file in (shared.data / "server").glob("*.db*"):
        assert key.removeprefix("grid_").encode() not in file.read_bytes()
    assert file

    alice("keys", "revoke", made["id"])
    assert laptop.request("GET", "/api/v1/user").status in (401, 429)
    assert alice.api("GET", "/api/v1/keys")[-1]["state"] == "revoked"


def test_a_key_expires_and_makes_none_that_outlives_it(shared):
    alice = shared.person()
    first = alice.api("POST", "/api/v1/keys", {"expires_in": 3600})
    second = Person(shared, alice.name, first["key"]).api("POST", "/api/v1/keys", {})
    assert second["expires_at"] == first["expires_at"]
    brief = alice.api("POST", "/api/v1/keys", {"expires_in": 0.05})["key"]
    eventually(lambda: shared.request("GET", "/api/v1/user", key=brief).status in (401, 429))
    assert alice.api("GET", "/api/v1/keys")[-1]["state"] == "expired"


def test_an_admin_runs_their_team_and_it_is_all_on_record(shared):
    boss = shared.person(role="admin")
    name = f"{boss.name}.helper"
    helper = Person(
        shared, name, boss("admin", "user", "add", name, "--role=viewer").stdout.strip()
    )
    check = ("PUT", "/internal/v1/default-cluster", "local")
    assert helper.request(*check).status == 403
    boss("admin", "user", "set", name, "--role", "member")
    helper.api(*check)
    boss("admin", "user", "disable", name)
    assert helper.request(*check).status in (401, 429)
    boss.api("PATCH", f"/api/v1/users/{name}", {"disabled": False})
    assert [one["name"] for one in helper.json("team")["members"]] == [boss.name, name]

    entries = boss.json("admin", "audit", "--user", boss.name)
    assert [(one["action"], one["detail"]) for one in reversed(entries)] == [
        ("user.add", {"role": "viewer"}),
        ("key.create", {"owner": name}),
        ("user.change", {"role": "member"}),
        ("user.change", {"disabled": True}),
        ("user.change", {"disabled": False}),
    ]
    assert {one["address"] for one in entries} == {"127.0.0.1"}
    assert {one["team"] for one in boss.api("GET", "/api/v1/audit")} == {boss.team}
    older = f"/api/v1/audit?before={entries[0]['id']}&limit=1"
    assert boss.api("GET", older) == [entries[1]]


def test_an_admin_cannot_become_or_use_an_operator(shared):
    boss = shared.person("main", "admin")
    for method, path, body in (
        ("PATCH", f"users/{boss.name}", {"operator": True}),
        ("PATCH", f"users/{boss.name}", {"max_running": 99}),
        ("POST", "users", {"name": "accomplice", "operator": True}),
        ("POST", "keys", {"user": "admin"}),
        ("PATCH", "users/admin", {"email": "boss@example.org"}),
        ("DELETE", "keys/" + shared.admin.api("GET", "/api/v1/keys")[0]["id"], None),
    ):
        assert boss.request(method, f"/api/v1/{path}", body).status == 403, path
    assert boss.request("POST", "/api/v1/users", {"name": "ADMIN"}).status == 409
