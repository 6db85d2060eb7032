"""One pass over a tree that sorts its contents into what is stored and what is left out."""

import os
import time
from collections import deque
from operator import itemgetter
from stat import S_IRUSR, S_ISDIR, S_ISLNK, S_ISREG

from gridrun.client.code import limits
from gridrun.client.code.git import Repository, is_working_tree
from gridrun.client.code.omissions import Omission
from gridrun.client.code.scope import Scope
from gridrun.snapshots.entries import Found
from gridrun.spec.left_out import printable

_ENVIRONMENT = "a virtual environment"
_NEVER_STORED = {
    b".git": "git's own files",
    b"__pycache__": "Python's cache",
    b"grid_artifacts": "downloaded artifacts",
}
# What `python -m venv .` puts among a project's own files.
_ENVIRONMENT_PARTS = frozenset({b"bin", b"include", b"lib", b"lib64", b"share", b"pyvenv.cfg"})
_SECONDS_PAST_LIMIT = 0.5  # spent on finding the largest folders
_MAX_NAMED = 5


class Walk:
    """Paths are bytes from `root`. The results are attributes, complete once `run` returns."""

    def __init__(
        self,
        root: bytes,
        *,
        start: bytes,
        home: bytes | None,
        mounted: frozenset[bytes],
        size_limit: int,
    ) -> None:
        self.root = root
        self.entries: list[Found] = []
        self.omissions: list[Omission] = []
        self.inner_repositories: list[bytes] = []
        self.notices: list[str] = []
        self.files = 0
        self.size = 0

        self._start = start
        parts = start.split(b"/")
        self._way_to_start = {b"/".join(parts[:depth]) for depth in range(len(parts) + 1)}
        self._home = home
        self._mounted = mounted - self._way_to_start
        self._size_limit = size_limit
        self._user = os.geteuid()
        self._unstorable: dict[str, list[bytes]] = {}
        self._waiting: deque[tuple[Found | None, Scope]] = deque()
        self._repository: Repository | None = None
        self._root_has_gridignore = False
        self._give_up_at: float | None = None

    def run(self, repository: Repository | None) -> None:
        """Breadth first, so that a walk cut short by a limit has seen some of every folder."""
        self._repository = repository
        self._waiting.append((None, Scope()))
        while self._waiting and not self._should_give_up():
            self._visit(*self._waiting.popleft())
        if self._is_past_a_limit():
            raise limits.refusal(
                self.root,
                self.entries,
                size_limit=self._size_limit,
                complete=not self._waiting,
                has_gridignore=self._root_has_gridignore,
            )
        self.entries.sort(key=itemgetter(0))
        for cause, paths in sorted(self._unstorable.items()):
            names = ", ".join(printable(os.fsdecode(path)) for path in sorted(paths)[:_MAX_NAMED])
            more = f" and {len(paths) - _MAX_NAMED:,} more" if len(paths) > _MAX_NAMED else ""
            self.notices.append(f"Not in the snapshot ({cause}): {names}{more}.")

    def _visit(self, folder: Found | None, scope: Scope) -> None:
        path = folder.path if folder else b""
        try:
            with os.scandir(os.path.join(self.root, path)) as listing:
                children = {child.name: child for child in listing}
        except OSError as error:
            self._cannot_store(path, error)
            if path not in self._way_to_start:
                return
            children = {}
        marked = b"pyvenv.cfg" in children or b"conda-meta" in children
        is_environment = marked and _is_environment(os.path.join(self.root, path))
        if is_environment and path not in self._way_to_start:
            self.omissions.append(Omission(path, True, _ENVIRONMENT, routine=True))
            return
        if folder:
            self.entries.append(folder)
        scope = self._scope_inside(path, children, scope)
        prefix = path + b"/" if path else b""
        for number, (name, child) in enumerate(children.items(), 1):
            try:
                if is_environment and name in _ENVIRONMENT_PARTS:
                    self._omit_unless_on_the_way(prefix + name, child, _ENVIRONMENT, scope)
                else:
                    self._judge(prefix + name, name, child, scope)
            except FileNotFoundError:
                pass  # removed since the folder was listed
            except OSError as error:
                self._cannot_store(prefix + name, error)
            if number % 1024 == 0 and self._should_give_up():
                self._waiting.append((folder, scope))
                return

    def _scope_inside(
        self, path: bytes, children: dict[bytes, os.DirEntry[bytes]], scope: Scope
    ) -> Scope:
        prefix = path + b"/" if path else b""
        has_gridignore = b".gridignore" in children
        if not path:
            self._root_has_gridignore = has_gridignore
            if self._repository and not has_gridignore:
                scope = scope.in_repository(self._repository, self.root, prefix, self.notices)
        elif b".git" in children and is_working_tree(folder := os.path.join(self.root, path)):
            self.inner_repositories.append(path)
            if not scope.under_gridignore:
                with Repository(folder) as inner:
                    inner.finish()  # or a tree of many repositories would run out of pipes
                scope = scope.in_repository(inner, self.root, prefix, self.notices)
        if path == self._start and scope.excluded_by:
            self.notices.append(
                f"The current folder is ignored ({printable(scope.excluded_by.description)}), so "
                "its files are left out. Change that rule, or put a .gridignore in "
                f"{printable(os.fsdecode(self.root))}."
            )
        return scope.with_file_among(children, self.root, prefix, self.notices)

    def _judge(self, path: bytes, name: bytes, child: os.DirEntry[bytes], scope: Scope) -> None:
        if path in self._mounted:
            return
        if name in _NEVER_STORED or path == self._home:
            cause = _NEVER_STORED.get(name, "GRID_HOME")
            self._omit_unless_on_the_way(path, child, cause, scope)
            return
        is_folder = child.is_dir(follow_symlinks=False)
        rule = scope.ignoring(path, name, is_folder)
        if rule and not scope.spares(rule, path) and path not in self._way_to_start:
            if is_folder and _is_environment(child.path):
                self.omissions.append(Omission(path, True, _ENVIRONMENT, routine=True))
            else:
                self.omissions.append(Omission(path, child.is_dir(), rule.description))
            return
        stat = child.stat(follow_symlinks=False)
        mode = stat.st_mode
        if S_ISREG(mode):
            is_mine = stat.st_uid == self._user and mode & S_IRUSR
            if not is_mine and not os.access(child.path, os.R_OK):
                self._unstorable.setdefault("permission denied", []).append(path)
                return
            self.entries.append(Found(path, stat))
            self.files += 1
            self.size += stat.st_size
        elif S_ISDIR(mode):
            inside = scope._replace(excluded_by=rule) if rule else scope
            self._waiting.append((Found(path, stat), inside))
        elif S_ISLNK(mode):
            self.entries.append(Found(path, stat, os.readlink(child.path)))
            self.files += 1
        else:
            self._unstorable.setdefault("a socket, pipe or device", []).append(path)

    def _omit_unless_on_the_way(
        self, path: bytes, child: os.DirEntry[bytes], cause: str, scope: Scope
    ) -> None:
        if path in self._way_to_start:
            self._waiting.append((Found(path, child.stat(follow_symlinks=False)), scope))
        else:
            self.omissions.append(Omission(path, child.is_dir(), cause, routine=True))

    def _cannot_store(self, path: bytes, error: OSError) -> None:
        self._unstorable.setdefault(str(error.strerror).lower(), []).append(path or b".")

    def _is_past_a_limit(self) -> bool:
        folders = len(self.entries) - self.files
        return self.size > self._size_limit or max(self.files, folders) > limits.MAX_FILES

    def _should_give_up(self) -> bool:
        if self._give_up_at is None:
            if self._is_past_a_limit():
                self._give_up_at = time.monotonic() + _SECONDS_PAST_LIMIT
            return False
        return time.monotonic() > self._give_up_at


def _is_environment(folder: bytes) -> bool:
    return os.path.isfile(folder + b"/pyvenv.cfg") or os.path.isdir(folder + b"/conda-meta")
