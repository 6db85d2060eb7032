"""--retries, `grid retry` and --max_time."""

import subprocess
import sys
from datetime import datetime

import pytest

from tests.support.attempts import outcomes, says


def test_a_failure_is_retried_after_a_growing_pause_and_a_lost_agent_uses_up_no_retry(grid):
    grid.write(
        "train.py",
        """
        import os, psutil, sys, time
        way, attempt = sys.argv[1], int(os.environ["GRID_ATTEMPT"])
        assert not os.path.exists("litter")
        open("litter", "w").close()
        if way == "unlucky" and attempt <= 3:
            psutil.Process().parents()[attempt % 2].kill()
            time.sleep(200)
        sys.exit(7 if way == "hopeless" or attempt == {"flaky": 1, "unlucky": 4}[way] else 0)
        """,
    )
    flags = ("--wait", "--name", "retried", "--retries", "2", "--cpus", "0.1")
    said = grid("run", *flags, "train.py", "[hopeless, flaky, unlucky]", status=1).stderr
    assert "retried-exp0 queued: retry 2 of 2 follows after a pause of 2" in said
    hopeless = grid.json("status", "retried-exp0")
    assert (hopeless["state"], hopeless["exit_code"], hopeless["attempts"]) == ("failed", 7, 3)
    tries = hopeless["timeline"]
    for least, one, following in zip((1, 2), tries, tries[1:], strict=False):
        end, start = map(datetime.fromisoformat, (one["finished_at"], following["started_at"]))
        assert (start - end).total_seconds() >= least - 0.01
    assert outcomes(grid, "retried-exp1") == ["failed", "succeeded"]
    assert outcomes(grid, "retried-exp2") == ["lost", "lost", "lost", "failed", "succeeded"]


def test_grid_retry_runs_only_what_failed_and_keeps_earlier_attempts(grid):
    grid.write(
        "train.sh",
        """
        echo "try $GRID_ATTEMPT" | tee result
        [ $GRID_ATTEMPT -ge $1 ]
        """,
    )
    run = grid.run("train.sh", "[1, 2, 3]")["name"]
    grid.write("train.sh", "exit 9")
    assert "Only a failed" in grid("retry", f"{run}-exp0", status=1).stderr
    grid("retry", f"{run}-exp2", "--wait", status=1)
    assert grid.json("retry", run)["retried"] == 2
    after = grid.json("wait", run)
    assert [one["attempts"] for one in after["experiments"]] == [1, 2, 3]
    assert "no failed Experiment" in grid("retry", run).stdout

    name = f"{run}-exp2"
    lines = grid.logs(name).splitlines()
    assert [line for line in lines if line.startswith("try")] == ["try 1", "try 2", "try 3"]
    assert grid.logs(name, "--attempt", "1") == "try 1\n"
    grid("artifacts", name, "--attempt", "2")
    assert (grid.project / f"grid_artifacts/{run}/{name}@2/result").read_text() == "try 2\n"


def test_a_failed_build_is_tried_again_by_grid_retry_alone(grid, tmp_path):
    grid.write("train.sh", "true")
    setup = f"echo >> {tmp_path}/builds; test -e {tmp_path}/mended"
    run = grid.run("--retries", "3", "--setup", setup, "train.sh", "[1, 2]")
    assert [(one["state"], one["attempts"]) for one in run["experiments"]] == [("failed", 1)] * 2
    (tmp_path / "mended").touch()
    assert grid.json("retry", run["name"], "--wait")["state"] == "succeeded"
    assert (tmp_path / "builds").read_text() == "\n\n"


def test_max_time_counts_all_attempts_stops_gracefully_and_starts_anew_by_hand(grid):
    grid.write(
        "train.sh",
        """
        trap 'echo saved > ckpt; exit 0' TERM
        if [ $1 = failing ]; then sleep 1; exit 1; fi
        if [ $GRID_ATTEMPT = 1 ]; then sleep 200 & wait; else cat ckpt; fi
        """,
    )
    flags = ("--max_time", "1.5s", "--retries", "5", "--auto_resume")
    failing, slow = grid.run(*flags, "train.sh", "[failing, slow]")["experiments"]
    assert failing["attempts"] <= 2 and "--max_time" in failing["reason"]
    assert (slow["state"], slow["attempts"], slow["exit_code"]) == ("failed", 1, 0)
    assert "stopped at its --max_time" in slow["reason"]
    grid("retry", slow["name"], "--wait", status=1)
    assert outcomes(grid, slow["name"]) == ["failed", "succeeded"]
    assert grid.logs(slow["name"]).endswith("saved\n")


def test_a_stopped_experiment_is_not_tried_again(grid):
    grid.write("train.sh", "echo ready; sleep 200")
    run = grid.start("--retries", "5", "--auto_resume", "train.sh")
    says(grid, run)
    grid("stop", "run", run)
    assert outcomes(grid, f"{run}-exp0") == ["cancelled"]
    assert grid.json("retry", run)["retried"] == 0


def test_the_sdk_and_a_config_file_reach_the_same(grid):
    grid.write("run.yml", "compute: {train: {auto_resume: true, retries: 0, max_time: 1h}}")
    grid.write(
        "train.sh",
        """
        touch from-$GRID_ATTEMPT; echo "ready $#"
        case $GRID_ATTEMPT in 1) sleep 200 ;; 2) exit 1 ;; esac
        """,
    )
    program = grid.write(
        "drive.py",
        """
        import time
        from gridrun import Run, list_artifacts
        run = Run(run_command="train.sh", config="run.yml", resume_args=["one word"]).start()
        (one,) = run.experiments
        while "ready" not in one.logs():
            time.sleep(0.05)
        one.preempt()
        print(run.wait(), one.status, run.retry(), run.wait(), one.status, one.logs()[-8:-1])
        print(*(file.path for file in list_artifacts(one.name, attempt=2)))
        """,
    )
    said = subprocess.check_output([sys.executable, program], cwd=grid.project, env=grid.env)
    assert said == b"failed failed 1 succeeded succeeded ready 1\nfrom-1 from-2\n"


@pytest.mark.parametrize(
    "flag",
    [
        ("--retries", "-1"),
        ("--max_time", "0"),
        ("--max_time", "soon"),
        ("--resume_args", "'open"),
        ("--env", "GRID_SYNC_INTERVAL=often"),
    ],
)
def test_a_malformed_value_is_refused_by_name(own_grid, flag):
    own_grid.write("train.sh", "true")
    said = own_grid("run", "--dry_run", *flag, "train.sh", status=2).stderr
    assert (flag[0] if flag[0] != "--env" else "GRID_SYNC_INTERVAL") in said
