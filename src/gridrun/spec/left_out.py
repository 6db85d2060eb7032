"""What a code snapshot leaves out, and the advice for a user whose script needs some of it."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import PurePosixPath

MAX_KEPT = 1000
_MAX_NAMED = 3
_MAX_ADVICE = 5
_MAX_PATH = 4096
_MAX_LOG_LINES = 200

_CLUTTER_NAMES = frozenset({
    ".git", "__pycache__", "grid_artifacts", ".ipynb_checkpoints", ".pytest_cache", ".mypy_cache",
    ".ruff_cache", ".import_linter_cache", ".hypothesis", ".tox", ".nox", ".eggs", ".coverage",
    "htmlcov", ".direnv", "node_modules", ".idea", ".vscode", ".DS_Store", "Thumbs.db",
    ".Rhistory", ".Rproj.user",
})  # fmt: skip
_CLUTTER_ENDINGS = (".pyc", ".pyo", ".egg-info", ".swp", ".swo", "~")
_PLACEHOLDERS = frozenset({".gitkeep", ".keep", ".gitignore", ".gridignore", ".placeholder"})

# These stay text until a script has failed, since compiling them would slow every submission.
_SAYS_MISSING = (
    r"(?i)no such file|not ?found|(?:does ?n[o']t|not) exist|non-?existent|cannot be found"
    r"|(?:can ?not|can't|could ?n[o']t|unable to|failed to) (?:\w+ )?(?:open|find|access|cd|stat)"
    r"|not a (?:valid |local )?(?:file|directory|folder)"
)
_QUOTED = r"""(?<!\w)b?(?:'([^']+)'|"([^"]+)"|[\u2018`]([^\u2019`']+)[\u2019`'])"""
_NAMED_BY_ITS_PLACE = (
    r"(\S+) (?:not found|does not exist|is not a)|(?:open|cd to|directory|folder| in) (\S+?)[.:]?$"
)
_MISSING_MODULE = r"No module named '?(\w[\w.]*)|cannot import name '(\w+)' from '([\w.]+)'"


@dataclass(frozen=True)
class LeftOut:
    """A file or folder that is on the user's disk and not in the snapshot."""

    path: str  # relative to the snapshot's root
    is_folder: bool
    rule: str  # `.gitignore:3: data/`, or words such as `a virtual environment`
    routine: bool = False  # nobody expects it in a snapshot, whatever its name
    hollow: bool = False  # the folder is in the snapshot, but only with placeholders
    may_be_module: bool = True  # false for a folder that was seen to hold no Python
    emptied: str = ""  # the highest folder around it that is left with placeholders alone
    mounted: tuple[str, ...] = ()  # paths inside it that the Run's mounts do provide


def summarize(left_out: Sequence[LeftOut], start_folder: str) -> str | None:
    """One line for submission, or None when only routine clutter was left out."""
    notable = [item for item in left_out if not _is_routine(item)]
    if not notable:
        return None
    notable.sort(key=lambda item: (not _lies_in(item.path, start_folder), *_rank(item)))
    names = ", ".join(_shown(item, start_folder) for item in notable[:_MAX_NAMED])
    more = f" and {len(notable) - _MAX_NAMED:,} more" if len(notable) > _MAX_NAMED else ""
    return f"Left out of the snapshot: {names}{more}."


def worth_keeping(left_out: Sequence[LeftOut]) -> list[LeftOut]:
    """At most MAX_KEPT items, those that a script is most likely to miss first."""
    return sorted((item for item in left_out if not is_clutter(item.path)), key=_rank)[:MAX_KEPT]


def advice_for_path(
    path: str, left_out: Sequence[LeftOut], *, root: str, start_folder: str
) -> str | None:
    """How to give a script `path`, typed from the start folder, if it is or lies in `left_out`."""
    item = _Index(left_out, root, start_folder).covering(path)
    return _advice(item, start_folder) if item else None


def advice_for_path_above(path: str, start_folder: str) -> str | None:
    """How to give a script `path`, if it leads up and out of the snapshot, as ../data may."""
    parts = posixpath.normpath(posixpath.join(start_folder, path)).split("/")
    levels = parts.count("..")
    if not levels or levels == len(parts):
        return None
    top = printable("../" * (levels + len(PurePosixPath(start_folder).parts)) + parts[levels])
    return (
        f"{top} is outside the snapshot. If the script reads there, add "
        f"--mount {shlex.quote(f'{top}:{top}:ro')}, or give it the absolute path."
    )


def advice_for_arguments(
    args: Iterable[str], left_out: Sequence[LeftOut], *, root: str, start_folder: str
) -> list[str]:
    """Advice for each left-out thing that the arguments name, once each, for the first five."""
    if not left_out:
        return []
    index = _Index(left_out, root, start_folder)
    named: dict[str, LeftOut] = {}
    for path in dict.fromkeys(path for arg in dict.fromkeys(args) for path in _paths_in(arg)):
        item = index.covering(path)
        items = [item] if item else islice(index.matching(path), _MAX_ADVICE)
        named.update((item.path, item) for item in items)
        if len(named) >= _MAX_ADVICE:
            break
    return [_advice(item, start_folder) for item in islice(named.values(), _MAX_ADVICE)]


def advice_for_failure(
    log_tail: str, left_out: Sequence[LeftOut], *, root: str, start_folder: str, working_root: str
) -> str | None:
    """Advice for the last missing file or module in a script's output that was left out.

    `working_root` is where the snapshot was restored.
    """
    index = _Index(left_out, working_root, start_folder)
    lines = re.sub(r"\x1b\[[0-9;]*m", "", log_tail).splitlines()[-_MAX_LOG_LINES:]
    for whole_line in reversed(lines):
        line = whole_line[:_MAX_PATH].strip()
        if module := re.search(_MISSING_MODULE, line):
            if item := index.module(module[1] or f"{module[3]}.{module[2]}"):
                return _advice(item, start_folder, imported=True)
        elif re.search(_SAYS_MISSING, line) and not line.startswith(("raise ", 'File "')):
            for path in _missing_paths(line):
                if above := advice_for_path_above(path, start_folder):
                    return above
                # A path into the user's own tree is not affected by what the snapshot holds.
                in_place = _lies_in(path, root) and not _lies_in(path, working_root)
                if not in_place and (item := index.covering(path, absolute_too=True)):
                    return _advice(item, start_folder)
    return None


def is_clutter(path: str) -> bool:
    """Whether the name is that of a cache, an editor's file or the like."""
    name = path.rpartition("/")[2]
    return name in _CLUTTER_NAMES or name.endswith(_CLUTTER_ENDINGS)


def is_placeholder(path: str) -> bool:
    """Whether the name is one that people commit to keep a data folder in git."""
    name = path.rpartition("/")[2]
    return name in _PLACEHOLDERS or name.lower().startswith("readme") or name.endswith(".dvc")


def printable(text: str) -> str:
    """Text that is safe on one line of a terminal."""
    return text if text.isprintable() else repr(text)[1:-1]


class _Index:
    """Finds left-out items by the paths that a script in the start folder would use."""

    def __init__(self, left_out: Sequence[LeftOut], root: str, start_folder: str) -> None:
        self._items = {item.path: item for item in left_out}
        self._by_emptied = {folder: item for item in left_out for folder in _emptied_by(item)}
        self._prefix = posixpath.normpath(root).rstrip("/") + "/"
        self._start = self._prefix + start_folder

    def covering(self, path: str, *, absolute_too: bool = False) -> LeftOut | None:
        if path.startswith("/") and not absolute_too:
            return None
        inside = wanted = self._from_root(path)
        while inside:
            if item := self._items.get(inside):
                is_there = any(_lies_in(wanted, mounted) for mounted in item.mounted)
                return None if is_there or (item.hollow and is_placeholder(wanted)) else item
            inside = inside.rpartition("/")[0]
        return self._by_emptied.get(wanted)

    def matching(self, glob: str) -> Iterator[LeftOut]:
        if glob.startswith("/") or not ("*" in glob or "?" in glob):
            return
        parts = self._from_root(glob).split("/")
        for item in self._items.values():
            if _glob_reaches(parts, item) and not _is_routine(item):
                yield item

    def module(self, name: str) -> LeftOut | None:
        """The item that holds the module. The script's `sys.path` is unknown, so any folder may."""
        ending = "/" + name.replace(".", "/")
        for item in sorted(self._items.values(), key=_rank):
            stem = item.path if item.is_folder else re.sub(r"(\.[\w-]+)?\.so$|\.py$", "", item.path)
            is_code = item.may_be_module if item.is_folder else stem != item.path
            if is_code and not _is_routine(item) and f"/{stem}".endswith(ending):
                return item
        return None

    def _from_root(self, path: str) -> str:
        """Empty for the root itself and for all that lies outside it."""
        whole = posixpath.normpath(posixpath.join(self._start, path))
        return whole.removeprefix(self._prefix) if whole.startswith(self._prefix) else ""


def _emptied_by(item: LeftOut) -> Iterator[str]:
    folder = item.path
    while item.emptied and _lies_in(folder := folder.rpartition("/")[0], item.emptied):
        yield folder


def _paths_in(argument: str) -> Iterator[str]:
    """Each reading of an argument as a path: whole, after `=`, and as an item of a list."""
    if len(argument) > _MAX_PATH:
        return
    value = argument.partition("=")[2]
    for text in (argument, value):
        if text and not text.startswith("-"):
            yield text
    listed = value or argument
    if "," in listed or listed.startswith(("[", "'", '"')):
        yield from filter(None, (item.strip("[]'\" ") for item in listed.split(",")))


def _glob_reaches(parts: list[str], item: LeftOut) -> bool:
    names = item.path.split("/")
    for part, name in zip(parts, names, strict=False):
        if part == "**":
            return item.is_folder or fnmatchcase(names[-1], parts[-1])
        if not fnmatchcase(name, part) or (name.startswith(".") and not part.startswith(".")):
            return False
    return len(parts) == len(names) or (len(parts) > len(names) and item.is_folder)


def _missing_paths(line: str) -> Iterator[str]:
    """What may be a path in a line that reports a missing file. Words of prose are not."""
    if quoted := re.findall(_QUOTED, line):
        yield from ("".join(groups) for groups in quoted)
        return
    fields = [field.strip() for field in line.split(": ")]
    yield from fields
    for field in fields:
        yield from ("".join(groups) for groups in re.findall(_NAMED_BY_ITS_PLACE, field))
        yield field.removesuffix(" not found.")
    words = (word.lstrip("([").rstrip(".,:;)]") for word in line.split())
    yield from (word for word in words if "/" in word or "." in word)


def _advice(item: LeftOut, start_folder: str, *, imported: bool = False) -> str:
    shown = _shown(item, start_folder)
    subject = f"The files in {shown} are" if item.hollow else f"{shown} is"
    cause = f"{subject} left out of the snapshot ({printable(item.rule)})."
    path = _from_start(item.path, start_folder)
    if _lies_in(start_folder, item.path):
        return f"{cause} Start from a folder outside it, or change that rule."
    if ":" in path:
        mend = "give it the absolute path, since a name in --mount cannot hold a colon"
    else:
        path = f"./{path}" if path.startswith(("-", "~")) else path
        mend = f"add --mount {shlex.quote(f'{path}:{path}:ro')}"
    if imported:
        return f"{cause} For the script to import it, change that rule or {mend} to the Run."
    if item.is_folder:
        writing = "it needs no mount" + ("" if item.hollow else ", but must create the folder")
        return f"{cause} If the script reads there, {mend} (if it only writes there, {writing})."
    return f"{cause} If the script reads it, {mend} (a file that it only writes needs no mount)."


def _shown(item: LeftOut, start_folder: str) -> str:
    return printable(_from_start(item.path, start_folder)) + ("/" if item.is_folder else "")


def _from_start(path: str, start_folder: str) -> str:
    return posixpath.relpath(f"/{path}", f"/{start_folder}")


def _lies_in(path: str, folder: str) -> bool:
    return not folder or path == folder or path.startswith(folder.rstrip("/") + "/")


def _is_routine(item: LeftOut) -> bool:
    return item.routine or is_clutter(item.path)


def _rank(item: LeftOut) -> tuple[bool, bool, int, str]:
    return item.routine, not item.is_folder, item.path.count("/"), item.path
