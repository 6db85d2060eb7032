"""The Helm chart, installed on the test bed. Call it under `kube-testbed exec`."""

import contextlib
import json
import secrets
import shutil
import subprocess
import tempfile
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from tests.support.agent_image import REPOSITORY, agent_image
from tests.support.grid import Grid, eventually
from tests.support.kube import HOST, kubectl, require_testbed
from tests.support.needs import missing
from tests.support.postgres import running_postgres
from tests.support.services import TOOLS, minio

CHART = REPOSITORY / "deploy/chart"
RELEASE = "gridrun"


class HelmError(Exception):
    pass


@dataclass(frozen=True)
class Installed:
    url: str  # for the tests; it leads through node-1 alone
    key: str  # the admin's
    namespace: str  # for Jobs
    server_namespace: str
    notes: str  # what `helm install` printed

    @property
    def registration(self):
        """What follows `grid clusters kubernetes NAME`, as the chart's notes give it."""
        command = self.notes.replace("\\\n", "").partition("grid clusters kubernetes main")[2]
        return command.splitlines()[0].split()

    def admin(self, folder):
        """`grid` as the admin. Close it after use."""
        return Grid(folder / "home", folder / "project", GRID_URL=self.url, GRID_API_KEY=self.key)

    def server_log(self):
        return kubectl("-n", self.server_namespace, "logs", f"deployment/{RELEASE}")

    def wait(self):
        """Until the server's newest pod answers through the Service."""
        here = ("-n", self.server_namespace)
        try:
            kubectl(*here, "rollout", "status", f"deployment/{RELEASE}", "--timeout=150s")
        except AssertionError as error:
            error.add_note(kubectl(*here, "describe", "pods"))
            raise

        def answers():
            with contextlib.suppress(OSError):
                direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                return direct.open(f"{self.url}/readyz", timeout=2).read()

        eventually(answers, "the server's Service")


@contextlib.contextmanager
def installed_chart(**values):
    """With PostgreSQL and MinIO of its own, and the server on node-1. No cluster is registered."""
    require_testbed()
    _helm_program()
    repository, _, tag = agent_image().rpartition(":")
    home, key = f"chart-{secrets.token_hex(3)}", secrets.token_hex(24)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="grid-chart-")))
        database = stack.enter_context(running_postgres(HOST)).new_database()
        store = stack.enter_context(minio(folder / "minio", address=HOST))
        stack.callback(_remove, home)
        kept = {"database": database, "secret_key": secrets.token_hex(32), "admin_key": key}
        restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
        objects = [
            {"kind": "Namespace", "metadata": {"name": home, "labels": restricted}},
            _secret(home, "server", kept),
            _secret(home, "bucket", store.variables),
            _volume(home, folder / "volume"),
        ]
        items = [{"apiVersion": "v1", **one} for one in objects]
        kubectl("create", "-f-", send={"apiVersion": "v1", "kind": "List", "items": items})
        ours = {
            "image": {"repository": repository, "tag": tag},
            "settings": {"store": f"{store.new_bucket()}/gridrun"},
            "secrets": {name: {"name": "server"} for name in kept},
            "envFromSecrets": ["bucket"],
            "jobs": {"namespaces": [f"{home}-jobs"]},
            "persistence": {"storageClass": home},
            "nodeSelector": {"kubernetes.io/hostname": "node-1"},
            "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}},
        }
        notes = helm("install", RELEASE, CHART, "-n", home, "-f-", given=ours | values)
        address = "-ojsonpath=http://{.spec.clusterIP}:{.spec.ports[0].port}"
        url = kubectl("-n", home, "get", "service", RELEASE, address)
        installed = Installed(url, key, f"{home}-jobs", home, notes)
        installed.wait()
        yield installed


def helm(*arguments, given=None):
    """`given` goes to its standard input, as JSON."""
    argv = [_helm_program(), *arguments]
    done = subprocess.run(argv, input=json.dumps(given), capture_output=True, text=True)
    if done.returncode:
        raise HelmError(done.stdout + done.stderr)
    return done.stdout


def _helm_program():
    found = shutil.which("helm", path=TOOLS / "helm/bin") or shutil.which("helm")
    return found or missing("Helm", "run .ci/services")


def _secret(namespace, name, values):
    metadata = {"name": name, "namespace": namespace}
    return {"kind": "Secret", "metadata": metadata, "stringData": values}


def _volume(name, path):
    """The test bed's provisioner makes host paths for root alone, and those ignore fsGroup."""
    path.mkdir()
    path.chmod(0o777)
    spec = {
        "storageClassName": name,
        "capacity": {"storage": "20Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": str(path)},
    }
    return {"kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}


def _remove(home):
    helm("uninstall", RELEASE, "-n", home, "--ignore-not-found")
    kubectl("-n", home, "delete", "pods", "--all")
    objects = (f"namespace/{home}", f"namespace/{home}-jobs", f"persistentvolume/{home}")
    kubectl("delete", *objects, "--ignore-not-found", "--wait=false")
