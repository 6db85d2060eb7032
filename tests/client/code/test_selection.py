import os
import socket
import stat

import pytest

from gridrun.client.code import limits, walk
from gridrun.spec.errors import ConfigError, InvalidInput, Refused
from gridrun.spec.left_out import advice_for_failure, advice_for_path, summarize


def rules(tree):
    return {item.path: item.rule for item in tree.left_out if not item.routine}


def advice(tree, path):
    return advice_for_path(path, tree.left_out, root=str(tree.root), start_folder=tree.start_folder)


def targets(tree):
    return {os.fsdecode(e.path): os.fsdecode(e.link_target) for e in tree.entries if e.link_target}


def test_outside_git_the_current_folder_is_the_root(project):
    tree = project.write("up.py", {"a/b/x": "123", "a/b.c": "45"}, "a/empty/").select("a")
    assert (tree.root, tree.start_folder, tree.commit) == (project.root / "a", "", None)
    assert [entry.path for entry in tree.entries] == [b"b", b"b.c", b"b/x", b"empty"]
    assert (tree.files, tree.size, tree.dirty, tree.notices) == (2, 5, False, [])


def test_in_git_the_root_is_the_working_trees_even_through_a_link(project, tmp_path):
    commit = project.write("lib.py", "a/b/train.py").commit()
    (tmp_path / "short").symlink_to(project.root / "a")
    tree = project.select("../short/b")
    assert (tree.root, tree.start_folder) == (project.root, "a/b")
    assert (tree.commit, tree.dirty, tree.repo) == (commit, False, None)


@pytest.mark.parametrize(
    ("change", "dirty"),
    [({"a.py": "edited"}, True), ("new.py", True), ("grid_artifacts/x", False), ("empty/", False)],
)
def test_dirty_means_that_the_snapshot_differs_from_the_commit(project, change, dirty):
    project.write("a.py").commit()
    assert project.write(change).select().dirty is dirty


def test_a_repository_without_commits_records_none(project):
    project.write("a.py").git("init", "-q")
    tree = project.select()
    assert (tree.commit, tree.files, tree.notices) == (None, 1, [])


def test_a_worktree_is_its_own_root_and_shares_info_exclude(project, make_project):
    commit = project.write("a.py").commit()
    other = make_project("other")
    project.write({".git/info/exclude": "secret"}).git("worktree", "add", "-q", other.root)
    assert other.write("secret", "sub/").files("sub") == {"a.py"}
    assert other.select().commit == commit


def test_a_submodule_follows_its_own_rules(project, make_project):
    library = make_project("library").write({".gitignore": "*.tmp"}, "table.csv", "kept.tmp")
    commit = library.commit("kept.tmp")
    project.write({".gitignore": "*.csv"}, "a.csv").commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", library.root, "lib")
    project.commit()
    assert project.write("lib/junk.tmp").files() == {"lib/table.csv", "lib/kept.tmp"}
    assert not project.select().dirty
    inside = project.select("lib")
    assert (inside.root, inside.commit) == (project.root / "lib", commit)


def test_without_git_the_root_and_its_rules_still_hold(project, monkeypatch):
    project.write({".gitignore": "data/"}, "data/x", "sub/a.py").commit()
    monkeypatch.setenv("PATH", "/nowhere")
    tree = project.select("sub")
    assert (tree.root, tree.commit, set(rules(tree))) == (project.root, None, {"data"})
    assert "Install git" in tree.notices[0]


def test_a_repository_that_git_distrusts_gets_the_command_that_mends_it(project, monkeypatch):
    project.write("a.py").commit()
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    tree = project.select()
    assert (tree.commit, tree.files) == (None, 1)
    assert f"safe.directory '{project.root}'" in tree.notices[0]


def test_a_hooks_variables_do_not_redirect_git(project, make_project, monkeypatch):
    commit = project.write("a.py").commit()
    make_project("other").commit()
    monkeypatch.setenv("GIT_DIR", str(project.root.parent / "other/.git"))
    assert project.select().commit == commit


def test_tracked_files_are_kept_though_ignored_and_their_neighbours_are_not(project):
    project.write({".gitignore": "data/\n!data/big"}, "data/a/small", "data/a/x", "data/big")
    project.commit("data/a/small")
    assert project.files() == {"data/a/small"}
    assert rules(project.select()) == dict.fromkeys(["data/a/x", "data/big"], ".gitignore:1: data/")


