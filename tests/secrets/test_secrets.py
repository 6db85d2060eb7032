import json
import subprocess
import sys

import pytest

from tests.support.grid import eventually
from tests.support.shared import SharedServer
from tests.support.terminal import Terminal

AWS = {"access_key_id": "dummy-key-id", "secret_access_key": "dummy-aws-secret"}
GOOGLE = {"type": "service_account", "private_key": "BEGIN\ndummy-private-line\nEND\n"}


def piped(person, text, *args):
    with person.spawn(*args, stdin=subprocess.PIPE, text=True) as process:
        _, said = process.communicate(text)
    assert process.returncode == 0, said
    return said


def test_secrets_stay_with_their_holder_and_are_never_shown(tmp_path, database_url):
    with SharedServer(tmp_path, database=database_url) as server:
        admin = server.person(role="admin")
        member, stranger = server.person(admin.team), server.person(role="admin")
        piped(admin, "dummy-of-team\n", "secrets", "create", "TOKEN", "--team")
        admin.api("PUT", "/api/v1/secrets/PRIVATE", {"value": "dummy-of-admin"})
        member.api("PUT", "/api/v1/credentials/cloud", {"kind": "aws", "values": AWS})
        assert "not masked" in member("secrets", "set", "TOKEN", "--value", "short").stderr
        listed = member.json("secrets")
        assert [(one["name"], one["team"]) for one in listed] == [("TOKEN", False), ("TOKEN", True)]
        assert stranger.api("GET", "/api/v1/secrets") == []

        teams = "/api/v1/secrets/TOKEN?team=true"
        assert member.request("PUT", teams, {"value": "mine"}).status == 403
        assert member.request("DELETE", teams).status == 403
        assert stranger.request("DELETE", teams).status == 404
        server.admin.api("PATCH", "/api/v1/policy", {"local": True})
        for person, name in ((member, "PRIVATE"), (stranger, "TOKEN")):
            person.write("train.py")
            assert name in person("run", "--secret", name, "train.py", status=1).stderr
        member("secrets", "delete", "TOKEN")
        assert [one["team"] for one in member.api("GET", "/api/v1/secrets")] == [True]

        log = admin.api("GET", "/api/v1/audit?action=secret")
        assert [one["action"] for one in log] == ["secret.delete", *["secret.set"] * 3]
        shown = [log, listed, member("credentials").stdout, server.output]
        assert "dummy-" not in json.dumps(shown)
        assert not [
            f for f in server.data.rglob("*") if f.is_file() and b"dummy-" in f.read_bytes()
        ]


def test_a_value_typed_on_a_terminal_is_not_echoed(shared):
    with Terminal(shared.person(), "secrets", "set", "TOKEN") as terminal:
        terminal.expect("Value of TOKEN")
        terminal.type("dummy-typed\n")
        assert terminal.exit_status() == 0
        assert "dummy-typed" not in terminal.shown


def git(url, **more):
    return {"kind": "git", "values": {"url": url, "username": "u", "token": "dummy-token", **more}}


def test_bad_input_is_refused_without_being_quoted(shared):
    member = shared.person()
    for path, body in [
        ("secrets/A=dummy-value", {"value": "v"}),
        ("secrets/A", {"value": ""}),
        ("secrets/A", {"value": "dummy-\0"}),
        ("secrets/A", {"value": "dummy-\ud800"}),
        ("secrets/A", {"value": "dummy-" * 11_000}),
        ("credentials/c", git("http://example.invalid")),
        ("credentials/c", git("https://u:dummy-token@example.invalid")),
        ("credentials/c", git("https://example.invalid/a/../b")),
        ("credentials/c", git("https://example.invalid", token="dummy-\nhost=other")),
        ("credentials/c", {"kind": "aws", "values": {"access_key_id": "dummy-id"}}),
        ("credentials/c", {"kind": "aws", "values": AWS | {"kind": "git"}}),
        ("credentials/c", {"kind": "gcp", "values": {"key": '["dummy-key"]'}}),
    ]:
        answer = member.request("PUT", f"/api/v1/{path}", body)
        assert (answer.status, b"dummy-" in answer.body) == (422, False), (path, answer.body)


