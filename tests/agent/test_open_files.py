import contextlib
import fcntl
import os
import subprocess
import sys

import psutil
import pytest

from gridrun.agent.open_files import OpenFiles, at_risk

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a file's mode")


@contextlib.contextmanager
def holding(*files):
    """A child process that has these (path, mode) open."""
    with contextlib.ExitStack() as stack:
        descriptors = [stack.enter_context(open(path, mode)).fileno() for path, mode in files]
        child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=descriptors)
    with child:
        yield psutil.Process(child.pid)


def is_closed(path, cut_off=()):
    with open(path) as file:
        return OpenFiles(dict(cut_off)).is_closed(str(path), file.fileno())


@on_linux
@pytest.mark.parametrize("has_leases", [True, False])
def test_a_file_is_closed_unless_somebody_may_write_it(tmp_path, monkeypatch, has_leases):
    if not has_leases:
        monkeypatch.delattr(fcntl, "F_SETLEASE")
    (path := tmp_path / "ckpt").touch()
    for mode in ("w", "a", "r+", "r"):
        with holding((path, mode)):
            assert is_closed(path) == (mode == "r")
    assert is_closed(path)


def test_a_file_that_was_cut_off_is_open_until_it_is_written_again(tmp_path):
    (path := tmp_path / "ckpt").touch()
    changed = os.stat(path).st_ctime_ns
    assert not is_closed(path, {str(path): changed})
    assert is_closed(path, {str(path): changed - 1})


@on_linux
def test_a_log_is_known_by_its_mode_or_its_name(tmp_path):
    logs = [("history", "a"), ("train.log", "w"), ("events.out.tfevents.1.host", "w")]
    others = [("ckpt", "w"), ("both", "a"), ("both", "r+"), ("log.pt", "w")]
    with holding(*((tmp_path / name, mode) for name, mode in logs + others)):
        files = OpenFiles()
        said = [files.is_log(str(tmp_path / name)) for name, _ in logs + others]
    assert said == [True] * len(logs) + [False] * len(others)


@on_linux
def test_at_risk_is_what_only_the_deaf_write_and_is_no_log(tmp_path):
    ckpt, shared, history = (tmp_path / name for name in ("ckpt", "shared", "history"))
    with (
        holding((ckpt, "w"), (shared, "w"), (history, "a")) as deaf,
        holding((shared, "w")) as hearing,
    ):
        assert at_risk([deaf], [hearing]) == [str(ckpt)]
