"""A machine's cache of Datastore versions: who uses what, how much it holds, and what goes.

Each entry is a folder with a card. Its users hold a shared lock, which ends with their process,
so an entry that can be locked alone is in nobody's use.
"""

import contextlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from gridrun.spec.errors import Refused
from gridrun.spec.host import remove_tree, try_lock
from gridrun.spec.names import new_id
from gridrun.spec.units import GIB, format_size

# Called while waiting. It raises to give up.
Tick = Callable[[], None]

_FORMAT = 1
# An agent lets go of its data a moment after its Run has ended.
_RELEASE_SECONDS = 3.0


class DoesNotFit(Refused):
    pass


class Crowded(DoesNotFit):
    """It would fit, if other work held nothing."""


@dataclass(kw_only=True)
class Card:
    format: int = _FORMAT
    id: str = field(default_factory=new_id)  # an entry that is filled anew gets another
    family: str = ""  # entries of one family may share files
    size: int = 0
    shared: dict[str, int] = field(default_factory=dict)  # bytes linked from another, by its id
    ready: bool = False
    boot: float | None = None  # None once it is flushed; else it is good only until a restart
    checked_ns: int = 0


class CacheEntry:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name
        self.manifest = folder / "manifest"
        self.content = folder / "content"

    def lock_file(self, purpose: str) -> Path:
        # Beside the folder, so that removing the folder parts no lock from its holders.
        return self.folder.with_name(f".{self.name}.{purpose}")

    def card(self) -> Card | None:
        try:
            card = Card(**json.loads((self.folder / "card").read_bytes()))
        except (OSError, ValueError, TypeError):
            return None
        return card if card.format == _FORMAT else None

    def write_card(self, card: Card) -> None:
        draft = self.folder / f"card.{os.getpid()}"
        draft.write_text(json.dumps(asdict(card)))
        draft.replace(self.folder / "card")

    def last_used(self) -> float:
        with contextlib.suppress(FileNotFoundError):
            return self.lock_file("use").stat().st_mtime
        return 0

    @contextlib.contextmanager
    def in_use(self, tick: Tick) -> Iterator[None]:
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with locked(self.lock_file("use"), tick, shared=True):
            os.utime(self.lock_file("use"))
            try:
                yield
            finally:
                with contextlib.suppress(OSError):
                    os.utime(self.lock_file("use"))

    def remove_unless_used(self, patience: float = 0) -> bool:
        lock = try_lock(self.lock_file("use"), patience=patience)
        if lock is None:
            return False
        try:
            (self.folder / "card").unlink(missing_ok=True)  # first, so that no half is trusted
            remove_tree(self.folder)
        finally:
            os.close(lock)
        return True


class Cache:
    """Without a `limit`, it may take half of the disk space that is free or its own."""

    def __init__(self, cache_folder: Path, limit: int | None = None) -> None:
        self.root = cache_folder / "datastores"
        self._limit = limit
        self.own: set[Path] = set()  # entries that the caller needs beside any further one

    def entry(self, team: str, name: str) -> CacheEntry:
        return CacheEntry(self.root / team / name)

    def entries(self) -> list[CacheEntry]:
        """Least recently used first."""
        found = [CacheEntry(folder) for folder in self.root.glob("*/[!.]*")]
        return sorted(found, key=CacheEntry.last_used)

    def reserve(
        self, entry: CacheEntry, card: Card, tick: Tick, *, at_least: int | None = None
    ) -> None:
        """Evict until the card's size fits, and write the card.

        With `at_least`, the card's size shrinks, as far as that, to half of what could be had.
        """
        deadline = time.monotonic() + _RELEASE_SECONDS
        while True:
            with locked(self.root / ".ledger", tick):
                others = [other for other in self.entries() if other.folder != entry.folder]
                limit = self._limit_beside(others)
                if _usage(others) + card.size > limit:  # only then is a walk worth its time
                    limit = self._limit_beside(others, _unfinished_bytes([*others, entry]))
                busy = [other for other in others if _is_in_use(other)]
                room = limit - _usage(busy)
                if at_least is not None and room >= at_least:
                    card.size = min(card.size, max(at_least, room // 2))
                needed = card.size - sum(card.shared.values())
                for other in list(others) if needed <= room else ():
                    if _usage(others) + needed > limit and other.remove_unless_used():
                        others.remove(other)
                if _usage(others) + needed <= limit:
                    entry.write_card(card)
                    return
            if needed > limit or time.monotonic() > deadline:
                held = f", of which running work holds {format_size(limit - room)}" if busy else ""
                most = limit - _usage([other for other in busy if other.folder in self.own])
                raise (DoesNotFit if (at_least or needed) > most else Crowded)(
                    f"it needs {format_size(at_least or needed)} of disk, and the cache may hold "
                    f"{format_size(limit)}{held}"
                )
            tick()
            time.sleep(0.1)

    def clear(self, snapshot: str = "") -> tuple[int, int]:
        """Remove all, or one snapshot's entries. Gives the bytes freed, and how many are in use."""
        before, deadline = _usage(self.entries()), time.monotonic() + _RELEASE_SECONDS
        kept = sum(
            not entry.remove_unless_used(deadline - time.monotonic())
            for entry in self.entries()
            if entry.name.startswith(snapshot)
        )
        return max(0, before - _usage(self.entries())), kept

    def _limit_beside(self, others: list[CacheEntry], unfinished: int = 0) -> int:
        # Only a ready entry takes from the disk what its card says.
        filled = [other for other in others if (card := other.card()) and card.ready]
        available = shutil.disk_usage(self.root).free + _usage(filled) + unfinished
        if self._limit is None:
            return available // 2
        return min(self._limit, available - min(GIB, available // 10))


@contextlib.contextmanager
def locked(path: Path, tick: Tick, *, shared: bool = False) -> Iterator[None]:
    while (lock := try_lock(path, patience=0.1, shared=shared)) is None:
        tick()
    try:
        yield
    finally:
        os.close(lock)


def _is_in_use(entry: CacheEntry) -> bool:
    if (lock := try_lock(entry.lock_file("use"))) is None:
        return True
    os.close(lock)
    return False


def _unfinished_bytes(entries: list[CacheEntry]) -> int:
    """What lazy entries and fills that have not ended take from the disk so far."""
    total = 0
    for entry in entries:
        if (card := entry.card()) and not card.ready:
            for folder, _, names in os.walk(entry.content):
                for name in names:
                    with contextlib.suppress(OSError):
                        status = os.lstat(os.path.join(folder, name))
                        total += status.st_blocks * 512 if status.st_nlink == 1 else 0
    return total


def _usage(entries: list[CacheEntry]) -> int:
    """Never too little: files count twice once the entry that they were linked from is gone."""
    cards = {card.id: card for entry in entries if (card := entry.card())}
    shared = (size for card in cards.values() for of, size in card.shared.items() if of in cards)
    return sum(card.size for card in cards.values()) - sum(shared)
