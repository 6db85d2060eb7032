"""Logs are live, keep their bytes, and hold no secret."""

import shutil
import subprocess

import pytest

from tests.support.grid import eventually
from tests.support.needs import missing

SECRET = "hunter2-0123456789"

NEVER_FLUSHING = {
    "train.py": """
        import os, sys, time
        print("first")
        while not os.path.exists(sys.argv[1]):
            time.sleep(0.02)
        print("second")
        """,
    "train.sh": """
        (echo fist; until test -e "$1"; do sleep 0.02; done; echo second) | sed s/fist/first/
        """,
    "train.c": """
        #include <stdio.h>
        #include <unistd.h>
        int main(int count, char **args) {
            puts("first");
            while (access(args[1], F_OK)) usleep(20000);
            puts("second");
        }
        """,
}


@pytest.mark.parametrize("script", NEVER_FLUSHING)
def test_a_program_that_never_flushes_is_followed_live(grid, tmp_path, script):
    grid.write(script, NEVER_FLUSHING[script])
    if script == "train.c":
        if not shutil.which("cc"):
            missing("a C compiler", "install gcc or clang")
        subprocess.run(["cc", "-o", "train", script], cwd=grid.project, check=True)
        script = "./train"
    run = grid.start(script, tmp_path / "go")
    with grid.spawn("logs", "-f", f"{run}-exp0") as following:
        try:
            assert following.stdout.readline() == b"first\n"
        finally:
            (tmp_path / "go").touch()
        assert following.stdout.read() == b"second\n"
    eventually(lambda: grid.states(run) == ["succeeded"])


@pytest.mark.parametrize("command", [["train.py"], ["train.sh"]], ids=["pipe", "terminal"])
def test_bars_colour_split_characters_and_binary_keep_their_bytes(grid, command):
    pieces = [b"10%\r50%\r", b"\x1b[31mred\x1b[0m\r\n\xe2\x82", b"\xac\n", bytes(range(256))]
    grid.write(
        "train.py",
        f"""
        import os, sys
        for number, piece in enumerate({pieces}):
            os.write(1 + number % 2, piece)
        sys.stdout.write("".join(f"\\n{{line}}" for line in range(300_000)))
        sys.exit(len(sys.stdin.read()))
        """,
    )
    grid.write("train.sh", "python train.py")
    (one,) = grid.run(*command)["experiments"]
    assert one["state"] == "succeeded"
    written = b"".join([*pieces, *(b"\n%d" % line for line in range(300_000))])
    assert grid("logs", one["name"], text=False).stdout == written
    assert grid.logs(one["name"], "-l", "2") == "299998\n299999"
    assert "\u20ac" in grid.json("logs", one["name"])["log"]


def test_a_forwarded_variable_is_shown_nowhere_and_goes_with_its_run(own_grid):
    grid = own_grid
    grid.write(
        "train.py",
        """
        import os, time
        token = os.environ["TOKEN"]
        print(len(token), os.environ["PLAIN"], token[:5], end="")
        time.sleep(0.05)
        print(token[5:])
        raise RuntimeError(f"{token} was refused")
        """,
    )
    caller = {"TOKEN": SECRET, "PLAIN": "passes", "UNNAMED": "never-printed-" + SECRET[::-1]}
    setup = "echo using $TOKEN"
    runs = [
        grid.run("--env", "TOKEN", "--setup", action, "train.py", "[1, 2]", env=caller)
        for action in (setup, f"{setup}; false")
    ]
    for one in runs[0]["experiments"]:
        assert f"{len(SECRET)} passes ********\n" in grid.logs(one["name"])
        assert "******** was refused" in one["reason"]
    for one in runs[1]["experiments"]:
        assert "using ********" in one["reason"]
    assert runs[0]["environment"]["variables"] == {"TOKEN": "********"}
    assert SECRET not in str(runs)

    def holding(text):
        files = (path for path in grid.home.rglob("*") if path.is_file() and not path.is_symlink())
        return [path for path in files if text.encode() in path.read_bytes()]

    eventually(lambda: len(grid.processes()) == 1, "the agents' exit")
    grid("server", "stop")
    private = holding(SECRET)
    assert [path.stat().st_mode & 0o777 for path in private] == [0o600, 0o600]
    assert holding(caller["UNNAMED"]) == private
    assert not any(path.name.startswith("grid.db") for path in private)
    grid("delete", "run", "--yes", *(run["name"] for run in runs))
    eventually(lambda: not any(path.exists() for path in private))
