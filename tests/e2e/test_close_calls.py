"""Processes that end at the worst moment."""

import time

import psutil

from tests.support.grid import eventually


def test_a_supervisor_killed_between_commands_costs_one_attempt(grid):
    grid.write(
        "train.sh",
        """
        [ $GRID_ATTEMPT = 1 ] || exit 0
        supervisor=$PPID; trap '' TERM; (sleep 1; kill -9 $supervisor) &
        """,
    )
    (only,) = grid.run("--auto_resume", "train.sh")["experiments"]
    assert (only["state"], only["attempts"]) == ("succeeded", 2)


def test_a_file_cut_off_by_a_death_that_is_not_known_yet_is_not_resumed_from(grid):
    grid.write(
        "train.py",
        """
        import os, pathlib, time
        if os.environ["GRID_ATTEMPT"] != "1":
            raise SystemExit(pathlib.Path("ckpt").read_text() != "whole")
        pathlib.Path("ckpt").write_text("whole")
        while not os.path.exists(os.environ["GO"]):
            time.sleep(0.02)
        file = open("ckpt", "w")
        print("ha", file=file, flush=True)
        print(os.getpid(), os.getppid())
        time.sleep(200)
        """,
    )
    env = {"GRID_SYNC_INTERVAL": "0.2s", "GO": str(grid.project / "go")}
    run = grid.start("--auto_resume", "--retries", "1", "train.py", env=env)
    eventually(lambda: [one for one in grid.json("artifacts", run, "--list") if one["bytes"] == 5])
    grid.write("go")
    script, supervisor = (
        psutil.Process(int(p)) for p in eventually(lambda: grid.logs(run).split())
    )
    supervisor.suspend()
    script.kill()
    time.sleep(0.8)  # room for syncs, which must not take the closed file for a finished one
    supervisor.resume()
    assert grid.json("wait", run)["experiments"][0]["attempts"] == 2


def test_at_a_shutdown_the_server_stays_for_what_scripts_save(own_grid):
    own_grid.write(
        "train.py",
        """
        import os, pathlib, signal, time
        if os.environ["GRID_ATTEMPT"] != "1":
            raise SystemExit(not pathlib.Path("ckpt").exists())
        def save(*_):
            time.sleep(3)
            pathlib.Path("ckpt").write_text("saved")
            os._exit(0)
        signal.signal(signal.SIGTERM, save)
        print("ready")
        time.sleep(200)
        """,
    )
    run = own_grid.start("--auto_resume", "train.py")
    eventually(lambda: own_grid.logs(run))
    for process in own_grid.processes():
        if process.cmdline()[3:4] in (["gridrun.server"], ["gridrun.agent"]):
            process.terminate()
    eventually(lambda: not own_grid.processes(), "the end of every process")
    own_grid("wait", run)
    timeline = own_grid.json("status", f"{run}-exp0")["timeline"]
    assert [one["outcome"] for one in timeline] == ["preempted", "succeeded"]
