"""Ordinary Runs on a real cluster, and the commands around it."""

import base64
import json
import signal

from tests.support.grid import eventually
from tests.support.kube import HOST, Kube, Namespace, kubectl
from tests.support.shared import SharedServer

SMALL = ("--cpus", "0.1")


def states(run):
    return [(one["state"], one["reason"]) for one in run["experiments"]]


def test_a_cluster_is_listed_checked_and_deleted(kube):
    admin = kube.server.admin
    (listed,) = [one for one in kube.grid.json("clusters") if one["name"] == kube.name]
    assert (listed["state"], listed["default"], listed["settings"]) == ("ready", True, None)
    assert "2 machines" in listed["capacity"]
    assert sum(one["machines"] for one in kube.grid.json("instance-types")) == 2
    kube.edit("--team", "")
    checks = admin.json("clusters", "check", kube.name)
    assert [one["status"] for one in checks["checks"]] == ["ok"] * 4, checks
    assert "Made the Job" in admin("clusters", "logs", kube.name).stdout
    kube.grid.start(*SMALL, "sleep", "600")
    kube.running_pods()
    assert "1 unfinished Run" in admin("delete", "cluster", kube.name, "-y", status=1).stderr
    admin("delete", "cluster", kube.name, "--force", "--wait", "-y")
    kube.wait_until_empty()


def test_settings_that_kubernetes_would_refuse_are_refused_at_once(kube):
    assert '"nowhere" not found' in kube.edit("--namespace", "nowhere", status=1).stderr
    assert "is empty" in kube.edit("--pod_template", kube.grid.write("none", ""), status=2).stderr
    template = kube.grid.write("pod.yaml", "spec: {priorityClasName: high}")
    assert "priorityClasName" in kube.edit("--pod_template", template, status=1).stderr


def test_success_failure_and_stop_leave_nothing_and_no_secret_is_in_a_job(kube):
    kube.grid.write(
        "train.sh",
        """
        echo "$TOKEN" >token
        [ "$1" != wait ] || sleep 600
        [ "$1" = pass ]
        """,
    )
    options = (*SMALL, "--env", "TOKEN", "sh", "train.sh", "[pass, fail, wait]")
    name = kube.grid.start(*options, env={"TOKEN": "a-secret-value"})
    eventually(lambda: kube.grid.states(name) == ["succeeded", "failed", "running"])
    (pod,) = kube.running_pods()
    (secret,) = [
        s for s in kube.get("secrets") if pod["metadata"]["name"].startswith(s["metadata"]["name"])
    ]
    launch = json.loads(base64.b64decode(secret["data"]["0"]))
    objects = json.dumps(kube.get("jobs,pods"))
    assert "a-secret-value" not in objects + str(launch) and launch["token"] not in objects
    kube.grid("stop", "run", name)
    kube.wait_until_empty()
    kube.grid("artifacts", name)
    tokens = [path.read_text() for path in kube.grid.project.glob("grid_artifacts/*/*/token")]
    assert tokens == ["a-secret-value\n"] * 3


def test_a_pod_is_confined_and_gets_what_the_run_and_the_operator_ask_for(kube, tmp_path):
    (tmp_path / "allowed/inner").mkdir(parents=True)
    (tmp_path / "allowed/inner/file").write_text("from the host")
    (tmp_path / "allowed/way-out").symlink_to("/etc")
    kube.create("ServiceAccount", "trainer")
    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    kube.create("PersistentVolumeClaim", "shared", spec=size)
    template = kube.grid.write(
        "pod.yaml", "spec: {containers: [{name: main, env: [{name: SITE, value: lab}]}]}"
    )
    kube.edit("--pod_template", template, "--service_account", "trainer")
    for allowed in (f"{tmp_path}/allowed:ro", "pvc:shared"):
        kube.server.admin("admin", "allow", "mount", allowed)
    kube.grid.write(
        "look.py",
        """
        import json, os, shutil
        status = dict(line.split(":\\t") for line in open("/proc/self/status") if ":\\t" in line)
        open("/claim/written", "w").close()
        open("/scratch/big", "w").close()
        print(json.dumps({
            "host": open("host/file").read(),
            "writable": os.access("host", os.W_OK),
            "site": os.environ["SITE"],
            "has_shm": shutil.disk_usage("/dev/shm").total >= 512 << 20,
            "may_mount": bool(int(status["CapBnd"], 16) >> 21 & 1),
            "no_new_privileges": status["NoNewPrivs"].strip(),
            "has_token": os.path.exists("/var/run/secrets/kubernetes.io"),
        }))
        """,
    )
    mounts = ("--mount", f"{tmp_path}/allowed/inner:host:ro", "--mount", "pvc:shared/a:/claim")
    scratch = ("--scratch_size", "1", "--scratch_mount_path", "/scratch")
    run = kube.grid.run(*SMALL, "--memory", "512M", *mounts, *scratch, "look.py")
    assert states(run) == [("succeeded", None)]
    assert json.loads(kube.grid.logs(f"{run['name']}-exp0")) == {
        "host": "from the host",
        "writable": False,
        "site": "lab",
        "has_shm": True,
        "may_mount": False,
        "no_new_privileges": "1",
        "has_token": False,
    }
    run = kube.grid.run(*SMALL, "--mount", f"{tmp_path}/allowed/way-out:/out:ro", "ls", "/out")
    assert "its container cannot be made" in run["experiments"][0]["reason"]


