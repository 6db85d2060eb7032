"""Sessions in pods, entered by the real OpenSSH client and a real browser."""

import pytest

from tests.support.browser import run_in_notebook
from tests.support.images import write_wheel
from tests.support.kube import HOST, Kube, require_testbed
from tests.support.sessions import await_state, create_session, inside, session_view
from tests.support.shared import SharedServer
from tests.support.ssh import openssh_for

DOMAIN = "sessions.test"
TYPES = """
- {name: first, cpus: 2, memory: 4G, label: kubernetes.io/hostname=node-1}
- {name: second, cpus: 2, memory: 8G, label: kubernetes.io/hostname=node-2}
- {name: sold-out, cpus: 8, memory: 32G, gpus: 4, gpu_model: L4, gpu_memory: 24G, spot: true}
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    require_testbed()
    with SharedServer(tmp_path_factory.mktemp("named"), host=HOST, session_domain=DOMAIN) as server:
        yield server


@pytest.fixture
def kube(server):
    with Kube(server) as cluster:
        yield cluster


def test_a_package_and_a_file_follow_a_session_to_another_type_of_node(kube, tmp_path):
    grid, wheel = kube.grid, "whiskers-1.0-py3-none-any.whl"
    write_wheel(tmp_path, "whiskers")
    grid.write("cats/tom", "meow\n")
    grid("datastore", "create", "cats")
    kube.edit("--instance_types", grid.write("types.yml", TYPES))
    flags = ("--instance_type", "first", "--cpus", "0.1", "--datastore", "cats")
    created = create_session(grid, "dev", *flags)
    assert created["machine"] == "node-1" and f".{DOMAIN}:" in created["jupyter_url"]
    openssh = openssh_for(grid)
    openssh("scp", tmp_path / wheel, "dev:")
    openssh("ssh", "dev", f"pip install --no-index {wheel} && rm {wheel}")
    cell = "from pathlib import Path; print(Path('note').write_text('from a cell'))"
    assert run_in_notebook(session_view(grid, "dev")["jupyter_url"], cell, HOST) == "11"
    # Else the next visit opens that notebook again, which was never saved, and asks for a kernel.
    openssh("ssh", "dev", "rm -rf .jupyter/lab/workspaces")
    grid("session", "pause", "dev")
    kube.wait_until_empty()

    changed = grid.json("session", "change-instance-type", "dev", "sold-out", "--spot")
    assert changed["resources"].items() >= {"gpus": 4, "use_spot": True}.items()
    kube.edit("--gather_timeout", "2s")
    assert "is paused: found no room" in grid("session", "resume", "dev", status=1).stderr
    kube.edit("--gather_timeout", "10m")
    kube.wait_until_empty()

    grid("session", "change-instance-type", "dev", "second", "--on_demand")
    resumed = grid.json("session", "resume", "dev")
    assert (resumed["machine"], resumed["instance_type"]) == ("node-2", "second")
    cell = "import whiskers; print(whiskers.VERSION, open('note').read())"
    assert run_in_notebook(resumed["jupyter_url"], cell, HOST) == "1.0 from a cell"
    script = "python -c 'import whiskers' && cat datastores/cats/tom note"
    assert openssh("ssh", "dev", script).stdout == b"meow\nfrom a cell"
    grid("session", "delete", "dev")
    kube.wait_until_empty()


def test_an_evicted_session_is_paused_with_its_files_and_is_set_up_again(kube):
    grid = kube.grid
    create_session(grid, "dev", "--setup", "echo set up > /etc/greeting")
    inside(grid, "dev", "echo last words > note; touch /tmp/outside")
    kube.evict(*kube.running_pods())
    assert await_state(grid, "dev", "paused")["reason"]
    kube.wait_until_empty()
    grid("session", "resume", "dev")
    script = "[ ! -e /tmp/outside ] || exit 1; cat note /etc/greeting; grid session"
    assert inside(grid, "dev", script).startswith("last words\nset up\nSession ")
    grid("session", "delete", "dev")
    kube.wait_until_empty()
