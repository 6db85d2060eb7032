"""Teammates reach each other's work as OWNER:NAME, and equal names never mix."""

import json
import os
from datetime import datetime, timedelta

import pytest

import gridrun
from tests.support.gate import Gate


@pytest.fixture(scope="module")
def pair(shared):
    """Each has a Datastore `cats`, and a finished Run `fit`, that hold their name."""
    alice = shared.person()
    bob = shared.person(alice.team)
    for person in (alice, bob):
        person.write("../cats/whose", person.name)
        person("datastore", "create", "../cats")
        person.write("train.sh", f"echo {person.name} | tee whose")
        person("run", "--wait", "--name", "fit", "train.sh")
    return alice, bob


@pytest.fixture
def as_bob(pair, monkeypatch):
    for name in ("GRID_URL", "GRID_API_KEY", "GRID_HOME"):
        monkeypatch.setenv(name, pair[1].env[name])


def test_lists_hold_ones_own_or_with_global_the_teams(pair):
    alice, bob = pair
    for command in ("status", "history", "datastore"):
        assert {one["owner"] for one in bob.json(command)} == {bob.name}
        assert {one["owner"] for one in bob.json(command, "--global")} == {alice.name, bob.name}
    shown = bob("history", "--global")
    assert alice.name in shown.stdout and "OWNER:RUN" in shown.stderr


def test_a_teammates_run_can_be_read_and_hints_lead_back_to_it(pair):
    alice, bob = pair
    theirs = f"{alice.name}:fit"
    assert bob.json("status", theirs)["owner"] == alice.name
    assert bob.json("status", f"{theirs}-exp0")["state"] == "succeeded"
    assert bob.logs(f"{theirs}-exp0") == f"{alice.name}\n"
    assert f"`grid logs {theirs}-exp0` or `grid artifacts {theirs}`" in bob("wait", theirs).stderr
    bob("artifacts", theirs, "--download_dir", "../theirs")
    (file,) = (bob.project.parent / "theirs").rglob("whose")
    assert file.read_text() == f"{alice.name}\n"


def test_a_teammate_stops_but_only_the_owner_or_an_admin_deletes(pair, shared):
    alice, bob = pair
    gate = Gate(alice)
    theirs = f"{alice.name}:{gate.start(size=2)}"
    assert bob.json("stop", "experiment", f"{theirs}-exp1")[0]["state"] == "cancelled"
    assert bob.json("stop", "run", theirs) == [{"name": theirs, "state": "cancelled"}]
    for command in (("delete", "run", "-y"), ("retry",)):
        assert "owner or an admin" in bob(*command, theirs, status=1).stderr
    admin = shared.person(alice.team, "admin")
    admin("delete", "run", "-y", theirs)
    deeds = [(one["user"], one["action"]) for one in admin.api("GET", "/api/v1/audit?action=run")]
    assert deeds[:3] == [
        (admin.name, "run.delete"),
        (bob.name, "run.stop"),
        (alice.name, "run.submit"),
    ]


def test_a_teammates_datastore_can_be_read_but_not_deleted(pair):
    alice, bob = pair
    theirs = f"{alice.name}:cats"
    assert [one["path"] for one in bob.json("datastore", "ls", theirs)] == ["whose"]
    assert bob.json("datastore", "diff", f"{theirs}:1", "cats:1")["changed"] == ["whose"]
    bob("datastore", "download", theirs, "../copy")
    assert (bob.project.parent / "copy/whose").read_text() == alice.name
    assert "owner or" in bob("datastore", "delete", "-y", f"{theirs}:1", status=1).stderr
    assert alice.name in bob("datastore", "delete", "-y", "--incomplete", theirs, status=1).stderr


def test_two_owners_datastores_of_one_name_are_attached_apart(pair):
    alice, bob = pair
    theirs = f"{alice.name}:cats"
    bob.write("read.sh", 'echo "$(cat "$1") $(cat "$2")"')
    run = bob.run("--datastore", theirs, "read.sh", f"grid:{theirs}/whose", "grid:cats/whose")
    assert bob.logs(run["name"]).splitlines()[-1] == f"{alice.name} {bob.name}"
    folders = [os.path.basename(one["path"]) for one in run["datastores"]]
    assert folders == [f"cats@{alice.name}", f"cats@{bob.name}"]


