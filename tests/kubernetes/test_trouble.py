"""Each way in which a real cluster says no, or takes something away, has a reason of its own."""

import io
import json
import os
import re
import tarfile
from hashlib import sha256
from pathlib import Path

from tests.support.cable import Cable
from tests.support.grid import eventually
from tests.support.kube import HOST, kubectl, on_testbed

SMALL = ("--cpus", "0.1")


def only(run):
    (experiment,) = run["experiments"]
    return experiment


def load_arm_image(folder):
    """Its one program, /bin/true, is for a 64-bit ARM, or on one of those, for x86."""
    machine = b"\x3e\0" if os.uname().machine == "aarch64" else b"\xb7\0"
    header = Path("/bin/true").read_bytes()[:4096]

    def archive(files):
        with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as tar:
            for name, content in files.items():
                entry = tarfile.TarInfo(name)
                entry.size, entry.mode = len(content), 0o755
                tar.addfile(entry, io.BytesIO(content))
        return data.getvalue()

    program = header[:18] + machine + header[20:]
    layer = archive({"bin/true": program, "bin/sh": program})
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{sha256(layer).hexdigest()}"]}
    # It claims the node's own architecture, as an image does that was built without --platform.
    config = {
        "architecture": kubectl(
            "get", "node", "node-1", "-ojsonpath={.status.nodeInfo.architecture}"
        ),
        "os": "linux",
        "rootfs": rootfs,
    }
    manifest = [{"Config": "config", "RepoTags": ["localhost/foreign:1"], "Layers": ["layer"]}]
    files = {
        "layer": layer,
        "config": json.dumps(config).encode(),
        "manifest.json": json.dumps(manifest).encode(),
    }
    (folder / "image.tar").write_bytes(archive(files))
    on_testbed("load-image", folder / "image.tar")
    return "localhost/foreign:1"


def test_an_image_that_cannot_be_pulled_or_run_says_so(kube, tmp_path):
    away = kube.grid.start(*SMALL, "--image", f"{HOST}:5000/torch:9", "true")
    assert "connection refused" in kube.wait_for_reason(
        away, f"cannot pull the image {HOST}:5000/torch:9"
    )
    kube.grid("stop", "run", away)
    assert (
        "cannot pull the image Torch"
        in only(kube.grid.run(*SMALL, "--image", "Torch", "true"))["reason"]
    )
    foreign = load_arm_image(tmp_path)
    assert (
        "another CPU architecture"
        in only(kube.grid.run(*SMALL, "--image", foreign, "true"))["reason"]
    )
    kube.edit("--agent_image", foreign)
    failed = only(kube.grid.run(*SMALL, "true"))
    assert f"the image {foreign} is built for another CPU architecture" in failed["reason"]
    kube.wait_until_empty()


def test_work_over_a_quota_waits_with_that_reason_and_starts_when_there_is_room(kube):
    kube.create("ResourceQuota", "team", spec={"hard": {"requests.cpu": "50m"}})
    eventually(lambda: kube.get("resourcequotas")[0]["status"])
    name = kube.grid.start(*SMALL, "true")
    assert "requests.cpu=100m" in kube.wait_for_reason(name, "is over the quota team")
    kube.kubectl("patch", "quota", "team", "-p", '{"spec": {"hard": {"requests.cpu": "1"}}}')
    kube.grid("wait", name)
    kube.kubectl("patch", "quota", "team", "-p", '{"spec": {"hard": {"limits.cpu": "2"}}}')
    eventually(lambda: "limits.cpu" in kube.get("resourcequotas")[0]["status"]["used"])
    assert "`--limits on`" in only(kube.grid.run(*SMALL, "true"))["reason"]
    kube.edit("--limits", "on")
    assert only(kube.grid.run("true"))["state"] == "succeeded"


def test_a_job_waits_for_its_queue_and_a_missing_claim_ends_it(kube):
    kube.edit("--queue", "gpus")
    kube.server.admin("admin", "allow", "mount", "pvc:absent")
    name = kube.grid.start(*SMALL, "--mount", "pvc:absent:/data", "true")
    kube.wait_for_reason(name, "waits for Kueue to admit it from the queue gpus")
    (job,) = kube.get("jobs")
    kube.kubectl("patch", "job", job["metadata"]["name"], "-p", '{"spec": {"suspend": false}}')
    kube.grid("wait", name, status=1)
    assert (
        only(kube.grid.json("status", name))["reason"] == "its namespace has no volume claim absent"
    )


