"""Tells processes that work from processes that wait."""

import contextlib
import os
import subprocess
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import psutil

from gridrun.spec.protocol import PLACEMENT_VARIABLE
from gridrun.spec.units import KIB

WINDOW_SECONDS = 60.0
_CPU_SHARE = 0.03  # of one core
_BYTES_A_SECOND = 100 * KIB
_GPU_PERCENT = 5

# These only show or serve. What they start counts by itself.
_VIEWERS = frozenset({"top", "htop", "btop", "nvtop", "nvitop", "watch", "tmux", "screen", "less"})
_EDITORS = ("/.vscode-server", "/.vscodium-server", "/.cursor-server", "/.windsurf-server")


@dataclass(frozen=True, kw_only=True)
class Process:
    pid: int
    started: float
    name: str
    program: str = ""
    cpu: float = 0  # seconds, with those of the children that it has outlived
    moved: int = 0  # bytes read and written


@dataclass(frozen=True, kw_only=True)
class Stretch:
    """What was done between two looks."""

    seconds: float
    cpu: float = 0
    moved: int = 0
    gpu: int = 0  # percent, of the busiest


def between(before: Sequence[Process], after: Sequence[Process], seconds: float) -> Stretch:
    earlier = {(one.pid, one.started): one for one in before}
    cpu, moved = 0.0, 0
    for one in after:
        if one.name.partition(":")[0] in _VIEWERS or any(at in one.program for at in _EDITORS):
            continue
        was = earlier.get((one.pid, one.started))
        cpu += max(0, one.cpu - (was.cpu if was else 0))
        moved += max(0, one.moved - (was.moved if was else 0))
    return Stretch(seconds=seconds, cpu=cpu, moved=moved)


def is_at_work(stretches: Sequence[Stretch]) -> bool:
    """Whether the last stretch was work, and no mere blip among those before it."""

    def is_enough(some: Sequence[Stretch]) -> bool:
        seconds = sum(one.seconds for one in some)
        return (
            sum(one.cpu for one in some) > _CPU_SHARE * seconds
            or sum(one.moved for one in some) > _BYTES_A_SECOND * seconds
        )

    last = stretches[-1:]
    return any(one.gpu >= _GPU_PERCENT for one in last) or (
        is_enough(last) and is_enough(stretches)
    )


class Watch:
    """Looks at all below this process's parent, which adopts whatever detaches."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._top = psutil.Process(os.getppid())
        self._stretches: list[Stretch] = []
        self._seen: list[Process] = []
        self._seen_at: float | None = None

    def look(self, ours: Collection[int]) -> bool:
        """Whether anything but `ours` has worked since the last look. It may block."""
        seen, now = self._processes(ours), time.monotonic()
        if self._seen_at is not None:
            self._stretches.append(between(self._seen, seen, now - self._seen_at))
        self._seen, self._seen_at = seen, now
        while sum(one.seconds for one in self._stretches[1:]) >= WINDOW_SECONDS:
            del self._stretches[0]
        return is_at_work(self._stretches) or is_at_work([Stretch(seconds=0, gpu=self._gpu())])

    def _processes(self, ours: Collection[int]) -> list[Process]:
        below: set[psutil.Process] = set()
        with contextlib.suppress(psutil.Error):
            below.update(self._top.children(recursive=True))
        if not psutil.LINUX and (placement := self._env.get(PLACEMENT_VARIABLE)):
            from gridrun.spec.strays import find_strays

            below.update(find_strays(placement))
        return [one for process in below if process.pid not in ours if (one := _read(process))]

    def _gpu(self) -> int:
        """By the driver's own program, since its library is built for the image's C library."""
        if not (devices := self._env.get("CUDA_VISIBLE_DEVICES")):
            return 0
        query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", f"--id={devices}"]
        try:
            done = subprocess.run(
                ["nvidia-smi", *query], env=self._env, capture_output=True, timeout=10
            )
        except (OSError, subprocess.TimeoutExpired):
            return 0
        lines = (line.strip() for line in done.stdout.splitlines())
        return max((int(line) for line in lines if line.isdigit()), default=0)


def _read(process: psutil.Process) -> Process | None:
    program, moved = "", 0
    try:
        with process.oneshot():
            with contextlib.suppress(psutil.AccessDenied, psutil.ZombieProcess):
                program = process.exe()
                if psutil.LINUX:
                    counters = process.io_counters()
                    moved = counters.read_chars + counters.write_chars
            return Process(
                pid=process.pid,
                started=process.create_time(),
                name=process.name(),
                program=program,
                cpu=sum(process.cpu_times()[:4]),
                moved=moved,
            )
    except (psutil.Error, OSError):
        return None
