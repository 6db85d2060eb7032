import json
import os

import pytest

from tests.support.gate import Gate
from tests.support.terminal import Terminal

ECHO = "import json, sys; print(json.dumps(sys.argv[1:]))"


def test_a_sweep_runs_every_point_and_gives_the_promised_json(grid):
    grid.write(
        "train.py",
        """
        import json, os, sys
        print(json.dumps([sys.argv[1:], dict(os.environ)]))
        """,
    )
    sweep = ("--lr", "[0.1, 1e-3]", "optional(--amp)", "--name", "x", "--help")
    done = grid("-o", "json", "run", "--wait", "--name", "shape", "train.py", *sweep)
    run = json.loads(done.stdout)

    assert "4 Experiments by grid_search" in done.stderr and "lr   0.1, 1e-3" in done.stderr
    assert (run["name"], run["state"], run["cost"], run["best"]) == ("shape", "succeeded", 0, None)
    assert run["counts"]["succeeded"] == sum(run["counts"].values()) == 4
    assert [one["name"] for one in run["experiments"]] == [f"shape-exp{n}" for n in range(4)]
    assert [one["args"][:-3] for one in run["experiments"]] == [
        ["--lr", "0.1", "--amp"],
        ["--lr", "0.1"],
        ["--lr", "1e-3", "--amp"],
        ["--lr", "1e-3"],
    ]
    last = run["experiments"][-1]
    promised = {"reason": None, "exit_code": 0, "attempts": 1, "objective": None, "cost": 0}
    assert {key: last[key] for key in promised} == promised
    assert last["params"]["lr"] == "1e-3"
    assert grid.json("status", "shape") == run

    args, variables = json.loads(grid.logs("shape-exp3"))
    assert args == ["--lr", "1e-3", "--name", "x", "--help"]
    told = ("GRID_RUN_NAME", "GRID_EXPERIMENT_NAME", "GRID_ATTEMPT", "GRID_CLUSTER_ID")
    assert [variables[key] for key in told] == ["shape", "shape-exp3", "1", "local"]
    assert all(variables[f"GRID_{key}"] for key in ("EXPERIMENT_ID", "USER_ID", "INSTANCE_TYPE"))
    assert "exists" in grid("run", "--name", "shape", "train.py", status=1).stderr


def test_piped_waiting_prints_one_plain_line_for_each_ending_and_exits_1_on_failure(grid):
    grid.write("train.sh", 'echo chatter; echo bye; exit "$1"')
    done = grid("run", "--wait", "--name", "piped", "train.sh", "[0, 3]", status=1)

    endings = sorted(line for line in done.stderr.splitlines() if line.startswith("piped-exp"))
    assert [line.split()[1] for line in endings] == ["succeeded", "failed"]
    assert not any(noise in done.stdout + done.stderr for noise in ("\x1b", "chatter"))
    assert done.stdout.splitlines()[-1].startswith("piped failed in ")
    assert "`grid logs piped-exp1`" in done.stderr
    run = grid.json("wait", "piped", status=1)
    assert [one["exit_code"] for one in run["experiments"]] == [0, 3]


def test_arguments_and_variables_arrive_byte_for_byte(grid):
    grid.write("my train.py", "import os, sys; print(ascii([*sys.argv[1:], os.environ['ODD']]))")
    odd = ["$(touch made)", "a;b|c&`d`", "*", "", " ", "--", "it's\n\"", "\x1b[2J", "é\udcff"]
    run = grid.run("--env", "ODD=$HOME=\udcfe", "--", "my train.py", *odd)

    assert run["experiments"][0]["args"] == odd
    assert grid.logs(run["name"]).strip() == ascii([*odd, "$HOME=\udcfe"])
    assert grid.json("artifacts", "--list", run["name"]) == []
    shown = grid("status", run["name"]).stdout + grid("history").stdout
    assert "\x1b" not in shown and "é\\xff" in shown


def test_flags_win_over_the_config_file(grid):
    grid.write("train.sh", 'echo "$* $KEPT $LOSES $(cat note)"')
    grid.write(
        "run.yml",
        """
        compute:
          provider: {vendor: aws}
          train:
            name: from-file
            cpus: 2
            repo: /no/such/repository
            environment: {KEPT: no, LOSES: file}
            actions: {on_experiment_start: [echo acted > note]}
        hyper_params:
          settings: {strategy: random_search, strategy_options: {num_trials: 1}}
          params: {--lr: "[1, 2, 3]", --id: "[007, 1e-3]"}
        """,
    )
    flags = ("--name", "from-flag", "--cpus", "0.5", "--env", "LOSES=flag", "--localdir")
    flags += ("--strategy", "grid_search", "--config", "run.yml")
    done = grid("-o", "json", "run", "--wait", *flags, "train.sh", "--lr", "9")
    run = json.loads(done.stdout)

    assert (run["name"], run["resources"]["cpus"], len(run["experiments"])) == ("from-flag", 0.5, 2)
    assert "--lr 9 --id 007 no flag acted\n" in grid.logs("from-flag-exp0")
    assert "vendor" in done.stderr
    assert "Warning" not in grid("run", "--dry_run", "--ignore_warnings", *flags, "train.sh").stderr