def test_an_evicted_script_gets_its_grace_and_goes_on_from_what_it_saved(kube):
    kube.grid.write(
        "train.sh",
        """
        [ ! -e saved ] || exec cat saved
        trap 'sleep 1; echo kept >saved; exit 0' TERM
        echo started
        while true; do sleep 0.1; done
        """,
    )
    name = kube.grid.start(*SMALL, "--auto_resume", "sh", "train.sh")
    eventually(lambda: "started" in kube.grid.logs(f"{name}-exp0"))
    (pod,) = kube.running_pods()
    kube.evict(pod)
    kube.grid("wait", name)
    assert kube.grid.logs(f"{name}-exp0", "--attempt", "2").endswith("\nkept\n")
    assert (
        f"was evicted from {pod['spec']['nodeName']}" in kube.grid("status", f"{name}-exp0").stdout
    )
    kube.wait_until_empty()


def test_an_api_server_that_is_away_for_a_while_changes_nothing(kube):
    with Cable(HOST, 6443) as cable:
        config = Path(os.environ["KUBECONFIG"]).read_text().replace(":6443", f":{cable.port}")
        kube.edit("--kubeconfig", kube.grid.write("kubeconfig", config))
        first = kube.grid.start(*SMALL, "sh", "-c", "until test -e /tmp/go; do sleep 0.1; done")
        eventually(lambda: kube.grid.states(first) == ["running"])
        (pod,) = kube.running_pods()
        with cable.cut():
            eventually(lambda: "unreachable" in kube.grid("clusters").stdout)
            second = kube.grid.start(*SMALL, "true")
            kube.wait_for_reason(second, "does not answer")
            assert kube.grid.states(first) == ["running"]
            kube.kubectl("exec", pod["metadata"]["name"], "--", "touch", "/tmp/go")
            kube.grid("wait", first)
        kube.grid("wait", second)
        assert [only(kube.grid.json("status", name))["attempts"] for name in (first, second)] == [
            1,
            1,
        ]
        kube.wait_until_empty()


def test_a_group_that_lacks_a_machine_never_starts_and_names_the_node(kube):
    kube.edit("--gather_timeout", "3s")
    done = kube.grid("-o", "json", "run", "--wait", "--nodes", "3", "echo", "started", status=1)
    assert "It needs 3 whole machines" in done.stderr
    failed = only(json.loads(done.stdout))
    assert re.match(
        r"node \d got no machine within 3s: no machine can take it now", failed["reason"]
    )
    assert "started" not in kube.grid.logs(failed["name"])
    kube.wait_until_empty()


def test_a_whole_machine_is_not_starved_by_a_stream_of_small_pods(kube):
    template = kube.grid.write("pod.yaml", "spec: {nodeSelector: {kubernetes.io/hostname: node-1}}")
    kube.edit("--pod_template", template, "--gather_timeout", "1s")
    # Each outlasts the start of the next, so the machine is never empty by itself.
    stream = kube.grid.start(
        *SMALL, "--max_parallel", "3", "sh", "-c", "sleep $((3 + $0 % 5))", "range(500)"
    )
    eventually(lambda: "running" in kube.grid.states(stream))
    whole = kube.grid.start("--exclusive", "true")
    eventually(lambda: kube.grid.states(whole) == ["succeeded"], seconds=200)
    kube.grid("stop", "run", stream)
    kube.wait_until_empty()


def test_two_groups_that_each_need_the_whole_cluster_take_turns(kube):
    kube.grid.write("where.sh", 'echo "$GRID_NODE_RANK" >rank')
    other = kube.server.person(kube.grid.team)
    other.write("where.sh", "true")
    starting = [
        one.spawn("run", "--wait", "--name", "pair", "--nodes", "2", "sh", "where.sh")
        for one in (kube.grid, other)
    ]
    for process in starting:
        output = process.communicate(timeout=180)
        assert process.returncode == 0, output
    kube.grid("artifacts", "pair")
    files = sorted(kube.grid.project.glob("grid_artifacts/pair/pair-exp0/**/rank"), reverse=True)
    assert [path.read_text() for path in files] == ["0\n", "1\n"]
    kube.wait_until_empty()
