"""What an Experiment finds in its working folder."""

import json

LISTING = """
import json, os, sys
os.chdir(sys.argv[1])
paths = [os.path.join(folder, name)[2:] for folder, _, names in os.walk(".") for name in names]
print(json.dumps({path: open(path).read() for path in paths if not path.endswith(".py")}))
"""


def commit(grid):
    grid.git("init", "-q")
    grid.git("add", ".")
    grid.git("commit", "-qm", "A commit")
    return grid.git("rev-parse", "HEAD")


def files_seen(grid, run):
    return json.loads(grid.logs(run["experiments"][0]["name"]))


def test_the_git_root_is_stored_with_its_edits_and_the_script_starts_in_its_folder(grid):
    kept = {".gitignore": "*.log\n!keep.log\n", ".dockerignore": "*", "keep.log": "", "net/x": ""}
    for name, text in {**kept, "edited": "old", "net/train.py": LISTING}.items():
        grid.write(name, text)
    head = commit(grid)
    edits = {"edited": "new", "untracked": "new"}
    left_out = dict.fromkeys(["net/a.log", "env/pyvenv.cfg", "env/lib/x", "grid_artifacts/x"], "")
    for name, text in (edits | left_out).items():
        grid.write(name, text)
    run = grid.run("train.py", "..", cwd=grid.project / "net")
    assert files_seen(grid, run) == kept | edits
    code = run["code"]
    assert (code["commit"], code["dirty"], code["start_folder"]) == (head, True, "net")


def test_a_plain_folder_is_stored_and_gridignore_replaces_gitignore(grid):
    kept = {".gitignore": "a", ".gridignore": "b", "a": ""}
    for name, text in {**kept, "b": "", "train.py": LISTING}.items():
        grid.write(name, text)
    run = grid.run("train.py", ".")
    assert (files_seen(grid, run), run["code"]["commit"]) == (kept, None)


def test_repo_runs_the_named_commit(grid, tmp_path):
    grid.write("train.py", LISTING)
    grid.write("version", "1")
    first = commit(grid)
    grid.git("tag", "v1")
    grid.write("version", "2")
    commit(grid)
    run = grid.run("--repo", f"{grid.project.as_uri()}@v1", "train.py", ".", cwd=tmp_path)
    assert (files_seen(grid, run), run["code"]["commit"]) == ({"version": "1"}, first)


def test_edits_after_submission_reach_no_experiment(grid, tmp_path):
    grid.write("train.sh", 'until test -e "$1"; do sleep 0.02; done; ./tool')
    grid.write("bin/tool", "echo before").chmod(0o755)
    (grid.project / "tool").symlink_to(grid.project / "bin/tool")
    run = grid.start("--max_parallel", "1", "train.sh", tmp_path / "go", "[1, 2]")
    grid.write("bin/tool", "echo after")
    (tmp_path / "go").touch()
    grid("wait", run)
    assert grid.logs(f"{run}-exp1") == "before\n"


def test_too_much_code_is_refused_with_its_largest_folder(grid):
    grid.write("train.py")
    grid.write("images/all", "x" * 2_000_000)
    done = grid("run", "--name", "heavy", "train.py", env={"GRID_CODE_LIMIT": "1M"}, status=1)
    assert "images" in done.stderr
    grid("status", "heavy", status=1)
