"""The Kubernetes test bed, and a cluster on it that is registered with a real server."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from gridrun.spec.names import new_id
from tests.support.agent_image import PYTHON_IMAGE, agent_image
from tests.support.grid import eventually
from tests.support.needs import missing

HOST = "10.200.0.1"  # this machine, as pods see it
SCRIPT = Path(__file__).with_name("kube-testbed")


def is_under_testbed():
    """Never is somebody's real cluster taken for it."""
    return os.environ.get("KUBECONFIG", "").endswith("kube-state/admin.conf")


def require_testbed():
    if not (is_under_testbed() and shutil.which("kubectl")):
        missing("the Kubernetes test bed", "as root, run `make test-kubernetes`")


def kubectl(*args, namespace=None, send=None):
    argv = ["kubectl", *([f"--namespace={namespace}"] if namespace else []), *args]
    given = None if send is None else json.dumps(send)
    done = subprocess.run(argv, input=given, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def on_testbed(*args):
    done = subprocess.run([SCRIPT, *args], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr


class Namespace:
    def __init__(self, name=None):
        self.namespace = name or f"test-{new_id()[:10]}"

    def __enter__(self):
        kubectl("create", "namespace", self.namespace)
        eventually(lambda: self.get("serviceaccounts"), "the namespace's account")
        return self

    def __exit__(self, *_):
        self.kubectl("delete", "jobs,pods", "--all", "--grace-period=1", "--wait=false")
        kubectl("delete", "namespace", self.namespace, "--wait=false")

    def kubectl(self, *args, send=None):
        return kubectl(*args, namespace=self.namespace, send=send)

    def create(self, kind, name, api="v1", **rest):
        one = {"apiVersion": api, "kind": kind, "metadata": {"name": name}, **rest}
        self.kubectl("create", "-f", "-", send=one)

    def get(self, kinds):
        return json.loads(self.kubectl("get", kinds, "-o", "json"))["items"]

    def running_pods(self, number=1):
        """Waits for that many, and gives them by index."""

        def running():
            pods = [pod for pod in self.get("pods") if pod["status"]["phase"] == "Running"]
            pods = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
            return len(pods) == number and sorted(pods, key=lambda pod: pod["metadata"]["name"])

        return eventually(running, f"{number} running pods")

    def evict(self, pod):
        name = pod["metadata"]["name"]
        path = f"/api/v1/namespaces/{self.namespace}/pods/{name}/eviction"
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        kubectl("create", "--raw", path, "-f", "-", send=body)

    def wait_until_empty(self):
        eventually(lambda: not self.get("jobs,pods,secrets,services"), "an empty namespace")


class Kube(Namespace):
    """`kube.grid` is the member. `flags` go to `grid clusters kubernetes`."""

    def __init__(self, server, *flags):
        super().__init__()
        self.server, self.name, self._flags = server, self.namespace, flags

    def __enter__(self):
        super().__enter__()
        self.grid = self.server.person()
        self.server.admin(
            *("clusters", "kubernetes", self.name, "--namespace", self.namespace),
            *("--agent_image", agent_image(), "--image", f"default={PYTHON_IMAGE}"),
            *("--team", self.grid.team, *self._flags),
        )
        return self

    def __exit__(self, *error):
        self.server.admin("delete", "cluster", self.name, "--force", "--yes", status=None)
        super().__exit__(*error)

    def edit(self, *flags, **options):
        return self.server.admin("edit", "cluster", self.name, *flags, **options)

    def wait_for_reason(self, run, words, index=0):
        def reason():
            found = self.grid.json("status", run)["experiments"][index]["reason"] or ""
            return words in found and found

        return eventually(reason, f"a reason with {words!r}")
