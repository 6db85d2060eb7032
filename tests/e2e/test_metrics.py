"""From a script's prints and files to the leaderboard, through the real command."""

import csv
import io

import pytest

from tests.support.grid import eventually
from tests.support.needs import missing
from tests.support.terminal import Terminal

TRAIN = """
    import sys
    rate = float(sys.argv[1])
    for epoch in range(3):
        print(f"epoch {epoch}: val loss {rate / (epoch + 1):.4f}, acc={90 + epoch}%")
    open("model", "w").write(str(rate))
"""


def test_a_sweep_ends_with_its_leaderboard_and_the_way_to_the_best(grid):
    grid.write("train.py", TRAIN)
    done = grid(
        "run", "--wait", "--name", "board", "--minimize", "val_loss", "train.py", "[6, nan, 3]"
    )
    rows = [line.split() for line in done.stdout.splitlines()]
    assert [row[0] for row in rows[1:4]] == ["board-exp2", "board-exp0", "board-exp1"]
    assert rows[1][1:5] == ["*", "succeeded", "1", "█▃▁"]
    assert "Best: board-exp2, with val_loss 1, at arg1=3" in done.stdout
    assert "`grid artifacts board-exp2`" in done.stderr.splitlines()[-1]
    run = grid.json("status", "board")
    assert [one["metrics"]["val_loss"] for one in run["experiments"]] == [2, None, 1]
    assert grid.json("metrics", "board-exp0") == {
        "acc": [[0, 90], [1, 91], [2, 92]],
        "val_loss": [[0, 6], [1, 3], [2, 2]],
    }
    assert grid.json("metrics", "board", "-m", "val_loss")["board-exp1"] == {
        "val_loss": [[0, None], [1, None], [2, None]]
    }
    table = list(csv.reader(io.StringIO(grid("metrics", "board", "--csv").stdout)))
    assert (len(table), table[-1]) == (19, ["board-exp2", "val_loss", "2", "1.0"])
    assert grid("metrics", "board-exp0").stdout.splitlines()[2].split()[:5] == [
        "val_loss",
        "2",
        "2",
        "6",
        "3",
    ]
    assert "It has: acc, val_loss" in grid("metrics", "board", "-m", "los", status=1).stderr


def test_points_come_while_it_runs_from_files_and_patterns_and_old_files_do_not_count(grid):
    grid.write("old/metrics.csv", "step,stale\n1,5\n")
    grid.write(
        "train.py",
        """
        import time
        with open("log.jsonl", "w") as log:
            log.write('{"step": 5, "=cmd|top@1": 0.5}\\n{"step": 6, "=cmd|')
        print("the reward came to 17 points")
        time.sleep(600)
        """,
    )
    name = grid.start("--metric", r"reward=came to (\d+)", "--maximize", "rewards", "train.py")
    expected = {"=cmd|top@1": [[5, 0.5]], "reward": [[0, 17]]}
    eventually(lambda: grid.json("metrics", f"{name}-exp0") == expected)
    assert f"{name}-exp0,'=cmd|top@1,5,0.5" in grid("metrics", name, "--csv").stdout


def test_a_number_that_a_kill_has_cut_is_not_read(grid):
    grid.write(
        "train.py",
        """
        import os
        with open("metrics.csv", "w") as log:
            log.write("epoch,error\\n1,0.5\\n2,0.0")
        os.write(1, b"loss=0.25\\nloss=0.0")
        os.kill(os.getpid(), 9)
        """,
    )
    name = grid.start("--metric", r"own=loss=([\d.]+)", "train.py")
    grid("wait", name, status=1)
    expected = {"error": [[1, 0.5]], "loss": [[0, 0.25]], "own": [[0, 0.25]]}
    assert grid.json("metrics", f"{name}-exp0") == expected


def test_settings_stay_off_the_leaderboard_and_a_last_line_needs_no_end(grid):
    grid.write("train.py", "print('eval_accumulation_steps: 4, batch_size: 32\\nloss: 2', end='')")
    header, row = grid("run", "--wait", "train.py").stdout.splitlines()[:2]
    assert (header.split(), row.split()[2]) == (["Experiment", "State", "loss", "Time"], "2")


def test_a_name_in_a_file_shows_no_secret(grid):
    script = 'printf "step,loss,of %s\\n1,2,3\\n" "$TOKEN" >metrics.csv'
    grid.write("train.sh", script)
    run = grid.run("--env", "TOKEN", "train.sh", env={"TOKEN": "hunter-two"})
    assert run["experiments"][0]["metrics"] == {"loss": 2}