def test_the_sdk_opens_a_teammates_work(pair, as_bob, tmp_path):
    alice, _ = pair
    run = gridrun.Run(f"{alice.name}:fit")
    assert (run.exists, run.wait()) == (True, "succeeded")
    assert gridrun.Experiment(f"{run.name}-exp0").logs() == f"{alice.name}\n"
    datastore = gridrun.Datastore(f"{alice.name}:cats")
    assert (datastore.download(tmp_path) / "whose").read_text() == alice.name
    for delete in (run.delete, datastore.delete):
        with pytest.raises(gridrun.GridError, match="owner or an admin"):
            delete()
    assert gridrun.Run("fit").exists and gridrun.Datastore("cats").exists


def test_the_shell_completes_a_teammates_names(pair):
    alice, bob = pair

    def offered(*words):
        line = {"COMP_WORDS": " ".join(["grid", *words]), "COMP_CWORD": str(len(words))}
        answer = bob(env={"_GRID_COMPLETE": "bash_complete", **line}).stdout
        return [one.partition(",")[2] for one in answer.split()]

    assert offered("logs", "fi") == ["fit", "fit-exp0"]
    assert offered("logs", f"{alice.name}:fi") == [f"{alice.name}:fit", f"{alice.name}:fit-exp0"]
    assert offered("datastore", "ls", f"{alice.name}:") == [f"{alice.name}:cats"]


def test_the_doctor_looks_at_the_server_in_use_and_starts_no_other(pair, shared):
    _, bob = pair
    checks = {one["name"]: one for one in json.loads(bob("-o", "json", "doctor").stdout)["checks"]}
    assert checks["server"]["detail"].startswith(f"{shared.url}, as {bob.name}; local has")
    assert "mounts" not in checks and not bob.processes()


def test_equal_names_of_two_owners_stay_apart_in_downloads_and_in_the_sdk(pair, as_bob):
    alice, bob = pair
    theirs, root = f"{alice.name}:fit", bob.project.parent / "both"
    bob("artifacts", "fit", theirs, "--download_dir", root)
    assert {str(file.relative_to(root)): file.read_text() for file in root.rglob("whose")} == {
        "fit/fit-exp0/whose": f"{bob.name}\n",
        f"fit@{alice.name}/fit-exp0/whose": f"{alice.name}\n",
    }
    assert list(gridrun.download_artifacts(["fit", theirs], root)) == ["fit-exp0", f"{theirs}-exp0"]
    (experiment,) = gridrun.Run(theirs).experiments
    assert experiment.logs() == f"{alice.name}\n"
    with pytest.raises(gridrun.GridError, match="owner or an admin"):
        experiment.delete()


def test_a_bare_name_that_only_a_teammate_has_is_answered_with_the_whole_one(pair, shared):
    alice, bob = pair
    viewer, stranger = shared.person(alice.team, "viewer"), shared.person()
    for name, command in (("fit", ["status"]), ("cats", ["datastore", "ls"])):
        said = viewer(*command, name, status=1).stderr
        assert f"{alice.name}:{name}." in said or f"{bob.name}:{name}." in said
        assert "There is no" in stranger(*command, name, status=1).stderr


def test_the_personal_servers_state_is_not_passed_off_as_the_shared_ones(pair):
    assert "That is your personal server" in pair[0]("server", "status").stderr


def test_keys_and_secrets_are_listed_in_local_time_as_runs_are(pair):
    alice, _ = pair
    stored = alice.api("PUT", "/api/v1/secrets/ANY", {"value": "thing"})["updated_at"]
    made = alice.api("GET", "/api/v1/keys")[0]["created_at"]
    for command, at in (("secrets", stored), ("keys", made)):
        local = datetime.fromisoformat(at) + timedelta(hours=9)
        assert f"{local:%Y-%m-%d %H:%M}" in alice(command, env={"TZ": "JST-9"}).stdout
