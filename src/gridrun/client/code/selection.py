"""From the caller's folder, or a repository's URL, to the list of files to store."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from stat import S_ISDIR
from typing import NamedTuple

from gridrun.client.code.git import Repository, find_root
from gridrun.client.code.limits import size_limit
from gridrun.client.code.links import repoint_links
from gridrun.client.code.omissions import describe_omissions
from gridrun.client.code.walk import Walk
from gridrun.snapshots.entries import Found
from gridrun.spec.errors import Refused
from gridrun.spec.left_out import LeftOut


class CodeTree(NamedTuple):
    root: Path  # absolute and real
    start_folder: str  # relative to the root, empty at the root
    entries: list[Found]  # sorted by path; the root itself is not one
    files: int  # files and links
    size: int  # bytes in the files
    left_out: list[LeftOut]
    commit: str | None
    dirty: bool  # the entries hold edits or files that the commit does not
    repo: str | None  # the URL that was cloned, without credentials
    notices: list[str]


@contextmanager
def select_code(
    cwd: Path, *, repo: str | None, home: Path, mounted: Sequence[str] = ()
) -> Iterator[CodeTree]:
    """The code for a Run submitted from `cwd`. Read its files inside the `with` block.

    `repo` is `URL[@REF]`. `mounted` holds the paths, from the start folder, that mounts will cover.
    Raises Refused past a limit or when a clone fails, and ConfigError for an unusable .gridignore.
    """
    limit = size_limit(os.environ)
    if repo is None:
        start = Path(os.path.realpath(cwd))
        git_root = find_root(start)
        yield _select(git_root or start, start, git_root is not None, home, mounted, limit)
        return

    from gridrun.client.code.clone import cloned

    with cloned(repo, cwd) as (root, url):
        yield _select(root, root, True, home, mounted, limit)._replace(repo=url, dirty=False)


def _select(
    root: Path, start: Path, in_git: bool, home: Path, mounted: Sequence[str], limit: int
) -> CodeTree:
    if not os.access(start, os.R_OK | os.X_OK):
        raise Refused(f"The folder {start} cannot be read. Run from the folder with your code.")
    start_path = _under(root, start) or b""
    places = (_under(root, os.path.normpath(start / path)) for path in mounted)
    covered = frozenset(filter(None, places))
    walk = Walk(
        os.fsencode(root),
        start=start_path,
        home=_under(root, os.path.realpath(home)),
        mounted=covered,
        size_limit=limit,
    )
    commit, dirty = None, False
    if in_git:
        with Repository(os.fsencode(root), with_status=True) as repository:
            walk.run(repository)
            commit, edited = repository.status()
            dirty = commit is not None and (edited or _holds_untracked(walk, repository))
            if repository.trouble:
                walk.notices.append(
                    f"No commit is recorded, and ignore rules apply to tracked files too, because "
                    f"{repository.trouble}"
                )
    else:
        walk.run(None)
    left_out = describe_omissions(walk.root, walk.omissions, walk.entries, start_path, covered)
    entries = repoint_links(walk.root, walk.entries, left_out, walk.notices)
    return CodeTree(
        root=root,
        start_folder=os.fsdecode(start_path),
        entries=entries,
        files=walk.files,
        size=walk.size,
        left_out=left_out,
        commit=commit,
        dirty=dirty,
        repo=None,
        notices=walk.notices,
    )


def _under(root: Path, path: Path | str) -> bytes | None:
    """`path` from `root`, if it lies below it."""
    prefix, whole = os.fsencode(root).rstrip(b"/") + b"/", os.fsencode(path)
    return whole.removeprefix(prefix) if whole.startswith(prefix) else None


def _holds_untracked(walk: Walk, repository: Repository) -> bool:
    """Asked of the snapshot, not of git, so that a left-out download does not count as an edit."""
    tracked = repository.tracked
    submodules = tuple(path + b"/" for path in walk.inner_repositories if path in tracked)
    return any(
        path not in tracked and not S_ISDIR(stat.st_mode) and not path.startswith(submodules)
        for path, stat, _ in walk.entries
    )
