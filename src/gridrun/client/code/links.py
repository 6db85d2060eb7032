"""Makes symbolic links mean the same once the tree is restored somewhere else."""

import os
from collections.abc import Sequence

from gridrun.snapshots.entries import Found
from gridrun.spec.left_out import LeftOut, printable

_MAX_NOTICES = 3


def repoint_links(
    root: bytes, entries: list[Found], left_out: Sequence[LeftOut], notices: list[str]
) -> list[Found]:
    """The entries, with links to stored things relative and links out of the tree absolute."""
    links = [(at, entry.link_target) for at, entry in enumerate(entries) if entry.link_target]
    if not links:
        return entries
    entries = entries.copy()
    prefix = root.rstrip(b"/") + b"/"
    stored = {entry.path for entry in entries} | {b""}
    missing = {item.path.encode(): item for item in left_out}
    broken = []
    for at, target in links:
        path = entries[at].path
        folder = os.path.dirname(prefix + path)
        if not _passes_outside(path, target):
            if item := _covering(os.path.normpath(os.path.join(path, b"..", target)), missing):
                broken.append((path, item))
            continue
        whole = _destination(folder, target)
        inside = (whole + b"/").removeprefix(prefix)[:-1]
        if inside in stored and (inside not in missing):
            target = os.path.relpath(whole, folder)
        elif not os.path.isabs(target):
            target = whole
        entries[at] = entries[at]._replace(link_target=target)
    for path, item in [pair for pair in broken if not pair[1].routine][:_MAX_NOTICES]:
        notices.append(
            printable(
                f"The link {os.fsdecode(path)} leads to {item.path}, which is left out "
                f"({item.rule}). Mount that if the script needs it."
            )
        )
    return entries


def _passes_outside(link: bytes, target: bytes) -> bool:
    """Also true of `../project/file`, which comes back only while the root keeps its name."""
    way = os.path.normpath(os.path.join(os.path.dirname(link), target))
    return os.path.isabs(way) or way == b".." or way.startswith(b"../")


def _destination(folder: bytes, target: bytes) -> bytes:
    """Where the link leads in one step. If that is another link, it is not followed."""
    parent, name = os.path.split(os.path.join(folder, target).rstrip(b"/") or b"/")
    whole = os.path.normpath(os.path.join(os.path.realpath(parent), name))
    # The root is real, so a link to the root by another name is known only by following it.
    real = os.path.realpath(whole)
    return real if (folder + b"/").startswith(real + b"/") else whole


def _covering(path: bytes, missing: dict[bytes, LeftOut]) -> LeftOut | None:
    while path and path not in missing:
        path = path.rpartition(b"/")[0]
    return missing.get(path)
