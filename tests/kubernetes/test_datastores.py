"""Datastores in pods."""

import hashlib
import json
import random

import psutil
import pytest

from tests.support.grid import eventually

ANOTHER_USER = {"securityContext": {"runAsUser": 4321, "runAsGroup": 4321}}

READ = """
    import errno, hashlib, json, os, pathlib, sys

    def tried(change):
        try:
            change()
        except OSError as error:
            return errno.errorcode[error.errno]

    mounts = {f[1]: f[2] for f in map(str.split, open("/proc/self/mounts"))}
    seen = {"user": os.getuid(), "in_reach": set()}
    for folder, inner, files in os.walk("/"):
        inner[:] = set(inner) - {"proc", "sys", "lib"}
        if "label" in files:
            seen["in_reach"].add(pathlib.Path(folder, "label").read_text())
    for top in map(pathlib.Path, sys.argv[1:]):
        file = top / "private/label"
        changes = (lambda: file.open("a"), (top / "new").touch, lambda: file.chmod(0o777))
        seen[top.name] = {
            "label": file.read_text(),
            "sum": hashlib.sha256((top / "large").read_bytes()).hexdigest(),
            "changes": [tried(change) for change in changes],
            "is_lazy": mounts[str(top)] in ("overlay", "fuse.gridrun"),
        }
    print("seen", json.dumps(seen, default=sorted))
"""
HOLD = """
    import pathlib, sys, time

    file = pathlib.Path(sys.argv[1], "large").open("rb")
    print("holding", len(file.read(10)), flush=True)
    time.sleep(600)
"""


@pytest.fixture
def pods(kube):
    kube.grid.write("read.py", READ)
    kube.grid.write("hold.py", HOLD)
    return kube


def test_a_node_fetches_a_datastore_once_and_nobody_can_change_it(pods):
    cats, dogs = create(pods, "cats"), create(pods, "dogs")
    place(pods, **ANOTHER_USER)
    log, seen = read(pods, "cats", "dogs")
    assert "Fetched 2 files (1 MiB) of cats:1" in log
    assert seen == {"user": 4321, "in_reach": ["cats", "dogs"], "cats": cats, "dogs": dogs}

    place(pods)
    log, seen = read(pods, "cats")
    assert "Fetched" not in log
    assert seen == {"user": 0, "in_reach": ["cats"], "cats": cats}


def test_without_fuse_or_a_cache_a_lazy_datastore_is_fetched_whole_by_no_root(pods):
    place(pods, "--cache_path", "none", **ANOTHER_USER)
    cats = create(pods, "cats", "--hpd")
    log, seen = read(pods, "cats")
    assert "cats:1 is fetched whole, as it cannot be mounted lazily here" in log
    assert seen["cats"] == cats


def test_datastores_that_never_fit_together_fail_once_with_advice(pods):
    pods.edit("--cache_limit", "1536K")
    create(pods, "cats"), create(pods, "dogs")
    [one] = pods.grid.run("--cpus", "0.1", "read.py", "grid:cats", "grid:dogs")["experiments"]
    assert (one["state"], one["attempts"]) == ("failed", 1)
    assert one["reason"].startswith("the Datastore dogs:1 cannot be attached: it needs 1 MiB")
    assert "--cache_limit" in one["reason"]
    pods.wait_until_empty()


def test_a_pod_holds_its_datastore_until_it_ends_and_one_that_needs_the_room_waits(pods):
    place(pods, "--cache_limit", "1536K")
    create(pods, "cats"), create(pods, "dogs")
    run, pod = hold(pods, "cats")
    for one in (*pod["spec"]["initContainers"], *pod["spec"]["containers"]):
        assert not one["securityContext"]["privileged"]
    second = pods.grid.start("--cpus", "0.1", "ls", "grid:dogs")
    pods.wait_for_reason(second, "waits for room: the Datastore dogs:1")

    pods.grid("stop", "run", run)
    pods.grid("wait", second)
    assert pods.grid.json("status", second)["experiments"][0]["attempts"] == 1


def test_with_fuse_lazy_and_filled_datastores_are_read_only_for_any_user(pods):
    pods.edit("--fuse", "on")
    cats, dogs = create(pods, "cats", "--hpd") | {"is_lazy": True}, create(pods, "dogs")
    expected = {"in_reach": ["cats", "dogs"], "cats": cats, "dogs": dogs}
    log, seen = read(pods, "cats", "dogs")
    assert seen == {"user": 0, **expected}
    assert log.count("Fetched") == 1

    place(pods, **ANOTHER_USER)
    scratch = ("--scratch_size", "1", "--scratch_mount_path", "/datastores/dogs/empty")
    pods.grid.write("read.py", READ + '    open("/datastores/dogs/empty/note", "x")\n')
    assert read(pods, "cats", "dogs", flags=scratch)[1] == {"user": 4321, **expected}
    pods.wait_until_empty()


def test_a_pod_goes_although_its_fuse_sidecar_was_killed(pods):
    pods.edit("--fuse", "on")
    create(pods, "cats", "--hpd")
    run, pod = hold(pods, "cats")
    assert not pod["spec"]["containers"][0]["securityContext"]["privileged"]

    # Its last moments, when the kubelet will not start the sidecar again.
    name = pod["metadata"]["name"]
    sidecar = sidecar_of(name)
    sidecar.suspend()
    pods.kubectl("delete", "pod", name, "--wait=false")
    sidecar.kill()
    pods.grid("stop", "run", run)
    pods.wait_until_empty()


def place(kube, *flags, **spec):
    """Keeps all pods on one node."""
    template = {"spec": {"nodeSelector": {"kubernetes.io/hostname": "node-1"}, **spec}}
    (file := kube.grid.project.with_name("pod.json")).write_text(json.dumps(template))
    kube.edit("--pod_template", str(file), *flags)


def create(kube, name, *flags):
    """Gives what READ should see of it."""
    source, large = kube.grid.project.with_name(name), random.Random(name).randbytes(2**20)
    (source / "private").mkdir(mode=0o700, parents=True)
    (source / "empty").mkdir()
    (source / "private/label").write_text(name)
    (source / "private/label").chmod(0o622)  # so that no mode is what stops a write
    (source / "large").write_bytes(large)
    (source / "large").chmod(0o600)
    kube.grid("datastore", "create", str(source), *flags)
    digest = hashlib.sha256(large).hexdigest()
    return {"label": name, "sum": digest, "changes": ["EROFS"] * 3, "is_lazy": False}


def read(kube, *names, flags=()):
    run = kube.grid.run("--cpus", "0.1", *flags, "read.py", *(f"grid:{name}" for name in names))
    [one] = run["experiments"]
    log = kube.grid.logs(one["name"])
    assert one["state"] == "succeeded", (one["reason"], log)
    return log, json.loads(log.partition("seen ")[2].splitlines()[0])


def hold(kube, name):
    run = kube.grid.start("--cpus", "0.1", "hold.py", f"grid:{name}")
    eventually(lambda: "holding 10" in kube.grid.logs(f"{run}-exp0"), "the script's first read")
    return run, kube.running_pods()[0]


def sidecar_of(pod):
    [found] = [
        process
        for process in psutil.process_iter(["cmdline", "environ"])
        if "gridrun.agent.data_pod" in (process.info["cmdline"] or ())
        and (process.info["environ"] or {}).get("HOSTNAME") == pod.rpartition("-")[0]
    ]
    return found
