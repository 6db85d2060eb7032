"""Times 200 trivial trials, two at a time, under `grid run --wait` and under `xargs -P2`.

Both run the same script with the same Python, in turns. The script only prints its argument, so
all that differs is the cost of gridrun. Exits 1 if a ratio misses its target.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRIALS = 200
TARGETS = {1: 2.0, 2000: 3.0}  # by the number of files in the project
SCRIPT = "import sys\nprint(sys.argv[2])\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    print("| Project | `xargs -P2` | `grid run` | Ratio | Target | With the server's start |")
    print("|---|---|---|---|---|---|")
    met = True
    for files, target in TARGETS.items():
        with tempfile.TemporaryDirectory() as folder:
            loop, warm, cold = measure(Path(folder), files, rounds)
        met &= warm / loop <= target
        print(
            f"| {files:,} file{'s' * (files > 1)} | {loop:.2f} s | {warm:.2f} s "
            f"| {warm / loop:.2f}x | {target:g}x | {cold / loop:.2f}x |"
        )
    sys.exit(0 if met else 1)


def measure(folder: Path, files: int, rounds: int) -> tuple[float, ...]:
    """Median seconds for the shell loop, for a running server, and for one that must start."""
    project = make_project(folder / "project", files)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "GRID_HOME": str(folder / "home")}
    # Without byte code, a checkout would be compiled at each start, as no installed package is.
    for variable in ("GRID_URL", "PYTHONDONTWRITEBYTECODE"):
        env.pop(variable, None)

    def timed(command: str) -> float:
        started = time.perf_counter()
        subprocess.run(command, shell=True, cwd=project, env=env, check=True, capture_output=True)
        return time.perf_counter() - started

    loop = f"seq 0 {TRIALS - 1} | xargs -P2 -n1 python trial.py --x"
    grid = f"grid run --wait --gpus 0 --max_parallel 2 trial.py --x 'range({TRIALS})'"
    times = []
    try:
        for _ in range(rounds):
            timed("grid server stop")
            cold, warm = timed(grid), timed(grid)
            timed("grid server stop")
            times.append((timed(loop), warm, cold))
    finally:
        timed("grid server stop")
    return tuple(map(statistics.median, zip(*times, strict=True)))


def make_project(project: Path, files: int) -> Path:
    project.mkdir()
    (project / "trial.py").write_text(SCRIPT)
    for number in range(files - 1):
        module = project / f"package{number % 40}" / f"module{number}.py"
        module.parent.mkdir(exist_ok=True)
        module.write_text(f"VALUE = {number}\n" * 300)
    subprocess.run("git init -q && git add .", shell=True, cwd=project, check=True)
    return project


if __name__ == "__main__":
    main()