def test_the_live_table_draws_the_curve_as_the_leaderboard_does(grid):
    grid.write("train.sh", "echo loss=2; echo loss=1; sleep 600")
    with Terminal(grid, "wait", grid.start("--minimize", "loss", "train.sh")) as screen:
        screen.expect("█▁")


def test_a_misspelt_objective_is_named_with_those_that_were_seen(grid):
    grid.write("train.py", TRAIN)
    done = grid("run", "--wait", "--minimize", "valloss", "train.py", "1")
    assert "Seen: val_loss, acc. Did you mean val_loss?" in done.stderr


def test_a_resumed_experiment_continues_its_curves(grid):
    grid.write(
        "train.py",
        """
        import os, time
        first = int(open("epoch").read()) if os.path.exists("epoch") else 0
        for epoch in range(first, 6):
            print(f"epoch={epoch} loss={10 - epoch - first / 10}")
            with open("history.csv", "a") as log:
                log.write("epoch,acc\\n" * (epoch == 0) + f"{epoch},{epoch + first / 10}\\n")
            if epoch == 3 and not first:
                open("epoch", "w").write("2")
                print("waiting")
                time.sleep(600)
        """,
    )
    name = grid.start("--auto_resume", "train.py")
    eventually(lambda: "waiting" in grid.logs(name))
    grid("preempt", name)
    grid("wait", name)
    assert grid.json("metrics", f"{name}-exp0") == {
        "acc": [[0, 0], [1, 1], [2, 2.2], [3, 3.2], [4, 4.2], [5, 5.2]],
        "loss": [[0, 10], [1, 9], [2, 7.8], [3, 6.8], [4, 5.8], [5, 4.8]],
    }
    assert grid.json("status", f"{name}-exp0")["notes"] == []


def test_a_pruned_experiment_gets_its_grace_and_keeps_its_files(grid):
    grid.write(
        "train.py",
        """
        import signal, sys, time
        def save(*_):
            open("saved", "w").close()
            sys.exit(3)
        signal.signal(signal.SIGTERM, save)
        print("loss:", sys.argv[1])
        if sys.argv[1] == "1":
            print("loss: 0.5")
        else:
            time.sleep(600)
        """,
    )
    run = grid.run(
        "--minimize", "loss", "--early_stop", "asha", "--max_parallel", "1", "train.py", "[1, 2]"
    )
    assert (run["state"], grid.states(run["name"])) == ("succeeded", ["succeeded", "pruned"])
    assert "saved" in grid("artifacts", "--list", f"{run['name']}-exp1").stdout


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--strategy bayes --num_trials 3", "Add --minimize or --maximize"),
        ("--early_stop asha", "Add --minimize or --maximize"),
        ("--minimize a --maximize b", "one metric"),
        ("--minimize a --early_stop hyperband", "asha or median"),
        ("--minimize a --rank_by mean", "best or last"),
        ("--minimize a --early_stop asha --early_stop_after 0", "1 or more"),
        ("--minimize a --early_stop median --early_stop_factor 2", "only for --early_stop asha"),
        ("--metric loss", "Write it like"),
        ("--metric loss=(", "loss"),
    ],
)
def test_options_that_cannot_work_are_refused(grid, flags, words):
    assert words in grid("run", "--dry_run", *flags.split(), "echo", "[1, 2]", status=2).stderr


def test_the_sdk_searches_and_gives_frames(grid, monkeypatch):
    from gridrun import Run

    try:
        import pandas  # noqa: F401
    except ImportError:
        missing("pandas", "pip install pandas")
    grid.write("train.py", TRAIN)
    monkeypatch.chdir(grid.project)
    for key in ("GRID_HOME", "PATH", "GIT_CEILING_DIRECTORIES"):
        monkeypatch.setenv(key, grid.env[key])
    run = Run(None, "train.py 'uniform(3, 6)'", strategy="bayes", num_trials=4, minimize="val_loss")
    last = run.start().experiments[-1]
    assert run.wait() == "succeeded"
    frame = run.dataframe()
    assert frame.loc[last.name, "params.arg1"] == pytest.approx(float(last.args[0]))
    assert frame["objective"].idxmin() == run.best.name == frame["params.arg1"].idxmin()
    assert run.best.dataframe()["acc"].to_dict() == {0: 90, 1: 91, 2: 92}
    assert run.best.curves("val_loss")["val_loss"][-1] == (2, run.best.objective)
