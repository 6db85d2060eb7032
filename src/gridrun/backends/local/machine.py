"""How many CPUs and how much memory this process and its children may use."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from gridrun.spec.errors import InvalidInput
from gridrun.spec.units import is_bare_number, parse_size

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def usable_cpus() -> float:
    """GRID_LOCAL_CPUS, else the least of the CPU affinity and the cgroups' quotas."""
    if override := os.environ.get("GRID_LOCAL_CPUS", "").strip():
        if not is_bare_number(override) or float(override) == 0:
            raise InvalidInput(
                f"GRID_LOCAL_CPUS is {override!r}, which is not a number above 0. "
                "Write it like 8 or 1.5."
            )
        return float(override)
    affinity = getattr(os, "sched_getaffinity", None)  # macOS has none.
    limits = [float(len(affinity(0)) if affinity else os.cpu_count() or 1)]
    for group in _cgroups("cpu"):
        match _limits_in(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(quota / period)
    return min(limits)


def usable_memory() -> int:
    """In bytes: GRID_LOCAL_MEMORY, else the least of physical memory and the cgroups' limits."""
    if override := os.environ.get("GRID_LOCAL_MEMORY", "").strip():
        size = parse_size(override, "GRID_LOCAL_MEMORY")
        if size == 0:
            raise InvalidInput(
                f"GRID_LOCAL_MEMORY is {override!r}, in which nothing can run. Write it like 16G."
            )
        return size
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _cgroups("memory"):
        limits += _limits_in(group, "memory.max", "memory.limit_in_bytes")
    return min(limits)


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's cgroup and its ancestors, whose limits all apply.

    A container may have its own cgroup mounted as the top one, so some of these may not exist.
    """
    for line in _read(_MEMBERSHIP).splitlines():
        controllers, _, name = line.partition(":")[2].partition(":")
        if controllers and controller not in controllers.split(","):
            continue
        top = _CGROUPS / controller if controllers else _CGROUPS  # Version 2 names none.
        own = PurePosixPath(name.lstrip("/"))
        yield from (top / group for group in (own, *own.parents))


def _limits_in(group: Path, *names: str) -> list[int]:
    """The positive numbers in these files. No limit is written as `max` or -1."""
    words = (word for name in names for word in _read(group / name).split())
    return [int(word) for word in words if word.isdecimal() and int(word) > 0]


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
