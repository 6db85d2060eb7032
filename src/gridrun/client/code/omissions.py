"""Turns the paths that a walk passed over into the few things that a user would name."""

import os
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from operator import attrgetter
from stat import S_ISDIR
from typing import NamedTuple

from gridrun.snapshots.entries import Found
from gridrun.spec.left_out import MAX_KEPT, LeftOut, is_clutter, is_placeholder

_NAMES_TO_SAMPLE = 100


class Omission(NamedTuple):
    path: bytes
    is_folder: bool
    rule: str
    routine: bool = False


def describe_omissions(
    root: bytes,
    omissions: Sequence[Omission],
    entries: Sequence[Found],
    start: bytes,
    mounted: Collection[bytes],
) -> list[LeftOut]:
    """The omissions, sorted. A folder left with placeholders alone stands for all that it lost.

    That is how `data/*` with `!data/.gitkeep`, or `*.jpg` over a folder of photos, comes to be
    named `data/` and mended by one mount.
    """
    described = []
    for number, (emptied, group) in enumerate(_grouped(omissions, entries, start)):
        path, is_folder, rule, routine = group[0]
        if hollow := len(group) > 1:
            path, is_folder = os.path.commonpath([path, group[-1].path]), True
        worth_a_look = is_folder and not routine and number < MAX_KEPT
        item = LeftOut(
            _text(path),
            is_folder,
            rule,
            routine=routine,
            hollow=hollow,
            may_be_module=not worth_a_look or _holds_python(os.path.join(root, path)),
            emptied=_text(emptied),
            mounted=tuple(sorted(_text(each) for each in mounted if each.startswith(path + b"/"))),
        )
        described.append(item)
    return sorted(described, key=attrgetter("path"))


def _grouped(
    omissions: Sequence[Omission], entries: Sequence[Found], start: bytes
) -> Iterator[tuple[bytes, list[Omission]]]:
    """Omissions by the highest folder that they leave empty. Any other is a group of its own."""
    occupied: set[bytes] = set()
    groups: dict[bytes, list[Omission]] = {}
    for omission in sorted(omissions):
        folder, emptied = omission.path.rpartition(b"/")[0], b""
        if is_clutter(_text(omission.path)):
            omission = omission._replace(routine=True)
        if folder and not omission.routine:
            occupied = occupied or _occupied_folders(entries, start)
            while folder not in occupied:
                emptied, folder = folder, folder.rpartition(b"/")[0]
        if emptied:
            groups.setdefault(emptied, []).append(omission)
        else:
            yield b"", [omission]
    yield from groups.items()


def _text(path: bytes) -> str:
    """Unlike `os.fsdecode`, this gives no lone surrogates, which JSON encoders refuse."""
    return path.decode(errors="backslashreplace")


def _occupied_folders(entries: Sequence[Found], start: bytes) -> set[bytes]:
    occupied = {b""}

    def occupy(folder: bytes) -> None:
        while folder not in occupied:
            occupied.add(folder)
            folder = folder.rpartition(b"/")[0]

    occupy(start)
    for path, stat, _ in entries:
        folder = path.rpartition(b"/")[0]
        if folder not in occupied and not S_ISDIR(stat.st_mode) and not is_placeholder(_text(path)):
            occupy(folder)
    return occupied


def _holds_python(folder: bytes) -> bool:
    """Tells an ignored package from a folder of logs or data named like one, such as `wandb/`."""
    if os.path.exists(folder + b"/__init__.py"):
        return True
    try:
        with os.scandir(folder) as listing:
            sample = islice(listing, _NAMES_TO_SAMPLE)
            return any(child.name.endswith((b".py", b".so")) for child in sample)
    except OSError:
        return False
