"""Keeps a folder of builds that nobody tends within a size, by dropping the least recently used."""

import contextlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from gridrun.snapshots.cache import CacheEntry, Card
from gridrun.spec.units import parse_size

LIMIT_VARIABLE = "GRID_BUILD_CACHE_LIMIT"
_SHARE_OF_DISK = 0.1


def limit_of(folder: Path, variables: Mapping[str, str]) -> int:
    if stated := variables.get(LIMIT_VARIABLE):
        return parse_size(stated, LIMIT_VARIABLE)
    return int(shutil.disk_usage(folder).total * _SHARE_OF_DISK)


def measure(entry: CacheEntry) -> None:
    """After each change. An entry that was never measured is walked at every `trim`."""
    with contextlib.suppress(OSError):
        entry.write_card(Card(size=_size(entry.folder)))


def trim(folder: Path, limit: int) -> None:
    """What is in use stays, even beyond the limit."""
    entries = sorted(map(CacheEntry, folder.glob("[!.]*")), key=CacheEntry.last_used)
    sizes = [card.size if (card := one.card()) else _size(one.folder) for one in entries]
    total = sum(sizes)
    for entry, size in zip(entries, sizes, strict=True):
        with contextlib.suppress(OSError):
            if total > limit and entry.remove_unless_used():
                total -= size


def _size(top: Path) -> int:
    total = 0
    for folder, inner, names in os.walk(top):
        for name in (*inner, *names):
            with contextlib.suppress(OSError):
                total += os.lstat(os.path.join(folder, name)).st_blocks * 512
    return total
