"""Turns the paths that a walk passed over into the few things that a user would name."""

import os
from collections.abc import Sequence
from itertools import islice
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
    root: bytes, omissions: Sequence[Omission], entries: Sequence[Found], start: bytes
) -> list[LeftOut]:
    """The omissions, sorted. A folder left with placeholders alone stands for all that it lost.

    That is how `data/*` with `!data/.gitkeep`, or `*.jpg` over a folder of photos, comes to be
    named `data/` and mended by one mount.
    """
    described: dict[bytes, LeftOut] = {}
    occupied: set[bytes] | None = None
    hollow_tops: dict[bytes, bytes | None] = {}
    for path, is_folder, rule, routine in sorted(omissions):
        parent = path.rpartition(b"/")[0]
        if hollow_tops.get(parent) in described:
            continue
        text = _text(path)
        routine = routine or is_clutter(text)
        if parent and not routine:
            occupied = occupied or _occupied_folders(entries, start)
            if top := hollow_tops.setdefault(parent, _highest_outside(occupied, parent)):
                if top not in described:
                    module = text.endswith(".py")
                    described[top] = LeftOut(
                        _text(top), True, rule, hollow=True, may_be_module=module
                    )
                continue
        worth_a_look = is_folder and not routine and len(described) < MAX_KEPT
        module = _holds_python(os.path.join(root, path)) if worth_a_look else True
        described[path] = LeftOut(text, is_folder, rule, routine, may_be_module=module)
    return [described[path] for path in sorted(described)]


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


def _highest_outside(occupied: set[bytes], folder: bytes) -> bytes | None:
    highest = None
    while folder not in occupied:
        highest, folder = folder, folder.rpartition(b"/")[0]
    return highest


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
