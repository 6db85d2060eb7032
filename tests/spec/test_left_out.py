import json
import re
import shlex
import subprocess
import sys
from dataclasses import asdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridrun.spec.left_out import (
    LeftOut,
    advice_for_arguments,
    advice_for_failure,
    advice_for_path,
    summarize,
    worth_keeping,
)

DATA = LeftOut("data", True, ".gitignore:3: data/")
CLUTTER = [
    LeftOut(".git", True, "git's own files"),
    LeftOut("env", True, "a virtual environment", routine=True),
    LeftOut("a/.train.py.swp", False, ".gitignore:1: *.swp"),
]
LEFT_OUT = [
    *CLUTTER,
    DATA,
    LeftOut("my set.csv", False, ".gitignore:4: *.csv"),
    LeftOut("src/pkg/local.py", False, ".gitignore:5: local.py"),
    LeftOut("src/pkg/_ops.cpython-311-x86_64-linux-gnu.so", False, ".gitignore:6: *.so"),
]
HERE = {"root": "/home/me/project", "start_folder": ""}


def mounts(*advice):
    found = (re.search(r"--mount (.*:ro'?) ", text)[1] for text in advice if text)
    return [word for text in found for word in shlex.split(text)]


def failure(log, working_root="/work space/w", start_folder=""):
    return advice_for_failure(
        log, LEFT_OUT, root=HERE["root"], start_folder=start_folder, working_root=working_root
    )


def test_clutter_alone_earns_no_line():
    assert summarize(CLUTTER, "") is None


def test_the_summary_is_one_short_line_from_the_start_folder():
    assert summarize([*CLUTTER, DATA], "src") == "Left out of the snapshot: ../data/."
    many = [LeftOut(f"{number}\n.log", False, "rule") for number in range(2000)]
    assert summarize([*many, DATA], "") == (
        "Left out of the snapshot: data/, 0\\n.log, 1\\n.log and 1,998 more."
    )


def test_a_bounded_list_keeps_folders_first_and_survives_json():
    many = [LeftOut(f"{number}.log", False, "rule") for number in range(2000)]
    kept = worth_keeping([*many, *CLUTTER, DATA])
    assert (len(kept), kept[0]) == (1000, DATA)
    back = [LeftOut(**each) for each in json.loads(json.dumps([asdict(item) for item in kept]))]
    assert mounts(*advice_for_arguments(["data"], back, **HERE)) == ["data:data:ro"]


def test_advice_gives_the_rule_and_suits_input_and_output():
    assert advice_for_path("data/x", LEFT_OUT, **HERE) == (
        "data/ is left out of the snapshot (.gitignore:3: data/). If the script reads there, add "
        "--mount data:data:ro (if it only writes there, it needs no mount, but must create the "
        "folder)."
    )


@pytest.mark.parametrize(
    ("start", "path", "expected"),
    [
        ("", "./data/", ["data:data:ro"]),
        ("", "../project/data/x", ["data:data:ro"]),
        ("", "my set.csv", ["my set.csv:my set.csv:ro"]),
        ("src/pkg", "../../data/x", ["../../data:../../data:ro"]),
        ("src", "pkg/local.py", ["pkg/local.py:pkg/local.py:ro"]),
        ("src", "data", []),
        ("", "database", []),
        ("", "../data", []),
        ("", "data/..", []),
        ("", "", []),
    ],
)
def test_both_sides_of_the_mount_are_from_the_start_folder(start, path, expected):
    assert mounts(advice_for_path(path, LEFT_OUT, **HERE | {"start_folder": start})) == expected


def test_names_that_a_mount_would_misread_get_advice_that_works():
    odd = [LeftOut("~x", True, "rule"), LeftOut("10:30", True, "rule")]
    assert mounts(advice_for_path("~x", odd, **HERE)) == ["./~x:./~x:ro"]
    assert "absolute path" in advice_for_path("10:30", odd, **HERE)


@pytest.mark.parametrize(
    "argument",
    ["data", "--data=data/x", "+key=data/x", "data/*.npy", "d*/x", "a,data/x", "k=[a,'data/x']"],
)
def test_arguments_that_name_a_left_out_path_get_advice_once(argument):
    advice = advice_for_arguments(["--in", argument, argument], LEFT_OUT, **HERE)
    assert mounts(*advice) == ["data:data:ro"]