def test_the_default_personal_ignore_file_and_ignorecase_apply(project):
    project.write({"../.config/git/ignore": "*.log\nData"}, "a.LOG", "data/x").git("init", "-q")
    project.git("config", "core.ignorecase", "false")
    assert project.files() == {"a.LOG", "data/x"}
    project.git("config", "core.ignorecase", "true")
    assert project.files() == set()


def test_gridignore_at_the_root_replaces_all_of_gits_rules(project):
    project.write("tracked.bin", {".gitignore": "a", "sub/.gitignore": "b"}).commit()
    project.write("a", "sub/b", "c", {".git/info/exclude": "c", ".gridignore": "*.bin"})
    assert project.files() == {"a", "sub/b", "c"}


def test_a_nested_gridignore_replaces_gitignore_from_there_down_and_overrides_rules_above(project):
    project.write({".gitignore": "*.csv\n.env", "p/.gitignore": "x", "p/q/.gitignore": "y"})
    project.write({"p/.gridignore": "!*.csv\n/z", "p/r/.gridignore": "w"})
    project.write("a.csv", "p/a.csv", "p/.env", "p/x", "p/q/y", "p/z", "p/r/z", "p/r/w")
    assert project.files() == {"p/a.csv", "p/x", "p/q/y", "p/r/z"}


@pytest.mark.parametrize("text", ["data/\r*.pt\r", "\ufeffdata/\r\n*.pt", "data/  \n\n*.pt \r\n"])
def test_a_byte_order_mark_line_endings_and_trailing_spaces_change_nothing(project, text):
    assert project.write({".gridignore": text}, "data/x", "m.pt", "a.py").files() == {"a.py"}


@pytest.mark.parametrize(
    ("content", "fault"), [("data/".encode("utf-16"), "UTF-16"), (b"#" * (5 << 20), "4 MiB")],
    ids=["utf-16", "huge"],
)  # fmt: skip
def test_an_unusable_gridignore_is_refused_and_such_a_gitignore_is_named(project, content, fault):
    assert fault in project.write({".gitignore": content}).select().notices[0]
    with pytest.raises(ConfigError, match=fault):
        project.write({".gridignore": content}).select()


def test_a_pattern_made_to_backtrack_is_answered(project):
    patterns = "*a" * 40 + "*b*\n" + "**/a/" * 20 + "**/b*c*"
    project.write({".gridignore": patterns}, "a" * 200, "a/" * 60 + "x")
    assert project.select().files == 3


def test_environments_are_known_by_content_and_no_rule_brings_clutter_back(project):
    project.write("py/pyvenv.cfg", "sub/c/conda-meta/", "env/cartpole.py", "old/pyvenv.cfg")
    project.write("a/__pycache__/x.pyc", "a/grid_artifacts/x", "state/db")
    project.write({".gridignore": "!*\nold"})
    assert project.files(home=project.root / "state") == {"env/cartpole.py"}
    assert summarize(project.select(home=project.root / "state").left_out, "") is None


def test_a_project_that_is_itself_an_environment_keeps_its_own_files(project):
    assert project.write("pyvenv.cfg", "bin/python", "lib/x", "a.py").files() == {"a.py"}


def test_an_ignored_start_folder_is_there_and_the_user_is_told(project):
    project.write({".gitignore": "scratch/"}, "scratch/try/a.py", "scratch/b.py").commit()
    tree = project.select("scratch/try")
    assert [entry.path for entry in tree.entries] == [b".gitignore", b"scratch", b"scratch/try"]
    assert "current folder is ignored (.gitignore:1: scratch/)" in tree.notices[0]
    assert "--mount a.py:a.py:ro" in advice(tree, "a.py")


def test_mounted_paths_are_left_out_silently(project):
    project.write({".gitignore": "data"}, "data/x", "sub/big/x", "sub/a.py").commit()
    mounted = ["../data", "./big/", "/elsewhere", "../../outside"]
    assert project.files("sub", mounted=mounted) == {"sub/a.py"}
    assert rules(project.select("sub", mounted=mounted)) == {}


def test_a_mount_inside_an_ignored_folder_needs_no_advice(project):
    project.write({".gitignore": "data"}, "data/train/x", "data/test/x")
    tree = project.select(mounted=["data/train"])
    assert advice(tree, "data/train/x") is None
    assert "--mount data:data:ro" in advice(tree, "data/test/x")