def test_a_team_has_its_own_namespace_which_may_be_restricted(kube):
    with Namespace() as own:
        kubectl(
            "label", "namespace", own.namespace, "pod-security.kubernetes.io/enforce=restricted"
        )
        kube.edit("--team_namespace", f"{kube.grid.team}={own.namespace}")
        reason = kube.grid.run(*SMALL, "true")["experiments"][0]["reason"]
        assert "violates PodSecurity" in reason and "--cache_path none" in reason
        template = kube.grid.write(
            "pod.yaml",
            """
            spec:
              securityContext: {runAsNonRoot: true, runAsUser: 1234}
              containers: [{name: main, securityContext: {capabilities: {add: []}}}]
            """,
        )
        kube.edit("--cache_path", "none", "--pod_template", template)
        run = kube.grid.run(*SMALL, "id", "-u")
        assert kube.grid.logs(f"{run['name']}-exp0") == "1234\n"
        assert not kube.get("events")
        own.wait_until_empty()


def test_gpus_and_spot_pools_choose_their_node(kube):
    labels = {"nvidia.com/gpu.product": "Tesla-T4", "karpenter.sh/capacity-type": "spot"}
    taint = "karpenter.sh/capacity-type=spot:NoSchedule"

    def set_gpus(number):
        patch = json.dumps({"status": {"capacity": {"nvidia.com/gpu": number}}})
        kubectl("patch", "node", "node-2", "--subresource=status", "--type=merge", "-p", patch)

    try:
        kubectl("label", "node", "node-2", *(f"{key}={value}" for key, value in labels.items()))
        kubectl("taint", "node", "node-2", taint)
        set_gpus("4")
        eventually(lambda: "4 T4" in kube.grid("instance-types").stdout)
        assert (
            "only spot machines"
            in kube.grid("run", "--instance_type", "2_T4_16GB", "true", status=1).stderr
        )
        assert (
            "no 8_A100_80GB"
            in kube.grid("run", "--instance_type", "8_A100_80GB", "true", status=1).stderr
        )
        name = kube.grid.start(
            "--instance_type",
            "2_t4_16gb",
            "--use_spot",
            "sh",
            "-c",
            "echo $CUDA_VISIBLE_DEVICES; sleep 600",
        )
        (pod,) = kube.running_pods()
        assert pod["spec"]["nodeName"] == "node-2"
        assert pod["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "2"}
        eventually(lambda: kube.grid.logs(f"{name}-exp0") == "0,1\n")
        more = kube.grid.start(*SMALL, "--gpus", "3", "--use_spot", "true")
        kube.wait_for_reason(more, "1 has too few free GPUs")
        kube.grid("stop", "run", name)
        kube.grid("wait", more)
    finally:
        kubectl("label", "node", "node-2", *(f"{key}-" for key in labels))
        kubectl("taint", "node", "node-2", f"{taint}-")
        set_gpus("0")


def test_a_server_that_is_killed_in_mid_sweep_loses_nothing_and_leaves_nothing(
    kube_server, tmp_path
):
    with SharedServer(tmp_path, host=HOST) as server, Kube(server) as kube:
        name = kube.grid.start(*SMALL, "echo", "range(4)")
        eventually(lambda: kube.get("jobs"))
        server.stop(signal.SIGKILL)
        server.start()
        kube.grid("wait", name)
        run = kube.grid.json("status", name)
        assert [(one["state"], one["attempts"]) for one in run["experiments"]] == [
            ("succeeded", 1)
        ] * 4
        kube.wait_until_empty()
