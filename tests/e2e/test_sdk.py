import os
import subprocess
import sys
import warnings

import pytest

import gridrun
from gridrun import Actions, Experiment, GridError, Resources, Run
from tests.support.gate import Gate


@pytest.fixture
def project(grid, monkeypatch):
    """This process, with the folder and the variables of the `grid` command."""
    for key in os.environ.keys() - grid.env.keys():
        monkeypatch.delenv(key)
    for key, value in grid.env.items():
        monkeypatch.setenv(key, value)
    monkeypatch.chdir(grid.project)
    return grid


def test_all_is_the_public_surface_and_loads_on_first_use():
    assert dir(gridrun) == sorted(gridrun.__all__)
    assert all(getattr(gridrun, name) for name in gridrun.__all__)
    assert not hasattr(gridrun, "Client")
    code = "import gridrun, sys; print([m for m in sys.modules if m.startswith('gridrun.')])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_a_sweep_is_started_read_downloaded_and_deleted(project, capfd):
    project.write("train.sh", 'echo first; echo "$2 $COLOUR" | tee out.txt; [ "$2" = 0.1 ]')
    run = Run(
        name="sdk-tune",
        run_command='train.sh --lr "[0.1, 0.01]"',
        resources=Resources(cpus=0.5, memory_gb=1),
        env={"COLOUR": "$red"},
        actions=Actions(on_experiment_end="touch ended"),
    )
    assert not run.exists
    assert run.start().wait() == run.status == "failed"
    assert capfd.readouterr() == ("", "")
    resources = project.json("status", "sdk-tune")["resources"]
    assert resources.items() >= {"cpus": 0.5, "gpus": 0, "memory": 1 << 30, "nodes": 1}.items()

    good, bad = Run("sdk-tune").experiments
    assert (good.status, good.exit_code, good.reason, good.attempts) == ("succeeded", 0, None, 1)
    assert (good.params, good.args, good.metrics) == ({"lr": "0.1"}, ["--lr", "0.1"], {})
    assert (bad.status, bad.exit_code) == ("failed", 1) and bad.reason
    assert "first\n0.1 $red\n" in Experiment("sdk-tune-exp0").logs()
    assert [(one.filename, one.size) for one in good.artifacts] == [("ended", 0), ("out.txt", 9)]
    assert len(gridrun.list_artifacts("sdk-tune", match_regex="txt$")) == 2
    folders = gridrun.download_artifacts(["sdk-tune"], "got")
    assert (folders[bad.name] / "out.txt").read_text() == "0.01 $red\n"
    assert gridrun.list_runs()[0].name == "sdk-tune"

    with pytest.raises(GridError, match="started already"):
        run.start()
    with pytest.raises(GridError, match="has not started"):
        Run("sdk-tune", "train.sh").delete()
    bad.delete()
    assert [one.name for one in run.experiments] == [good.name]
    run.delete()
    assert not run.exists


def test_a_timeout_leaves_the_work_running_and_stop_ends_it(project):
    gate = Gate(project)
    run = Run(run_command=["gate.sh", "range(2)"]).start()
    first, second = run.experiments
    gate.reached_by(first.name)
    for waited_for in (run, first):
        with pytest.raises(TimeoutError, match="still running"):
            waited_for.wait(timeout=0)

    second.stop()
    assert (first.status, second.status) == ("running", "cancelled")
    run.stop()
    assert run.status == first.wait() == "cancelled"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "run_command"),
        ({"run_command": ""}, "empty"),
        ({"run_command": "train.sh 'open"}, "cannot be split"),
        ({"run_command": ["train.sh", 1]}, "cannot be split"),
        ({"run_command": ["train.sh", "a\0b"]}, "NUL"),
        ({"run_command": ["train.sh", "a" * 200_000]}, "128,000|long"),
        ({"run_command": ["train.sh", "\ud800"]}, "no program"),
        ({"run_command": "train.sh", "env": {"A": "\ud800"}}, "no program"),
        ({"run_command": "train.sh", "seed": "one"}, "seed"),
        ({"run_command": "train.sh", "localdir": True, "repo": "other"}, "different code"),
    ],
)
def test_bad_input_raises_a_grid_error_and_starts_nothing(project, options, cause):
    project.write("train.sh")
    before = len(gridrun.list_runs())
    with pytest.raises(GridError, match=cause):
        Run(**options).start()
    assert len(gridrun.list_runs()) == before


def test_warnings_point_at_the_caller_and_come_before_the_start(project):
    project.write("train.sh")
    run = Run("sdk-warned", "train.sh", resources=Resources(use_spot=True))
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning):
        run.start()
    assert not run.exists
    with pytest.warns(UserWarning, match="use_spot") as caught:
        run.start()
    assert [warning.filename for warning in caught] == [__file__]
