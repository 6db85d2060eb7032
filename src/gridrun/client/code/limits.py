"""How large a code snapshot may be, and the refusal that says what to take out."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from stat import S_ISDIR, S_ISREG

from gridrun.snapshots.entries import Found
from gridrun.spec.errors import Refused
from gridrun.spec.left_out import printable
from gridrun.spec.units import GIB, count, format_size, parse_size

MAX_SIZE = GIB
MAX_FILES = 200_000
_MAX_NAMED = 5


def size_limit(environment: Mapping[str, str]) -> int:
    text = environment.get("GRID_CODE_LIMIT")
    return parse_size(text, "GRID_CODE_LIMIT") if text else MAX_SIZE


def refusal(
    root: bytes, entries: Sequence[Found], *, size_limit: int, complete: bool, has_gridignore: bool
) -> Refused:
    """`entries` are those seen so far, which is all of them only if `complete`."""
    sizes: Counter[bytes] = Counter()
    counts: Counter[bytes] = Counter()
    for path, stat, _ in entries:
        holder = path if S_ISDIR(stat.st_mode) else path.rpartition(b"/")[0]
        key = holder + b"/" if holder else path
        sizes[key] += stat.st_size if S_ISREG(stat.st_mode) else 0
        counts[key] += 1
    too_large = sizes.total() > size_limit
    at_least = "" if complete else "at least "
    if too_large:
        fault = f"is {at_least}{format_size(sizes.total())}"
        fault += f", over the limit of {format_size(size_limit)}"
    else:
        fault = f"has more than {count(MAX_FILES, 'file')} or folders, which is the limit"
    largest = ", ".join(
        f"{printable(os.fsdecode(path))} ({at_least}"
        f"{format_size(amount) if too_large else count(amount, 'item')})"
        for path, amount in _largest(sizes if too_large else counts)
    )
    ignore_file = (
        ".gridignore"
        if has_gridignore
        else ".gitignore (or, if git tracks it, in a .gridignore, which replaces .gitignore)"
    )
    raising = " GRID_CODE_LIMIT=SIZE raises the limit." if too_large else ""
    return Refused(
        f"The code in {printable(os.fsdecode(root))} {fault}; the largest parts are {largest}. "
        f"If this is your project's folder, list what is not code in {ignore_file}, and give the "
        f"script its data as a Datastore, or with --mount SOURCE:PATH:ro.{raising}"
    )


def _largest(amounts: Counter[bytes]) -> list[tuple[bytes, int]]:
    """The heaviest things at the root, each narrowed to a folder that holds nine tenths of it."""
    largest = []
    threshold = amounts.total() / 100
    for rank, (path, amount) in enumerate(_children(amounts, b"").most_common(_MAX_NAMED)):
        if rank and amount < threshold:
            break
        whole = amount
        while path.endswith(b"/") and (inner := _children(amounts, path).most_common(1)):
            if inner[0][1] < 0.9 * whole:
                break
            path, amount = inner[0]
        largest.append((path, amount))
    return largest


def _children(amounts: Counter[bytes], prefix: bytes) -> Counter[bytes]:
    totals: Counter[bytes] = Counter()
    for path, amount in amounts.items():
        if path.startswith(prefix) and path != prefix:
            name, slash, _ = path[len(prefix) :].partition(b"/")
            totals[prefix + name + slash] += amount
    return totals
