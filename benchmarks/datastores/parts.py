"""The measurements. Each part yields the rows of its targets."""

import shutil
import statistics
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import peers
from rig import grid, timed
from sources import TINY, Sources, change_one_percent, chill, warm

_MEMORY_MB = 300
_LINEAR = 1.2  # how much more a file may cost among ten times as many
_WARM_EPOCHS = 15


class Row(NamedTuple):
    what: str
    ours: str
    peer: str
    value: float
    at_least: float | None = None
    at_most: float | None = None
    unit: str = "x"

    @property
    def is_met(self) -> bool:
        return (self.at_least or 0) <= self.value <= (self.at_most or self.value)


@dataclass(frozen=True)
class Bench:
    sources: Sources
    scratch: Path
    rounds: int
    shrink: int

    def new_folder(self) -> Path:
        """It stays until the end: on ext4, files are slow to create after many were deleted."""
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def tree(self, files: int, *sizes: tuple[int, int]) -> Path:
        return self.sources.tree(files // self.shrink, *sizes)

    def medians(self, measure: Callable[[], Iterable[float]]) -> list[float]:
        rounds = [tuple(measure()) for _ in range(self.rounds)]
        return [statistics.median(column) for column in zip(*rounds, strict=True)]


def dvc(bench: Bench) -> Iterator[Row]:
    source = bench.tree(10_000)

    def measure() -> Iterator[float]:
        with grid(bench.new_folder(), on_minio=True) as ours:
            warm(source)
            yield ours.create(source).seconds

    (ours,) = bench.medians(measure)
    theirs = peers.dvc_add_and_push(source, bench.new_folder())
    peer = f"`dvc add` and `push`: {theirs:.1f} s"
    yield Row("Create on MinIO, the subset", f"{ours:.2f} s", peer, theirs / ours, at_least=20)


def local(bench: Bench) -> Iterator[Row]:
    source = bench.tree(50_000)

    def measure() -> Iterator[float]:
        warm(source)
        yield timed("cp", "-r", source, bench.new_folder()).seconds
        yield from _two_versions(bench, source, on_minio=False)

    copy, first, second = bench.medians(measure)
    peer = f"`cp -r`: {copy:.2f} s"
    yield Row("Create, local store", f"{first:.2f} s", peer, first / copy, at_most=2)
    yield Row("1% changed, local store", f"{second:.2f} s", peer, second / copy, at_most=0.5)


def changed(bench: Bench) -> Iterator[Row]:
    source = bench.tree(50_000)
    first, second = bench.medians(lambda: _two_versions(bench, source, on_minio=True))
    peer = f"The first version: {first:.2f} s"
    yield Row("1% changed, MinIO", f"{second:.2f} s", peer, second / first, at_most=0.2)


def warm_epoch(bench: Bench) -> Iterator[Row]:
    source = bench.tree(50_000)
    with grid(bench.new_folder(), on_minio=True) as ours:
        ours.create(source)
        ours.create(source, "--hpd", name="lazy")
        ours.read(0, "grid:data")
        report = ours.read(1 + _WARM_EPOCHS, "grid:data", "grid:lazy", source)
    if len({epoch["bytes"] for epochs in report["epochs"] for epoch in epochs}) != 1:
        raise SystemExit("The Datastore and its source gave different numbers of bytes.")
    filled, lazy, disk = (
        report["files"] / statistics.median(epoch["seconds"] for epoch in epochs[1:])
        for epochs in report["epochs"]
    )
    peer = f"Local disk: {disk:,.0f} files/s"
    yield Row("Warm epoch", f"{filled:,.0f} files/s", peer, filled / disk, at_least=0.9)
    yield Row("Warm epoch, `--hpd`", f"{lazy:,.0f} files/s", peer, lazy / disk)


def cold_epoch(bench: Bench) -> Iterator[Row]:
    source, subset = bench.tree(50_000), bench.tree(2_000)

    def measure() -> Iterator[float]:
        with grid(bench.new_folder(), on_minio=True) as ours:
            ours.create(source, "--hpd")
            report = ours.read(1, "grid:data")
        yield report["files"] / _whole_time(report)
        yield report["first_byte_at"] - report["started_at"]
        report = peers.read_through_rclone(subset, bench.new_folder())
        yield report["files"] / report["epochs"][0][0]["seconds"]
        yield report["first_byte_at"] - report["started_at"]

    ours, our_wait, theirs, their_wait = bench.medians(measure)
    peer = f"`rclone mount`: {theirs:,.0f} files/s"
    yield Row("Cold epoch, `--hpd`", f"{ours:,.0f} files/s", peer, ours / theirs, at_least=20)
    peer = f"`rclone mount`: {their_wait:.2f} s"
    yield Row("First byte, `--hpd`", f"{our_wait:.2f} s", peer, our_wait, at_most=1, unit=" s")


def million(bench: Bench) -> Iterator[Row]:
    few, many = bench.tree(100_000, TINY), bench.tree(1_000_000, TINY)
    small, large = (_life_of(bench, source) for source in (few, many))
    for step, seconds in large.seconds.items():
        peer, ratio = f"A tenth of them: {small.seconds[step]:.2f} s", seconds / small.seconds[step]
        yield Row(f"A million files: {step}", f"{seconds:.1f} s", peer, ratio, at_most=10 * _LINEAR)
    yield from _memory_rows("A million files", large)


def flat(bench: Bench) -> Iterator[Row]:
    source = bench.sources.flat(1_000_000 // bench.shrink)
    yield from _memory_rows("A million in one folder", _life_of(bench, source), with_times=True)


def large_file(bench: Bench) -> Iterator[Row]:
    source = bench.sources.one_file(5 * 10**9 // bench.shrink)
    yield from _memory_rows("A 5 GB file", _life_of(bench, source), with_times=True)


class _Life(NamedTuple):
    seconds: dict[str, float]  # by step
    memory: dict[str, int]  # by process


def _life_of(bench: Bench, source: Path) -> _Life:
    """Store a source on MinIO, again unchanged, and attach it both filled and lazily."""
    chill(source)
    with grid(bench.new_folder(), on_minio=True) as ours:
        first, again = ours.create(source), ours.create(source, "--hpd")
        lazy, filled = ours.read(1, "grid:data:2"), ours.read(0, "grid:data:1")
        server = ours.servers_peak_memory()
    seconds = {
        "create": first.seconds,
        "create unchanged": again.seconds,
        "lazy epoch": _whole_time(lazy),
        "fill the cache": filled["first_byte_at"] - filled["started_at"],
    }
    memory = {
        "client": max(first.memory, again.memory),
        "server": server,
        "agent, filling": filled["agent_memory"],
        "agent, lazy": lazy["agent_memory"],
    }
    return _Life(seconds, memory)


def _memory_rows(what: str, life: _Life, *, with_times: bool = False) -> Iterator[Row]:
    for step, seconds in life.seconds.items() if with_times else ():
        yield Row(f"{what}: {step}", f"{seconds:.1f} s", "", seconds, unit=" s")
    for process, size in life.memory.items():
        ours = f"{size / 1e6:.0f} MB"
        yield Row(f"{what}: {process}", ours, "", size / 1e6, at_most=_MEMORY_MB, unit=" MB")


def _two_versions(bench: Bench, source: Path, *, on_minio: bool) -> Iterator[float]:
    with grid(folder := bench.new_folder(), on_minio=on_minio) as ours:
        warm(source)
        yield ours.create(source).seconds
        change_one_percent(source)
        yield ours.create(source).seconds
    shutil.rmtree(folder / "home/store")


def _whole_time(report: dict[str, Any]) -> float:
    """From the Experiment's start to the end of its first epoch."""
    return report["epochs"][0][0]["ended_at"] - report["started_at"]
