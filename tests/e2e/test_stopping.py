"""Stopping sends SIGTERM, waits for the grace period and kills. Nothing outlives an Experiment."""

from tests.support.grid import FINAL, eventually, is_running

# Leaves a process in a session of its own that has lost its parent and ignores SIGTERM.
DETACHING = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if not os.fork():
    os.setsid()
    if pid := os.fork():
        print("detached", pid)
        os._exit(0)
    time.sleep(200)
os.wait()
print("ready")
time.sleep(int(sys.argv[1]))
"""


def stop_when_ready(grid, *args):
    run = grid.start(*args)
    eventually(lambda: "ready\n" in grid.logs(f"{run}-exp0"), "the script's start")
    grid("stop", "run", run)
    eventually(lambda: grid.json("status", run)["state"] in FINAL, "the end")
    return grid.json("status", run)


def detached(grid, experiment):
    return int(grid.logs(experiment["name"]).split("detached ")[1].split()[0])


def test_a_stopped_script_saves_its_checkpoint_and_the_end_action_runs(grid):
    grid.write("run.yml", "compute: {train: {actions: {on_experiment_end: cp last.ckpt copy}}}")
    grid.write(
        "train.py",
        """
        import signal, subprocess, sys, time
        loader = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        def save(*_):
            time.sleep(0.3)
            with open("last.ckpt", "wb") as file:
                file.write(loader.communicate(b"from a living worker")[0])
            sys.exit(0)
        signal.signal(signal.SIGTERM, save)
        print("ready")
        time.sleep(200)
        """,
    )
    grid.write("train.sh", "python train.py; echo never")
    run = stop_when_ready(grid, "--config", "run.yml", "--max_parallel", "1", "train.sh", "[1, 2]")
    stopped, queued = run["experiments"]
    assert (run["state"], stopped["state"], queued["state"]) == ("cancelled",) * 3
    assert "killed" not in stopped["reason"]
    assert "never" not in grid.logs(stopped["name"])
    grid("artifacts", run["name"])
    saved = {path.name: path.read_text() for path in grid.project.glob("grid_artifacts/*/*/*")}
    assert saved == dict.fromkeys(["last.ckpt", "copy"], "from a living worker")


def test_what_ignores_sigterm_is_killed_after_the_grace_period(grid):
    grid.write("run.yml", "compute: {train: {actions: {on_experiment_end: sleep 200}}}")
    grid.write("train.py", DETACHING)
    run = stop_when_ready(grid, "--config", "run.yml", "--grace", "0.3s", "train.py", "200")
    (one,) = run["experiments"]
    assert (one["state"], one["exit_code"]) == ("cancelled", 137)
    assert "killed after" in one["reason"]
    assert "Killed the action" in grid.logs(one["name"])
    assert not is_running(detached(grid, one))


def test_a_detached_process_does_not_outlive_a_script_that_succeeds(grid):
    grid.write("train.py", DETACHING)
    (one,) = grid.run("--grace", "0.3s", "train.py", "0")["experiments"]
    assert one["state"] == "succeeded"
    assert not is_running(detached(grid, one))


def test_a_running_end_action_gets_sigterm_and_exit_0_is_still_cancelled(grid):
    grid.write("run.yml", "compute: {train: {actions: {on_experiment_end: bash upload.sh}}}")
    grid.write("upload.sh", "trap 'echo warned; exit 0' TERM; echo ready; sleep 200 & wait")
    grid.write("train.sh", "true")
    (one,) = stop_when_ready(grid, "--config", "run.yml", "train.sh")["experiments"]
    assert one["state"] == "cancelled"
    assert "warned\n" in grid.logs(one["name"])


def test_a_build_can_be_stopped(grid):
    grid.write("train.sh", "true")
    run = grid.start("--setup", "echo building $$; exec sleep 200", "train.sh")

    def builder():
        lines = grid.logs(f"{run}-exp0", "--show-build-logs").splitlines()
        return [int(line.split()[1]) for line in lines if line.startswith("building ")]

    (pid,) = eventually(builder, "the build's output")
    grid("stop", "run", run)
    eventually(lambda: grid.states(run) == ["cancelled"])
    assert not is_running(pid)
