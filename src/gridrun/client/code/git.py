"""What git knows about a working tree. Everything here has an answer when git cannot be run."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from subprocess import Popen

# Git sets these for its hooks, and they would point our commands at another repository.
_REDIRECTING = (
    "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
)  # fmt: skip
_SETTINGS = ("config", "-z", "--get-regexp", r"^core\.(excludesfile|ignorecase)$")
_TRACKED = ("ls-files", "-z")
_STATUS = ("status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "-uno")


def find_root(start: Path) -> Path | None:
    """The top of the working tree that holds `start`."""
    ceilings = os.environ.get("GIT_CEILING_DIRECTORIES", "").split(os.pathsep)
    real_ceilings = {os.path.realpath(ceiling) for ceiling in ceilings if os.path.isabs(ceiling)}
    for folder in (start, *start.parents):
        if folder != start and str(folder) in real_ceilings:
            break
        if is_working_tree(os.fsencode(folder)):
            return folder
    return None


def is_working_tree(folder: bytes) -> bool:
    return os.path.lexists(folder + b"/.git/HEAD") or os.path.isfile(folder + b"/.git")


def git_environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name not in _REDIRECTING}
    return kept | {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0"}


class Repository:
    """Asks git its questions side by side, and waits for each answer only when it is needed."""

    def __init__(self, root: bytes, *, with_status: bool = False) -> None:
        import subprocess

        self.root = root
        self.trouble: str | None = None  # why git gave no answer, then what to do
        self._asked: dict[tuple[str, ...], Popen[bytes]] = {}
        environment = git_environment()
        try:
            for question in (_SETTINGS, _TRACKED, _STATUS)[: 3 if with_status else 2]:
                self._asked[question] = subprocess.Popen(
                    # A file monitor is a program that the repository names. Reading needs none.
                    ["git", "-c", "core.fsmonitor=", *question],
                    cwd=root,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                )
        except OSError as error:
            self.trouble = f"git cannot be run ({error.strerror}). Install git to mend that."

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._asked.values():
            with process:
                process.kill()

    def finish(self) -> None:
        """Wait for the answers about ignoring, so that they outlast the `with` block."""
        _ = self._settings, self.tracked

    @cached_property
    def ignore_case(self) -> bool:
        value = self._settings.get(b"core.ignorecase", b"false")
        return value.lower() not in (b"false", b"no", b"off", b"0")

    def exclude_files(self) -> list[bytes]:
        """info/exclude, then the user's own file: the stronger first. Neither need exist."""
        config_home = os.environb.get(b"XDG_CONFIG_HOME") or b"~/.config"
        personal = self._settings.get(b"core.excludesfile", config_home + b"/git/ignore")
        git_folder = _follow(self.root, b".git", b"gitdir: ") or self.root + b"/.git"
        shared_folder = _follow(git_folder, b"commondir", b"") or git_folder
        return [
            shared_folder + b"/info/exclude",
            os.path.join(self.root, os.path.expanduser(personal)),
        ]

    @cached_property
    def tracked(self) -> frozenset[bytes]:
        """The files, links and submodules in the index."""
        return frozenset(self._answer(_TRACKED).split(b"\0")[:-1])

    @cached_property
    def tracked_folders(self) -> set[bytes]:
        folders: set[bytes] = set()
        for path in self.tracked:
            while (path := path.rpartition(b"/")[0]) and path not in folders:
                folders.add(path)
        return folders

    def status(self) -> tuple[str | None, bool]:
        """The commit, if there is one yet, and whether tracked files differ from it."""
        commit, edited = None, False
        for record in self._answer(_STATUS).split(b"\0")[:-1]:
            if not record.startswith(b"# "):
                edited = True
                break
            if record.startswith(b"# branch.oid ") and not record.endswith(b"(initial)"):
                commit = record.split()[-1].decode()
        return commit, edited

    @cached_property
    def _settings(self) -> dict[bytes, bytes]:
        pairs = (record.partition(b"\n") for record in self._answer(_SETTINGS).split(b"\0"))
        return {key: value for key, _, value in pairs}

    def _answer(self, question: tuple[str, ...]) -> bytes:
        if (process := self._asked.pop(question, None)) is None:
            return b""
        output, complaint = process.communicate()
        if process.returncode == 0:
            return output
        if complaint and not self.trouble:
            self.trouble = self._explain(complaint.decode(errors="replace"))
        return b""

    def _explain(self, complaint: str) -> str:
        import shlex

        if "safe.directory" not in complaint:
            said = complaint.strip().partition("\n")[0]
            return f"git failed ({said}). See what `git status` says."
        return (
            "git does not trust a repository that another user owns. If you do, run: "
            f"git config --global --add safe.directory {shlex.quote(os.fsdecode(self.root))}"
        )


def _follow(folder: bytes, name: bytes, label: bytes) -> bytes | None:
    """The folder that a pointer file names, as worktrees and submodules have them."""
    try:
        with open(os.path.join(folder, name), "rb") as file:
            target = file.read(8192).removeprefix(label).rstrip(b"\r\n")
        return os.path.realpath(os.path.join(folder, target))
    except (OSError, ValueError):
        return None
