"""Ignored data, `--mount` and scratch space, with mount namespaces and without."""

import os
import re

import pytest


@pytest.fixture(params=["mounting_grid", "linking_grid"])
def either_grid(request):
    return request.getfixturevalue(request.param)


def test_ignored_data_is_named_with_its_rule_and_the_advice_mends_it(grid):
    grid.write(".gitignore", "*.log\ndata/\n")
    grid.write("data/train.csv", "1,2")
    grid.write("train.py", "print(open('data/train.csv').read())")
    said = grid("run", "--dry_run", "train.py", "--data=data/train.csv").stderr
    assert "Left out of the snapshot: data/" in said
    reason = grid.run("train.py")["experiments"][0]["reason"]
    assert "FileNotFoundError" in reason
    for advice in (said, reason):
        assert ".gitignore:2: data/" in advice and "--mount data:data:ro" in advice
    (one,) = grid.run(*re.search(r"--mount \S+", reason)[0].split(), "train.py")["experiments"]
    assert grid.logs(one["name"]).startswith("1,2\n")


def test_mounts_and_scratch_serve_each_experiment_and_are_no_artifacts(either_grid, tmp_path):
    grid, absolute = either_grid, tmp_path / "absent/sets"
    grid.write("data/x", "data")
    grid.write("one.txt", "file")
    (tmp_path / "shared").mkdir()
    grid.write(
        "train.sh",
        """
        set -e
        echo $(cat data/x ../up/x in/side.txt "$2" "${3#*=}") $(ls -A "$GRID_SCRATCH")
        touch out/$1 "$GRID_SCRATCH/$1" result
        test $1 != 1 || touch ../spoiled
        """,
    )
    mounts = ["data:data:ro", "data:../up", "one.txt:in/side.txt", "../shared:out"]
    run = grid.run(
        *(f"--mount={mount}" for mount in [*mounts, f"data:{absolute}:ro"]),
        *("--max_parallel", "1", "--scratch_mount_path", tmp_path / "scratch"),
        *("train.sh", "range(3)", absolute / "x", f"--data={absolute}/x"),
    )
    assert run["counts"]["succeeded"] == 3
    for one in run["experiments"]:
        assert grid.logs(one["name"]).startswith("datadatafiledatadata\n")
    assert sorted(os.listdir(tmp_path / "shared")) == ["0", "1", "2"]
    assert [one["path"] for one in grid.json("artifacts", run["name"], "--list")] == ["result"] * 3
    assert os.listdir(grid.project / "data") == ["x"]
    assert not list(tmp_path.glob("absent/sets/*")) + list(tmp_path.glob("scratch/*"))


def test_a_read_only_mount_refuses_writes(mounting_grid):
    data = mounting_grid.write("data/x", "data")
    mounting_grid.write("train.py", "open('data/x', 'w')")
    (one,) = mounting_grid.run("--mount", "data:data:ro", "train.py")["experiments"]
    assert "Read-only file system" in one["reason"]
    assert data.read_text() == "data"


def test_a_mount_below_a_link_removes_nothing_where_the_link_leads(either_grid, tmp_path):
    grid = either_grid
    precious = grid.write("../disk/train/x", "precious")
    grid.write("../sample/x", "sample")
    (grid.project / "data").symlink_to(tmp_path / "disk")
    grid.write("train.sh", 'cat "$1"')
    run = grid.run("--mount", "../sample:data/train", "train.sh", "data/train/x")
    assert precious.read_text() == "precious"
    assert not precious.parent.is_symlink()
    assert grid.logs(run["experiments"][0]["name"]).startswith("sample")


def test_a_link_in_place_of_a_mount_is_explained_and_put_back(linking_grid):
    grid = linking_grid
    grid.write("data/x", "data")
    grid.write("train.sh", "set -e; cat data/x; rm data; mkdir data; echo mine > data/x")
    run = grid.run("--mount", "data:data:ro", "--max_parallel", "1", "train.sh", "[1, 2]")
    for one in run["experiments"]:
        assert grid.logs(one["name"]).startswith("data\n")
        assert "not read-only (GRID_NO_NAMESPACES is set)" in one["notes"][0]
    assert [one["path"] for one in grid.json("artifacts", run["name"], "--list")] == ["data/x"] * 2


def test_a_mount_inside_another_needs_namespaces(either_grid):
    grid = either_grid
    grid.write("data/inner/x", "hidden")
    grid.write("../sample/x", "sample")
    grid.write("train.sh", "cat data/inner/x")
    run = grid.run("--mount", "data:data:ro", "--mount", "../sample:data/inner", "train.sh")
    (one,) = run["experiments"]
    if "GRID_NO_NAMESPACES" in grid.env:
        assert "data/inner cannot be mounted inside data" in one["reason"]
    else:
        assert grid.logs(one["name"]) == "sample"