@pytest.mark.parametrize("patterns", ["data/*\n!.gitkeep", "*.jpg", "data/"])
def test_a_folder_left_with_placeholders_is_named_as_a_whole(project, patterns):
    project.write({".gitignore": patterns}, "data/.gitkeep", "data/a/1.jpg", "data/b/2.jpg")
    project.commit("data/.gitkeep")
    tree = project.select()
    assert summarize(tree.left_out, "") == "Left out of the snapshot: data/."
    assert "--mount data:data:ro" in advice(tree, "data")
    assert "--mount data:data:ro" in advice(tree, "data/a/1.jpg")
    assert advice(tree, "data/.gitkeep") is None


def test_the_advised_mount_leaves_a_neighbouring_output_folder_writable(project):
    tree = project.write({".gitignore": "raw"}, "data/raw/x", "data/made/.gitkeep").select()
    assert "--mount data/raw:data/raw:ro" in advice(tree, "data")
    assert advice(tree, "data/made") is None


def test_a_folder_of_logs_is_not_taken_for_a_missing_package(project):
    tree = project.write({".gitignore": "wandb\nlib"}, "wandb/debug.log", "lib/net.py").select()
    places = {"root": str(tree.root), "start_folder": "", "working_root": "/w"}
    assert advice_for_failure("No module named 'wandb'", tree.left_out, **places) is None
    assert ".gitignore:2: lib" in advice_for_failure(
        "No module named 'lib'", tree.left_out, **places
    )


def test_links_mean_the_same_after_a_move(project, tmp_path):
    root = project.write({".gitignore": "data"}, "data/x", "a/f").root
    (tmp_path / "alias").symlink_to(root)
    links = {
        "plain": ("a/f", "a/f"),
        "loop": ("loop", "loop"),
        "a/out": ("../../shared", f"{root.parent}/shared"),
        "a/out-and-back": (f"../../{root.name}/a/f", "f"),
        "a/in": (f"{root}/plain", "../plain"),
        "a/top": (f"{root}/", ".."),
        "a/aliased": (f"{tmp_path}/alias/a/f", "f"),
        "ignored": (f"{root}/data/x", f"{root}/data/x"),
        "far": ("/no/such/place", "/no/such/place"),
        "latest": ("data/x", "data/x"),
    }
    for name, (target, _) in links.items():
        (root / name).symlink_to(target)
    tree = project.select()
    assert targets(tree) == {name: expected for name, (_, expected) in links.items()}
    [notice] = tree.notices
    assert notice.startswith("The link latest leads to data, which is left out")


def test_sockets_and_pipes_are_named(project, monkeypatch):
    monkeypatch.chdir(project.root)
    os.mkfifo("pipe")
    os.mkfifo(".gitignore")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("sock")
    tree = project.select()
    assert tree.entries == []
    assert tree.notices == [
        "Not in the snapshot (a socket, pipe or device): .gitignore, pipe, sock."
    ]


def test_what_the_user_cannot_read_is_named(project):
    project.write("a.py", "closed/x", "secret")
    for name in "closed", "secret":
        (project.root / name).chmod(0)
    tree = project.select()
    (project.root / "closed").chmod(stat.S_IRWXU)
    if os.access(project.root / "secret", os.R_OK):  # as root can
        assert (tree.files, tree.notices) == (3, [])
    else:
        assert [entry.path for entry in tree.entries] == [b"a.py"]
        assert tree.notices == ["Not in the snapshot (permission denied): closed, secret."]


def test_too_much_is_refused_with_the_largest_parts(project, monkeypatch):
    project.write("a.py", "data/raw/big", "model.pt", {"data/notes": "x"})
    os.truncate(project.root / "data/raw/big", 900 << 20)
    os.truncate(project.root / "model.pt", 300 << 20)
    with pytest.raises(Refused) as refusal:
        project.select()
    assert "is 1.2 GiB, over the limit of 1 GiB" in str(refusal.value)
    assert "are data/raw/ (900 MiB), model.pt (300 MiB). " in str(refusal.value)
    assert project.select(mounted=["data"]).size == 300 << 20
    monkeypatch.setenv("GRID_CODE_LIMIT", "2G")
    assert project.select().files == 4
    monkeypatch.setenv("GRID_CODE_LIMIT", "lots")
    with pytest.raises(InvalidInput, match="GRID_CODE_LIMIT"):
        project.select()


def test_too_many_files_are_refused_without_counting_them_all(project, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILES", 5)
    monkeypatch.setattr(walk, "_SECONDS_PAST_LIMIT", -1)
    project.write(*(f"many/{number}" for number in range(8)), "many/a/b/c/never-seen")
    with pytest.raises(Refused, match=r"more than 5 files.*many/ \(at least 10 items\)"):
        project.select()
