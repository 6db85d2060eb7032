import os

import psutil
import pytest

from gridrun.backends.local import machine
from gridrun.spec.errors import InvalidInput

PHYSICAL = psutil.virtual_memory().total
V1 = "5:cpuset:/other\n4:memory:/jobs/7\n3:cpu,cpuacct:/jobs/7\n0::/\n"
V2 = "0::/jobs/7\n"


@pytest.fixture(autouse=True)
def no_overrides(monkeypatch):
    monkeypatch.delenv("GRID_LOCAL_CPUS", raising=False)
    monkeypatch.delenv("GRID_LOCAL_MEMORY", raising=False)


@pytest.mark.parametrize(
    ("files", "cpus", "memory"),
    [
        ({}, 8, PHYSICAL),
        ({"self": V2, "jobs/7/cpu.max": "max 100000\n", "jobs/7/memory.max": "max\n"}, 8, PHYSICAL),
        ({"self": V2, "jobs/7/cpu.max": "150000 100000\n", "jobs/7/memory.max": "64\n"}, 1.5, 64),
        ({"self": V2, "jobs/7/cpu.max": "9900 100\n", "jobs/memory.max": str(2**60)}, 8, PHYSICAL),
        ({"self": V2, "jobs/7/memory.max": "64", "jobs/memory.max": "32"}, 8, 32),
        ({"self": V2, "jobs/7/cpu.max": "400 100", "jobs/cpu.max": "200 100"}, 2, PHYSICAL),
        ({"self": V2, "cpu.max": "50 100", "memory.max": "16"}, 0.5, 16),
        ({"self": V1, "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 8, PHYSICAL),
        ({"self": V1, "cpu/cpu.cfs_quota_us": "300", "cpu/cpu.cfs_period_us": "100"}, 3, PHYSICAL),
        ({"self": V1, "memory/jobs/7/memory.limit_in_bytes": "4096\n"}, 8, 4096),
        ({"self": V1, "memory/other/memory.limit_in_bytes": "4096\n"}, 8, PHYSICAL),
        ({"self": "nonsense\n", "cpu.max": "1 0", "memory.max": "?"}, 8, PHYSICAL),
    ],
)
def test_the_tightest_limit_applies(tmp_path, monkeypatch, files, cpus, memory):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)
    assert (machine.usable_cpus(), machine.usable_memory()) == (cpus, memory)


def test_this_machine_has_some_of_both_with_or_without_affinity(monkeypatch):
    assert 0 < machine.usable_memory() <= PHYSICAL
    pinned = machine.usable_cpus()
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    assert 0 < pinned <= machine.usable_cpus() <= os.cpu_count()


def test_variables_override_the_machine(monkeypatch):
    monkeypatch.setenv("GRID_LOCAL_CPUS", "999.5")
    monkeypatch.setenv("GRID_LOCAL_MEMORY", "16T")
    assert (machine.usable_cpus(), machine.usable_memory()) == (999.5, 16 << 40)


@pytest.mark.parametrize("value", ["0", "0G", "-1", "nan", "inf", "lots"])
@pytest.mark.parametrize(
    ("name", "read"),
    [("GRID_LOCAL_CPUS", machine.usable_cpus), ("GRID_LOCAL_MEMORY", machine.usable_memory)],
)
def test_a_bad_override_is_refused_by_name(monkeypatch, name, read, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(InvalidInput, match=name):
        read()
