"""From `helm install` to trained models, with PostgreSQL and MinIO behind the server."""

import contextlib
import functools
import json
import subprocess
from pathlib import Path

import pytest

from tests.kubernetes.chart import installed_chart
from tests.support import frameworks
from tests.support.agent_image import PYTHON_IMAGE, REPOSITORY
from tests.support.grid import eventually
from tests.support.kube import Namespace, on_testbed, require_testbed

STEPS = ("--steps", "40")
# The first Attempt stays at step 3 until something ends it.
HELD = """
    import os, time
    import train

    steps, sleep = [], time.sleep

    def pause(seconds):
        steps.append(seconds)
        if len(steps) == 3:
            sleep(600)

    if os.environ["GRID_ATTEMPT"] == "1":
        train.time = type("time", (), {"sleep": pause})
    train.main()
"""
# Each look starts a command, which would take a core from the training.
patiently = functools.partial(eventually, seconds=300, pause=1)
pytestmark = pytest.mark.timeout(420)


@pytest.fixture(scope="module")
def chart():
    require_testbed()
    with installed_chart() as installed:
        yield installed


@pytest.fixture(scope="module")
def grid(chart, tmp_path_factory):
    with contextlib.closing(chart.admin(tmp_path_factory.mktemp("training"))) as grid:
        grid(
            "clusters",
            "kubernetes",
            "lab",
            *chart.registration,
            "--image",
            f"default={PYTHON_IMAGE}",
        )
        for example in (REPOSITORY / "examples/ddp").glob("*.py"):
            grid.write(example.name, example.read_text())
        grid.write("held.py", HELD)
        yield grid


@pytest.fixture(autouse=True)
def jobs(chart):
    yield (namespace := Namespace(chart.namespace))
    namespace.wait_until_empty()


@pytest.fixture(scope="module")
def with_torch(grid):
    """No image can be pulled here, so pods borrow this machine's Python and its libraries."""
    python = frameworks.python()
    asked = [python, "-c", "import sys; print(sys.base_prefix)"]
    venv, base = (
        python.parents[1].resolve(),
        Path(subprocess.check_output(asked, text=True).strip()),
    )
    options = ["--env", f"PATH={venv}/bin:/usr/bin:/bin"]
    for folder in {venv, base} - {Path("/usr")}:
        grid("admin", "allow", "mount", f"{folder}:ro")
        options += ["--mount", f"{folder}:{folder}:ro"]
    return options


@pytest.fixture(scope="module")
def one_process(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one-process")
    script = REPOSITORY / "examples/ddp/train.py"
    subprocess.run([frameworks.python(), script, *STEPS], cwd=folder, check=True)
    return json.loads((folder / "result.json").read_text())


def finish(grid, name, one_process):
    """The group's result, which must be that of one process."""
    experiment = f"{name}-exp0"
    patiently(lambda: grid.states(name)[0] in ("succeeded", "failed"))
    assert grid.states(name) == ["succeeded"], grid("status", experiment).stdout + grid.logs(
        experiment
    )
    grid("artifacts", name)
    result = json.loads(
        (grid.project / f"grid_artifacts/{name}/{experiment}/result.json").read_text()
    )
    assert result["processes"] == 2
    assert result["weights"] == pytest.approx(one_process["weights"], abs=1e-4)
    return result


def start_and_get_going(grid, with_torch):
    name = grid.start(*with_torch, "--nodes", "2", "--auto_resume", "held.py", *STEPS)
    patiently(lambda: "step 3 rank 0" in grid.logs(f"{name}-exp0"))
    return name


def timeline(grid, name):
    return grid.json("status", f"{name}-exp0")["timeline"]


def test_the_cluster_passes_its_check_with_the_charts_permissions(grid):
    assert {one["status"] for one in grid.json("clusters", "check", "lab")["checks"]} == {"ok"}


def test_a_sweep_reads_a_datastore_and_returns_artifacts(grid, tmp_path):
    for number in range(20):
        (tmp_path / f"{number}.txt").write_text(str(number))
    grid("datastore", "create", tmp_path, "--name", "numbers")
    grid.write(
        "total.py",
        """
        import pathlib, sys
        total = sum(int(path.read_text()) for path in pathlib.Path(sys.argv[1]).iterdir())
        pathlib.Path("total").write_text(str(total * int(sys.argv[2])))
        """,
    )
    grid(
        "run",
        "--wait",
        "--name",
        "totals",
        "--cpus",
        "0.5",
        "total.py",
        "grid:numbers",
        "[1, 2, 3]",
    )
    grid("artifacts", "totals")
    totals = sorted(grid.project.glob("grid_artifacts/totals/*/total"))
    assert [path.read_text() for path in totals] == ["190", "380", "570"]


def test_two_nodes_learn_what_one_process_learns(grid, with_torch, one_process, jobs):
    name = grid.start(*with_torch, "--nodes", "2", "train.py", *STEPS)
    assert {pod["spec"]["nodeName"] for pod in jobs.running_pods(2)} == {"node-1", "node-2"}
    assert finish(grid, name, one_process)["resumed_at"] == 0
    assert "rank 1 of 2" in grid.logs(f"{name}-exp0", "--node", "1")


def test_two_nodes_do_so_under_accelerate(grid, with_torch, one_process):
    options = ("--nodes", "2", "--launcher", "accelerate")
    finish(grid, grid.start(*with_torch, *options, "train_accelerate.py", *STEPS), one_process)


def test_a_group_goes_on_from_its_checkpoint_after_an_eviction(grid, with_torch, one_process, jobs):
    name = start_and_get_going(grid, with_torch)
    jobs.evict(pod := jobs.running_pods(2)[1])
    assert finish(grid, name, one_process)["resumed_at"] == 3
    reason = timeline(grid, name)[0]["reason"]
    assert reason.startswith(f"node 1: was evicted from {pod['spec']['nodeName']}")


def test_a_group_goes_on_from_its_checkpoint_after_a_machine_dies(grid, with_torch, one_process):
    name = start_and_get_going(grid, [*with_torch, "--env", "GRID_SYNC_INTERVAL=1s"])
    patiently(lambda: "last.pt" in grid("artifacts", "--list", name).stdout)
    try:
        on_testbed("kill-node", "node-2")
        patiently(lambda: timeline(grid, name)[0]["reason"])
    finally:
        on_testbed("start-node", "node-2")
    assert finish(grid, name, one_process)["resumed_at"] > 0
    assert "its machine, node-2, was lost" in timeline(grid, name)[0]["reason"]
