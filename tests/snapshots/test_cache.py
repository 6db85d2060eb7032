import contextlib
import os
import shutil
from types import SimpleNamespace

import pytest

from gridrun.snapshots.cache import Cache, Card
from gridrun.snapshots.filling import Filler, is_ready
from gridrun.snapshots.reader import Snapshot
from tests.support.storage import make_tree, picture

SIZE = 100 * 4096


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "cache")


@pytest.fixture
def source(tmp_path):
    return make_tree(tmp_path / "source", {name: os.urandom(SIZE) for name in "abc"})


@pytest.fixture
def fill(cache, depot):
    def fill(snapshot, *, guarded=True, on_progress=lambda files, size: None):
        entry = cache.entry("team", snapshot)
        with entry.in_use(lambda: None):
            return Filler(
                cache=cache,
                entry=entry,
                family="cats",
                guarded=guarded,
                open_snapshot=lambda manifest: Snapshot.fetch(depot, snapshot, manifest),
                tick=lambda: None,
                on_progress=on_progress,
            ).fill()

    return fill


def stop_after_a_file(files, size):
    if files:
        raise InterruptedError


def test_a_fill_that_was_cut_off_goes_on_and_trusts_no_unfinished_file(cache, depot, source, fill):
    snapshot = depot.store(source).id
    with pytest.raises(InterruptedError):
        fill(snapshot, on_progress=stop_after_a_file)
    entry = cache.entry("team", snapshot)
    assert not is_ready(entry)
    # As kill -9 leaves it after the last write: all its bytes, but neither its mode nor its time.
    shutil.copyfile(source / "b", entry.content / "b")
    (entry.content / "b").chmod(0o600)
    assert fill(snapshot).files == 2
    assert picture(entry.content) == picture(source)


def test_a_fill_that_was_cut_off_is_not_refused_for_the_disk_that_it_took(
    cache, depot, source, fill, monkeypatch
):
    snapshot = depot.store(source).id
    content = cache.entry("team", snapshot).content

    def disk_usage(_):
        return SimpleNamespace(free=6 * SIZE - sum(f.stat().st_size for f in content.glob("*")))

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    with pytest.raises(InterruptedError):
        fill(snapshot, on_progress=stop_after_a_file)
    assert fill(snapshot).files == 2


def test_two_versions_never_both_count_their_files_as_the_others(cache, depot, source, fill):
    first, second = depot.store(source).id, depot.store(source).id
    fill(first)
    fill(second)
    assert cache.clear(first)[1] == 0
    assert fill(first).files == 0
    assert cache.clear() == (3 * SIZE, 0)


def test_a_write_during_a_repair_is_repaired_by_the_next(cache, depot, source, fill):
    snapshot = depot.store(source).id
    fill(snapshot, guarded=False)
    entry = cache.entry("team", snapshot)

    def spoil(name):
        (file := entry.content / name).chmod(0o644)
        file.write_bytes(b"spoiled")
        while file.stat().st_ctime_ns <= entry.card().checked_ns:
            file.touch()

    spoil("c")
    fill(snapshot, guarded=False, on_progress=lambda files, size: files and spoil("a"))
    fill(snapshot, guarded=False)
    for name in "abc":
        assert (entry.content / name).read_bytes() == (source / name).read_bytes()
    assert fill(snapshot, guarded=False) is None


def test_an_entry_counts_as_used_when_its_user_lets_go(cache):
    with contextlib.ExitStack() as held:
        held.enter_context((entry := cache.entry("team", "long")).in_use(lambda: None))
        entry.folder.mkdir()
        cache.reserve(entry, Card(), lambda: None)
        os.utime(entry.lock_file("use"), (1, 1))
    assert entry.last_used() > 1
