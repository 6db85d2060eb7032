import os
import shutil
import subprocess
from stat import S_ISDIR

import pytest

from gridrun.client.code import select_code
from tests.support.needs import missing


class Project:
    """A folder to fill, and the snapshot that a Run would take of it."""

    def __init__(self, root):
        root.mkdir(parents=True, exist_ok=True)
        self.root = root

    def write(self, *things):
        """Each argument is a path (a folder if it ends in /), or a dict of contents by path."""
        for each in things:
            for name, content in (each if isinstance(each, dict) else {each: ""}).items():
                path = self.root / name
                (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
                if not name.endswith("/"):
                    path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return self

    def git(self, *arguments, input=None, check=True):
        if not shutil.which("git"):
            missing("git", "install it with the system's package manager")
        done = subprocess.run(
            ["git", *map(str, arguments)], cwd=self.root, input=input, capture_output=True
        )
        assert done.returncode == 0 or not check, done.stderr
        return os.fsdecode(done.stdout).removesuffix("\n")

    def commit(self, *forced):
        self.git("init", "-q", "-b", "main")
        self.git("add", "-A")
        if forced:
            self.git("add", "-f", *forced)
        self.git("commit", "-qm", "A commit", "--allow-empty")
        return self.git("rev-parse", "HEAD")

    def select(self, folder="", *, repo=None, home=None, mounted=()):
        home = home or self.root.parent / "grid-home"
        with select_code(self.root / folder, repo=repo, home=home, mounted=mounted) as tree:
            return tree

    def files(self, folder="", **options):
        """The stored files and links, less git's and our own dot files."""
        entries = self.select(folder, **options).entries
        paths = {os.fsdecode(each.path) for each in entries if not S_ISDIR(each.stat.st_mode)}
        return {path for path in paths if not path.endswith(("ignore", ".gitmodules"))}


@pytest.fixture(autouse=True)
def _git_without_the_users_settings(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    for name in "XDG_CONFIG_HOME", "GRID_CODE_LIMIT":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    (tmp_path / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")


@pytest.fixture
def make_project(tmp_path):
    return lambda name: Project(tmp_path.resolve() / name)


@pytest.fixture
def project(make_project):
    return make_project("my project")