def test_the_number_of_secrets_is_bounded(shared):
    member = shared.person()
    put = [member.request("PUT", f"/api/v1/secrets/S{n}", {"value": "v"}) for n in range(201)]
    assert [answer.status for answer in put[-2:]] == [200, 400]
    member.api("PUT", "/api/v1/secrets/S0", {"value": "replaced"})


def test_an_attempt_gets_what_it_asks_for_and_its_log_shows_none_of_it(shared):
    admin = shared.person(role="admin")
    member = shared.person(admin.team)
    for name in ("OURS", "BOTH"):
        admin.api("PUT", f"/api/v1/secrets/{name}?team=true", {"value": "dummy-of-team"})
    member.api("PUT", "/api/v1/secrets/UNASKED", {"value": "dummy-unasked"})
    piped(member, "dummy-of-member\n", "secrets", "set", "BOTH")
    (key := member.project.parent / "key.json").write_text(json.dumps(GOOGLE))
    member("credentials", "add", "google", "--kind", "gcp", "--from_file", key)
    connection = "AccountName=a;AccountKey=dummy-azure-key"
    piped(member, connection, "credentials", "add", "azure", "--kind", "azure")
    member.write(
        "show.py",
        """
        import json, os
        env = os.environ
        assert (env["OURS"][6:], env["BOTH"][6:]) == ("of-team", "of-member")
        assert not {"UNASKED", "GOOGLE_OAUTH_ACCESS_TOKEN"} & set(env)
        text = open(env["GOOGLE_APPLICATION_CREDENTIALS"]).read()
        print(env["OURS"], env["BOTH"], text, json.loads(text)["private_key"])
        raise SystemExit(env["AZURE_STORAGE_CONNECTION_STRING"].split("=")[-1])
        """,
    )
    asked = ["--secret=OURS", "--secret=BOTH", "--credential=google", "--credential=azure"]
    run = member.run(*asked, "--setup", 'echo "built $BOTH"', "show.py")
    assert (run["secrets"], run["credentials"]) == (["OURS", "BOTH"], ["google", "azure"])
    log = member.logs(run["experiments"][0]["name"], "--show-build-logs")
    assert "built ********" in log
    assert "******** ******** {" in log
    assert "dummy-" not in log + json.dumps(run)


def test_a_run_that_cannot_get_its_secrets_is_refused_before_its_upload(shared):
    member = shared.person()
    member.write("train.py")
    for name in ("one", "two"):
        member.api("PUT", f"/api/v1/credentials/{name}", {"kind": "aws", "values": AWS})
    for flags, why in [
        (["--secret=ABSENT"], "`grid secrets set ABSENT`"),
        (["--credential=one", "--credential=two"], "--credential two set AWS_ACCESS_KEY_ID"),
        (["--credential=one", "--env=AWS_ACCESS_KEY_ID=x"], "Both --env and --credential one"),
    ]:
        said = member("run", *flags, "train.py", status=1).stderr
        assert why in said
        assert "Each Experiment gets" not in said


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_change_takes_effect_at_the_next_attempt(shared, tmp_path, is_deleted):
    member = shared.person()
    member.api("PUT", "/api/v1/secrets/TOKEN", {"value": "dummy-1"})
    member.write(
        "train.py",
        f"""
        import os, pathlib, time
        folder, token = pathlib.Path({str(tmp_path)!r}), os.environ["TOKEN"]
        (folder / token).touch()
        while not (folder / "go").exists():
            time.sleep(0.02)
        print("dummy-1", token, token[-1])
        """,
    )
    start = (
        "from gridrun import Run; Run('r', 'train.py --n [1,2]', max_parallel=1, secrets='TOKEN')"
    )
    subprocess.run([sys.executable, "-c", f"{start}.start()"], cwd=member.project, env=member.env)
    eventually((tmp_path / "dummy-1").exists, "the first Experiment")
    member.api("DELETE" if is_deleted else "PUT", "/api/v1/secrets/TOKEN", {"value": "dummy-2"})
    (tmp_path / "go").touch()
    eventually(lambda: member.api("GET", "/api/v1/runs/r")["finished_at"], "the end")
    if is_deleted:
        assert "no secret named TOKEN" in member.api("GET", "/api/v1/experiments/r-exp1")["reason"]
    else:
        assert "******** ******** 2" in member.logs("r-exp1")
