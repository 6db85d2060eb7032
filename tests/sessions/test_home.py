"""A home folder against a real store."""

import errno
import mmap
import os
import socket
import sys
import time

import pytest

from gridrun.agent.sessions import home as home_module
from gridrun.agent.sessions.home import HomeFolder
from gridrun.snapshots.writer import SnapshotWriter
from gridrun.spec.errors import GridError, Unavailable


def contents(root):
    def of(path):
        status = path.lstat()
        if path.is_symlink():
            return os.readlink(path)
        return status.st_mode, path.is_file() and (path.read_bytes(), status.st_mtime_ns)

    return {path.relative_to(root): of(path) for path in root.rglob("*")}


@pytest.fixture
def saves():
    return []


@pytest.fixture
def open_home(depot, tmp_path, saves, monkeypatch):
    monkeypatch.setattr(home_module, "_TICK_NS", 0)

    def open_on(machine):
        home = HomeFolder(tmp_path / machine / "home", depot, saves.append)
        home.bring_back(saves[-1] if saves else None, lambda folder: None, lambda: None)
        return home

    return open_on


def next_tick(path):
    """Until a change to a file would show in its ctime."""
    began = time.time_ns()
    while (path.parent / "tick").touch() or (path.parent / "tick").stat().st_ctime_ns <= began:
        pass


def test_it_comes_back_on_another_machine_as_it_was(open_home, monkeypatch):
    home = open_home("a")
    (home.path / "empty").mkdir(mode=0o750)
    (home.path / "__pycache__").mkdir()
    (home.path / "__pycache__/m.pyc").write_bytes(os.urandom(100_000))
    (home.path / os.fsdecode(b"\xff run")).touch(0o755)
    (home.path / "link").symlink_to("/usr/bin/python3")
    expected = contents(home.path)
    monkeypatch.chdir(home.path)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
        home.save(at_rest=True)
    assert contents(open_home("b").path) == expected


def test_only_what_changed_is_read_again_even_if_its_size_and_time_did_not(
    open_home, saves, monkeypatch
):
    home, read, add_file = open_home("a"), [], SnapshotWriter.add_file
    for name in ("same", "changed", "removed"):
        (home.path / name).write_text("one")
    next_tick(home.path)
    home.save(at_rest=True)
    monkeypatch.setattr(
        SnapshotWriter,
        "add_file",
        lambda *args, **more: (read.append(args[1]), add_file(*args, **more)),
    )
    for machine in ("a", "b"):
        open_home(machine).save(at_rest=True)
    assert len(saves) == 1
    (home.path / "removed").unlink()
    (home := open_home("a")).save(at_rest=True)
    before = (home.path / "changed").stat()
    next_tick(home.path)
    (home.path / "changed").write_text("two")
    os.utime(home.path / "changed", ns=(before.st_atime_ns, before.st_mtime_ns))
    home.save(at_rest=False)
    assert (read, len(saves)) == ([b"changed"], 3)
    assert contents(open_home("c").path) == contents(home.path)


def test_a_restore_that_fails_leaves_no_home_to_be_taken_for_whole(open_home, depot, tmp_path):
    (home := open_home("a")).path.joinpath("work").write_bytes(os.urandom(1000))
    home.save(at_rest=True)

    def away(*_):
        raise Unavailable("The store is away.")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(GridError):
        patch.setattr(depot, "read", away)
        open_home("b")
    assert not (tmp_path / "b/home").exists()
    assert contents(open_home("b").path) == contents(home.path)


def test_work_that_was_never_saved_survives_on_its_machine(open_home):
    (home := open_home("a")).save(at_rest=True)
    (home.path / "late").write_text("unsaved")
    open_home("a").save(at_rest=True)
    assert (open_home("b").path / "late").read_text() == "unsaved"


@pytest.mark.parametrize("goes_on_at", ["a", "b"])
def test_a_folder_that_takes_the_place_of_another_is_read_though_its_files_look_alike(
    open_home, goes_on_at
):
    home = open_home("a")
    for name in ("old", "new"):
        (inner := home.path / name / "inner").mkdir(parents=True)
        (inner / "link").symlink_to(name)
        (inner / "version").write_text(name)
        os.utime(inner / "version", (0, 0))  # as many archives have it
    next_tick(home.path)
    home.save(at_rest=True)
    next_tick(home.path)
    home = open_home(goes_on_at)
    (home.path / "old").rename(home.path / "older")
    (home.path / "new").rename(home.path / "old")
    home.save(at_rest=True)
    assert contents(open_home("c").path) == contents(home.path)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists what processes have mapped")
def test_what_is_written_through_memory_after_a_save_is_in_the_next(open_home):
    (home := open_home("a")).path.joinpath("array").write_bytes(b"---")
    with open(home.path / "array", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[:] = b"one"
        next_tick(home.path)
        home.save(at_rest=False)
        memory[:] = b"two"
    home.save(at_rest=True)
    assert (open_home("b").path / "array").read_bytes() == b"two"


@pytest.mark.parametrize("call", ["listdir", "lstat"])
def test_a_folder_that_cannot_be_read_keeps_its_last_save_and_fails_the_final_one(open_home, call):
    (folder := (home := open_home("a")).path / "folder").mkdir()
    (folder / "work").write_text("one")
    home.save(at_rest=True)
    (folder / "work").write_text("two")
    real = getattr(os, call)

    def faulty(path, **options):
        if os.fsdecode(path) == str(folder if call == "listdir" else folder / "work"):
            raise OSError(errno.EIO, "Input/output error")
        return real(path, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, call, faulty)
        next_tick(home.path)
        home.save(at_rest=False)
        with pytest.raises(GridError, match="~/folder cannot be read: Input/output error"):
            home.save(at_rest=True)
    assert (open_home("b").path / "folder/work").read_text() == "one"
    home.save(at_rest=True)
    assert (open_home("c").path / "folder/work").read_text() == "two"