def test_a_glob_finds_left_out_files_and_two_paths_in_one_folder_share_advice():
    advice = advice_for_arguments(["*.csv", "data/a", "data/b"], LEFT_OUT, **HERE)
    assert mounts(*advice) == ["my set.csv:my set.csv:ro", "data:data:ro"]


@pytest.mark.parametrize(
    "argument",
    [
        "/home/me/project/data",
        "--in=/home/me/project/data/*",
        "--data",
        "data=1",
        "s3://data",
        "e*",
    ],
)
def test_other_arguments_get_none(argument):
    assert advice_for_arguments([argument], LEFT_OUT, **HERE) == []


@pytest.mark.parametrize(
    "command",
    [
        [sys.executable, "-c", "open('data/x.csv')"],
        [sys.executable, "-c", "import os; os.listdir(os.path.abspath(b'data'))"],
        [sys.executable, "-c", "import numpy; numpy.loadtxt('data/x.txt')"],
        [sys.executable, "-c", "import data.loader"],
        [sys.executable, "data/prepare.py"],
        ["cat", "data/x"],
        ["ls", "data"],
        ["sh", "-c", "cd data"],
        ["sh", "-c", "cat < data/x"],
        ["sh", "-c", "./data/get.sh"],
        ["bash", "-c", "cd data"],
    ],
)
def test_real_failures_are_understood(command, tmp_path):
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert mounts(failure(done.stderr, str(tmp_path.resolve()))) == ["data:data:ro"]


@pytest.mark.parametrize(
    "line",
    [
        "FileNotFoundError: File data/x.json does not exist",
        "FileNotFoundError: data/x.parquet",
        "FileNotFoundError: /work space/w/data/x.txt not found.",
        "OSError: Cannot save file into a non-existent directory: 'data'",
        "RuntimeError: Parent directory data does not exist.",
        "FileNotFoundError: Couldn't find any class folder in data.",
        "[rank0]: \x1b[31mFileNotFoundError\x1b[0m: [Errno 2] No such file or directory: 'data'",
        "OSError: Unable to open file (unable to open file: name = 'data/x.h5', errno = 2)",
        "[ WARN:0] imread_('data/a.png'): can't open/read file: check file path/integrity",
        "  cannot open file 'data/x.csv': No such file or directory\nExecution halted",
        "Error: \u2018data/x.csv\u2019 does not exist in current working directory",
        'ERROR: LoadError: SystemError: opening file "/work space/w/data/x": No such file or d',
        'ERROR: ArgumentError: "data/x.csv" is not a valid file or doesn\'t exist',
    ],
)
def test_other_wordings_are_understood(line):
    assert mounts(failure(f"epoch 1\n{line}\n")) == ["data:data:ro"]


@pytest.mark.parametrize(
    ("line", "rule"),
    [
        ("ModuleNotFoundError: No module named 'pkg.local'", "local.py"),
        ("ImportError: cannot import name '_ops' from 'pkg' (/w/src/pkg/__init__.py)", "*.so"),
    ],
)
def test_a_left_out_module_is_found_wherever_it_lies(line, rule):
    assert f"{rule}). For the script to import it" in failure(line)


@pytest.mark.parametrize(
    "log",
    [
        "loading data/x.csv\nZeroDivisionError: division by zero",
        "FileNotFoundError: [Errno 2] No such file or directory: '/home/me/project/data/x'",
        "FileNotFoundError: no such file with data like other.txt",
        "    raise FileNotFoundError('data')\nKeyError: 1",
        "ModuleNotFoundError: No module named 'env'",
        "ModuleNotFoundError: No module named 'torch'",
    ],
)
def test_failures_with_another_cause_get_no_advice(log):
    assert failure(log) is None


def test_a_failures_path_is_read_from_the_start_folder():
    log = "FileNotFoundError: [Errno 2] No such file or directory: '../data/x'"
    assert mounts(failure(log, start_folder="src")) == ["../data:../data:ro"]
    assert failure(log).startswith("../data is outside the snapshot.")


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from([*"/.*?[]=,'\":\0\n -", "..", "**", "data"])).map("".join))
def test_any_text_gives_at_most_printable_advice(text):
    advice = [*advice_for_arguments([text], LEFT_OUT, **HERE), failure(f"not found: {text}") or ""]
    assert all(each.isprintable() for each in advice)