def test_a_dry_run_has_a_runs_shape_and_needs_no_server(grid, own_grid):
    grid.write("train.sh")
    flags = ("--strategy", "random_search", "--num_trials", "2", "--seed", "7", "--max_parallel=1")
    command = ("train.sh", "--lr", "log_uniform(1e-5, 1e-1)")
    planned = own_grid.json("run", "--dry_run", *flags, *command)
    dashed = [flag.replace("_", "-") if flag.startswith("--") else flag for flag in flags]
    real = grid.run(*dashed, *command)

    assert planned.keys() == real.keys()
    assert planned["experiments"][0].keys() == real["experiments"][0].keys()
    assert [e["args"] for e in planned["experiments"]] == [e["args"] for e in real["experiments"]]
    literal = own_grid("run", "--dry-run", "--strategy", "none", "train.sh", "[1, 2]")
    assert "train.sh '[1, 2]'" in literal.stdout
    assert not own_grid.home.exists()


def test_options_for_a_cloud_are_ignored_with_a_notice(own_grid):
    own_grid.write("train.sh")
    flags = ("--instance-type", "g4dn.xlarge", "--use_spot", "--memory", "100")
    done = own_grid("-o", "json", "run", "--wait", *flags, "train.sh")
    assert json.loads(done.stdout)["resources"]["memory"] is None
    assert all(word in done.stderr for word in ("g4dn.xlarge", "--use_spot", "--memory 100G"))


@pytest.mark.parametrize(
    ("args", "status", "cause"),
    [
        (["missing.py"], 1, "no script 'missing.py'"),
        (["no-such-program"], 1, "neither a file here nor a program"),
        (["./notes.txt"], 1, "not executable"),
        (["--name", "a-exp1", "train.py"], 2, "-expN"),
        (["--cpus", "nan", "train.py"], 2, "--cpus"),
        (["--memory", "lots", "train.py"], 2, "not a size"),
        (["--max_parallel", "0", "train.py"], 2, "--max_parallel"),
        (["--grace", "soon", "train.py"], 2, "not a duration"),
        (["--env", "NEVER_SET", "train.py"], 2, "not set"),
        (["--mount", "absent:data", "train.py"], 2, "does not exist"),
        (["-l", "--repo", "elsewhere", "train.py"], 2, "different code"),
        (["--config", "notes.txt", "train.py"], 1, "cpus"),
        (["--cpu", "1", "train.py"], 2, "--cpus"),
        (["train.py", "unifrom(0, 1, 3)"], 2, "uniform"),
        (["train.py", "range(1000)", "range(1000)"], 2, "100,000"),
    ],
)
def test_bad_input_is_named_and_starts_nothing(own_grid, args, status, cause):
    own_grid.write("train.py", ECHO)
    own_grid.write("notes.txt", "compute: {train: {cpuz: 1}}")
    done = own_grid("-o", "json", "run", *args, status=status)
    assert cause in done.stderr and "Traceback" not in done.stderr
    assert done.stdout == "" and not own_grid.home.exists()


def test_a_deleted_current_folder_is_named(own_grid):
    gone = own_grid.project / "gone"
    gone.mkdir()
    with own_grid.spawn("run", "a.py", cwd=gone, preexec_fn=lambda: os.rmdir(gone)) as process:
        assert b"current folder" in process.communicate()[1]
    assert process.returncode == 1


def test_past_1000_experiments_the_list_needs_all(grid):
    Gate(grid)
    started = grid("-o", "json", "run", "--max_parallel", "1", "gate.sh", "range(1001)")
    run = json.loads(started.stdout)
    assert (len(run["experiments"]), sum(run["counts"].values())) == (1000, 1001)
    assert run["truncated"] and "--all" in started.stderr

    grid("stop", "run", run["name"])
    whole = grid.json("status", run["name"], "--all")
    assert whole["experiments"][-1]["args"] == ["1000"] and not whole["truncated"]
    waited = grid("wait", run["name"], status=1)
    assert "1,001 cancelled" in waited.stdout
    assert len((waited.stdout + waited.stderr).splitlines()) < 10


def test_a_terminal_gets_a_live_table_and_ctrl_c_leaves_the_run_going(grid):
    gate = Gate(grid)
    with Terminal(grid, "run", "--wait", "--name", "live", "gate.sh", "--n", "[1, 2, 3]") as screen:
        for text in ("0/3", "live-exp2", "n=3", "waiting threads=1", "waits for 1 CPU"):
            screen.expect(text)
        screen.type("\x03")
        assert screen.exit_status() == 130
        assert "live goes on" in screen.shown and "Traceback" not in screen.shown
        assert screen.shown.rfind("\x1b[?25h") > screen.shown.rfind("\x1b[?25l"), "no cursor"
    assert grid.json("status", "live")["state"] == "running"

    with Terminal(grid, "wait", "live") as screen:
        screen.expect("0/3")
        gate.open()
        assert screen.exit_status() == 0
        assert "3 succeeded." in screen.shown
