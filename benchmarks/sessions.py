"""Times creating, pausing and resuming a Session on `local`, beside a bare `jupyter lab` start.

A start lasts until JupyterLab's page has come, for a Session through the gateway. Exits 1 if a
resume misses its target.
"""

import argparse
import contextlib
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

TARGET = 2.0
FILES, FILE_BYTES = 10_000, 20_000
FILL = f"""
import os
for number in range({FILES}):
    os.makedirs(f"work/{{number % 100}}", exist_ok=True)
    with open(f"work/{{number % 100}}/{{number}}", "wb") as file:
        file.write(os.urandom({FILE_BYTES}))
"""
FULL = f"{FILES:,} files"
BARE = "A bare `jupyter lab`"
WITH_TARGET = ("Resume", f"Resume, {FULL}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        times = Bench(Path(folder)).measure(rounds)
    print("| | Time | Ratio | Target |\n|---|---|---|---|")
    for what, seconds in times.items():
        target = f"{TARGET:g}x " if what in WITH_TARGET else ""
        print(f"| {what} | {seconds:.2f} s | {seconds / times[BARE]:.2f}x | {target}|")
    print(f"\nThe load average at the end was {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores.")
    sys.exit(0 if all(times[what] <= TARGET * times[BARE] for what in WITH_TARGET) else 1)


class Bench:
    def __init__(self, folder: Path) -> None:
        self._folder, self._times = folder, defaultdict[str, list[float]](list)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._env = os.environ | {"PATH": path, "GRID_HOME": str(folder / "home")}
        # Without byte code, a checkout would be compiled at each start, as no installed package is.
        for variable in ("GRID_URL", "PYTHONDONTWRITEBYTECODE"):
            self._env.pop(variable, None)

    def measure(self, rounds: int) -> dict[str, float]:
        """Median seconds. A round before the first warms the caches, and is not counted."""
        try:
            self._grid("server", "start")
            for _ in range(1 + rounds):
                try:
                    self._round()
                finally:
                    self._grid("session", "delete", "bench", "--yes")
        finally:
            self._grid("server", "stop")
        return {what: statistics.median(times[1:]) for what, times in self._times.items()}

    def _round(self) -> None:
        self._start_bare()
        self._start("Create", "create", "--name", "bench", "--gpus", "0", "--wait")
        self._pause("Pause")
        self._start("Resume", "resume", "bench")
        self._grid("session", "exec", "bench", "--", "python", "-c", FILL)
        self._pause(f"Pause, {FULL} new")
        self._start_bare()
        self._start(f"Resume, {FULL}", "resume", "bench")
        self._pause(f"Pause, {FULL} unchanged")
        shutil.rmtree(self._folder / "home/local/kept")
        self._start(f"Resume, {FULL} from the store", "resume", "bench")

    def _start(self, what: str, *command: str) -> None:
        with self._timed(what):
            fetch_lab(json.loads(self._grid("-o", "json", "session", *command))["jupyter_url"])

    def _pause(self, what: str) -> None:
        with self._timed(what):
            self._grid("session", "pause", "bench")

    def _start_bare(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        (home := self._folder / "bare").mkdir(exist_ok=True)
        flags = ["--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}"]
        env = self._env | {"HOME": str(home), "JUPYTER_TOKEN": (token := os.urandom(16).hex())}
        with contextlib.ExitStack() as stack, self._timed(BARE):
            argv = ["jupyter", "lab", *flags]
            # As an agent is: Linux shares a busy CPU out between such groups of processes.
            lab = subprocess.Popen(
                argv, cwd=home, env=env, stderr=subprocess.DEVNULL, start_new_session=True
            )
            stack.enter_context(lab)
            stack.callback(lab.terminate)
            while lab.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.01)
            fetch_lab(f"http://127.0.0.1:{port}/lab?token={token}")

    def _grid(self, *args: str) -> str:
        done = subprocess.run(
            ["grid", *args], cwd=self._folder, env=self._env, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(done.stderr)
        return done.stdout

    @contextlib.contextmanager
    def _timed(self, what: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._times[what].append(time.perf_counter() - started)


def fetch_lab(url: str) -> None:
    browser = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    )
    with browser.open(url, timeout=60) as page:
        if b"jupyter-config-data" not in page.read():
            sys.exit("What came is not JupyterLab's page.")


if __name__ == "__main__":
    main()
