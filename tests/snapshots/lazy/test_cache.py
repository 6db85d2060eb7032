import os
import subprocess
import sys

import pytest

from gridrun.snapshots.lazy.cache import DiskCache, Filled

UNIT = 4096


def fill(cache, name, evict=False):
    return cache.fill(name, UNIT, lambda: name.encode().ljust(UNIT), evict=evict, wait=False)


def test_the_unit_used_least_recently_is_evicted(tmp_path):
    cache = DiskCache(tmp_path, 3 * UNIT)
    for age, name in enumerate("abc"):
        fill(cache, name)
        os.utime(tmp_path / name, (age, age))
    assert fill(cache, "d") is Filled.NO_ROOM
    assert cache.read("a", 0, 1) == b"a"
    assert fill(cache, "d", evict=True) is Filled.DONE
    assert sorted(os.listdir(tmp_path)) == ["a", "c", "d", "ledger"]


def test_a_unit_that_is_being_fetched_is_busy_and_is_not_evicted(tmp_path):
    cache, other = DiskCache(tmp_path, UNIT), DiskCache(tmp_path, UNIT)
    seen = []

    def fetch():
        seen.extend([fill(other, "a"), fill(other, "b", evict=True), other.read("a", 0, 1)])
        return b"whole"

    cache.fill("a", UNIT, fetch, evict=False, wait=True)
    assert seen == [Filled.BUSY, Filled.NO_ROOM, None]
    assert other.read("a", 0, 9) == b"whole"


def test_a_failed_fetch_gives_its_room_back(tmp_path):
    cache = DiskCache(tmp_path, UNIT)
    with pytest.raises(ZeroDivisionError):
        cache.fill("a", UNIT, lambda: 1 / 0, evict=False, wait=True)
    assert fill(cache, "b") is Filled.DONE


@pytest.mark.parametrize(("name", "evict"), [("a", False), ("b", True)])
def test_what_a_killed_process_left_is_unused_and_reclaimed(tmp_path, name, evict):
    code = f"""
import os, pathlib
from gridrun.snapshots.lazy.cache import DiskCache
cache = DiskCache(pathlib.Path({str(tmp_path)!r}), {UNIT})
cache.fill("a", {UNIT}, lambda: os.kill(os.getpid(), 9), evict=False, wait=True)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    cache = DiskCache(tmp_path, UNIT)
    assert cache.read("a", 0, 1) is None
    assert fill(cache, name, evict) is Filled.DONE
    assert sorted(os.listdir(tmp_path)) == [name, "ledger"]


def test_a_ledger_from_another_boot_is_counted_again(tmp_path):
    fill(DiskCache(tmp_path, UNIT), "a")
    (tmp_path / "ledger").write_bytes(b"x" * 36)
    assert not DiskCache(tmp_path, UNIT).has_room()
