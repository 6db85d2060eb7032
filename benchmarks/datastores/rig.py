"""What the parts run on: a private network, MinIO behind a delay, and a gridrun server."""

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
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
TOOLS = HERE.parents[1] / ".tools"
DELAY = 0.020
# The network is private, so the ports are free.
DIRECT, DELAYED = "http://127.0.0.1:9000", "http://127.0.0.1:9001"

_KEY_ID, _SECRET = "dummy-key-id", "dummy-secret-key"
_INSIDE = "DATASTORES_BENCHMARK_IS_ISOLATED"


class Cost(NamedTuple):
    seconds: float
    memory: int  # peak resident bytes


def isolate() -> None:
    """Run this program again with only loopback, its own mounts, and none of the caller's keys."""
    if _INSIDE in os.environ:
        run("ip", "link", "set", "lo", "up")
        return
    path = [Path(sys.executable).parent, os.environ["PATH"], "/usr/sbin", "/sbin"]
    variables = {
        _INSIDE: "1",
        "PATH": os.pathsep.join(map(str, path)),
        "TMPDIR": tempfile.gettempdir(),
        "LANG": "C.UTF-8",
        "AWS_ACCESS_KEY_ID": _KEY_ID,
        "AWS_SECRET_ACCESS_KEY": _SECRET,
        "AWS_ENDPOINT_URL": DELAYED,
        "AWS_EC2_METADATA_DISABLED": "true",
        "DVC_NO_ANALYTICS": "1",
    }
    as_root = ["--map-root-user"] if os.geteuid() else []
    command = ["unshare", *as_root, "--net", "--mount", sys.executable, *sys.argv]
    os.execvpe("unshare", command, variables)


def is_isolated() -> bool:
    return _INSIDE in os.environ


def run(*command: str | Path, cwd: Path | None = None, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def timed(*command: str | Path, cwd: Path | None = None, env: dict[str, str] | None = None) -> Cost:
    os.sync()  # so that no tool waits for another's writes
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=cwd, env=env, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            sys.exit(f"{' '.join(map(str, command))} failed:\n{output.read()}")
    return Cost(seconds, usage.ru_maxrss * 1024)


@contextlib.contextmanager
def running(*command: str | Path, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def minio(folder: Path) -> Iterator[None]:
    """MinIO at DIRECT and at DELAYED, with the bucket `bench`."""
    variables = {
        "HOME": str(folder),
        "MINIO_ROOT_USER": _KEY_ID,
        "MINIO_ROOT_PASSWORD": _SECRET,
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CI_CD": "1",  # lets it use a folder on the root disk
    }
    server = (TOOLS / "minio/bin/minio", "server", "--quiet", "--address", "127.0.0.1:9000", folder)
    with socket.create_server(("127.0.0.1", 9001), backlog=1024) as listener:
        descriptor = listener.fileno()
        proxy = (sys.executable, HERE / "delay.py", str(descriptor), "9000", str(DELAY))
        with (
            running(*server, env=os.environ | variables, stdout=subprocess.DEVNULL),
            running(*proxy, pass_fds=[descriptor]),
        ):
            deadline = time.monotonic() + 60
            while _ping(DIRECT) is None and time.monotonic() < deadline:
                time.sleep(0.1)
            run(*rclone("mkdir", ":s3:bench"))
            yield


def rclone(*arguments: str | Path, endpoint: str = DIRECT) -> tuple[str | Path, ...]:
    return (
        *(TOOLS / "rclone/bin/rclone", "--config", "/dev/null", "--s3-provider", "Minio"),
        *("--s3-env-auth", "--s3-endpoint", endpoint),
        *arguments,
    )


def describe_proxy(large_file: Path) -> str:
    """What it adds to a request, and how fast one object comes with it and without."""
    added = statistics.median((_ping(DELAYED) or 0) - (_ping(DIRECT) or 0) for _ in range(21))
    run(*rclone("copyto", large_file, ":s3:bench/probe"))
    url = run(*rclone("link", "--expire", "1h", ":s3:bench/probe")).strip()

    def rate(endpoint: str) -> float:
        # The signature covers the Host header.
        request = urllib.request.Request(url.replace(DIRECT, endpoint))
        request.add_header("Host", DIRECT.removeprefix("http://"))
        started, block = time.perf_counter(), bytearray(2**20)
        with urllib.request.urlopen(request) as answer:
            while answer.readinto(block):
                pass
        return large_file.stat().st_size / (time.perf_counter() - started) / 1e6

    delayed, direct = (max(rate(one) for _ in range(3)) for one in (DELAYED, DIRECT))
    return (
        f"The proxy adds {added * 1000:.1f} ms to a request. One object comes through it at "
        f"{delayed:,.0f} MB/s, and at {direct:,.0f} MB/s without it."
    )


@dataclass(frozen=True)
class Grid:
    folder: Path
    variables: dict[str, str]

    def create(self, source: Path, *flags: str, name: str = "data") -> Cost:
        command = ("grid", "datastore", "create", source, "--name", name, *flags)
        return timed(*command, env=self.variables)

    def read(self, rounds: int, *folders: str | Path) -> dict[str, Any]:
        """The report of epoch.py, with the time at which its Experiment started."""
        name = f"epoch-{time.monotonic_ns()}"
        script = ("epoch.py", str(rounds), *folders)
        os.sync()
        self._grid("run", "--wait", "--gpus", "0", "--name", name, *script)
        lines = self._grid("logs", f"{name}-exp0").splitlines()
        if any("fetched whole" in line or "mounted lazily, because" in line for line in lines):
            sys.exit("The Datastore was not attached in the way asked for:\n" + "\n".join(lines))
        (experiment,) = json.loads(self._grid("-o", "json", "status", name))["experiments"]
        report = json.loads(next(line for line in lines if line.startswith("{")))
        return report | {"started_at": datetime.fromisoformat(experiment["started_at"]).timestamp()}

    def servers_peak_memory(self) -> int:
        server = json.loads((self.folder / "home/server/server.json").read_text())["pid"]
        status = Path(f"/proc/{server}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    def _grid(self, *arguments: str | Path) -> str:
        return run("grid", *arguments, cwd=self.folder / "project", env=self.variables)


@contextlib.contextmanager
def grid(folder: Path, *, on_minio: bool) -> Iterator[Grid]:
    """A running server with an empty store and an empty cache."""
    (folder / "project").mkdir()
    shutil.copy(HERE / "epoch.py", folder / "project")
    variables = os.environ | {"GRID_HOME": str(folder / "home")}
    if on_minio:
        variables["GRID_STORE"] = f"s3://bench/{folder.name}"
    run("grid", "server", "start", env=variables)
    try:
        yield Grid(folder, variables)
    finally:
        run("grid", "server", "stop", env=variables)


def _ping(endpoint: str) -> float | None:
    started = time.perf_counter()
    try:
        urllib.request.urlopen(f"{endpoint}/minio/health/cluster").close()
    except OSError:
        return None
    return time.perf_counter() - started
