"""Fills a cache entry with a snapshot's tree, once, however many ask at the same time."""

import contextlib
import ctypes
import os
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from gridrun.snapshots.cache import Cache, CacheEntry, Card, DoesNotFit, Tick, locked
from gridrun.snapshots.entries import Entry, Kind, check_path
from gridrun.snapshots.manifest import Manifest
from gridrun.snapshots.reader import Snapshot
from gridrun.snapshots.restore import Restored, Restorer
from gridrun.spec.host import remove_tree

_BOOT_JITTER = 5  # the boot time is worked out from the clock, which gets adjusted
_TIME_GRAIN_NS = 2 * 10**9
_FILE_TYPES: dict[int, int] = {
    Kind.FILE: stat.S_IFREG,
    Kind.FOLDER: stat.S_IFDIR,
    Kind.LINK: stat.S_IFLNK,
}


@dataclass(frozen=True, kw_only=True)
class Filler:
    """The caller holds the entry `in_use`.

    A tree is `guarded` if all who read it do so through a read-only mount. Only such trees share
    files. Any other loses its write permissions, which do not stop root, and is checked each time.
    """

    cache: Cache
    entry: CacheEntry
    family: str
    guarded: bool
    public: bool = False  # any user can read it, whatever the stored modes
    open_snapshot: Callable[[Path], Snapshot]  # given the manifest's place
    tick: Tick
    on_progress: Callable[[int, int], None]

    def fill(self) -> Restored | None:
        """What had to be written, or None if the tree was right. Raises DoesNotFit."""
        if self.guarded and is_ready(self.entry):
            return None
        with locked(self.entry.lock_file("fill"), self.tick):
            card = self.entry.card()
            if card and is_ready(self.entry):
                return None if self.guarded else self._mend(card)
            if card is None or not _is_of_this_boot(card):
                remove_tree(self.entry.folder)
            self.entry.folder.mkdir(exist_ok=True)
            snapshot = self.open_snapshot(self.entry.manifest)
            with snapshot.manifest, contextlib.ExitStack() as donor_in_use:
                card = Card(
                    family=self.family, size=snapshot.manifest.disk_size(), boot=psutil.boot_time()
                )
                donor = self._reserve(snapshot.manifest, card, donor_in_use)
                if self.entry.content.exists():  # a fill that was cut off goes on
                    _remove_strangers(self.entry.content, snapshot.manifest, None)
                restorer = self._restorer(
                    snapshot, fresh=not (donor or self.entry.content.exists())
                )
                if donor:
                    self.entry.content.mkdir(exist_ok=True)
                    top, linked = os.fsencode(donor.content) + b"/", 0
                    for path, twin, size in snapshot.manifest.twins_in(donor.manifest):
                        self.tick()
                        linked += size if restorer.link(path, top + check_path(twin)) else 0
                    card.shared = dict.fromkeys(card.shared, linked)
                done = restorer.restore_all()
                self._publish(card, self._close_tree())
                return done

    def _reserve(
        self, manifest: Manifest, card: Card, held: contextlib.ExitStack
    ) -> CacheEntry | None:
        """Make room, and give the entry to link unchanged files from, if one can stay."""
        for donor in reversed(self.cache.entries()) if self.guarded else ():
            theirs = donor.card()
            if donor.folder.parent != self.entry.folder.parent or not theirs:
                continue
            if theirs.family == self.family and is_ready(donor):
                held.enter_context(locked(donor.lock_file("use"), self.tick, shared=True))
                with contextlib.suppress(DoesNotFit):
                    if is_ready(donor) and (theirs := donor.card()):
                        twins = manifest.twins_in(donor.manifest)
                        card.shared = {theirs.id: sum(size for _, _, size in twins)}
                        self.cache.reserve(self.entry, card, self.tick)
                        return donor
                held.close()
                break
        card.shared = {}
        self.cache.reserve(self.entry, card, self.tick)
        return None

    def _mend(self, card: Card) -> Restored | None:
        if all(status.st_ctime_ns <= card.checked_ns for _, status in _walk(self.entry.content)):
            return None
        snapshot = self.open_snapshot(self.entry.manifest)
        with snapshot.manifest:
            _remove_strangers(self.entry.content, snapshot.manifest, card.checked_ns)
            card.boot = psutil.boot_time()
            done = self._restorer(snapshot, fresh=False).restore_all()
            now = self._close_tree()
            # A running script may have written meanwhile, which the next check must still see.
            is_right = _matches(self.entry.content, snapshot.manifest)
            self._publish(card, now if is_right else card.checked_ns)
            return done

    def _restorer(self, snapshot: Snapshot, *, fresh: bool) -> Restorer:
        def on_progress(files: int, size: int) -> None:
            self.tick()
            self.on_progress(files, size)

        return Restorer(
            snapshot,
            self.entry.content,
            fresh=fresh,
            writable=self.guarded,
            public=self.public,
            on_progress=on_progress,
        )

    def _close_tree(self) -> int:
        """Gives the time, by the file system's own clock."""
        self.entry.content.chmod(0o755 if self.guarded else 0o555)
        return self.entry.content.stat().st_ctime_ns

    def _publish(self, card: Card, checked_ns: int) -> None:
        card.ready, card.checked_ns = True, checked_ns
        self.entry.write_card(card)
        threading.Thread(target=_flush, args=(self.entry, card)).start()


def is_ready(entry: CacheEntry) -> bool:
    card = entry.card()
    return card is not None and card.ready and _is_of_this_boot(card) and entry.content.is_dir()


def _is_of_this_boot(card: Card) -> bool:
    return card.boot is None or abs(card.boot - psutil.boot_time()) < _BOOT_JITTER


def _flush(entry: CacheEntry, card: Card) -> None:
    """A power cut can leave fresh files empty. The script need not wait for this."""
    with contextlib.suppress(OSError):
        if sys.platform == "linux":
            descriptor = os.open(entry.folder, os.O_RDONLY)
            failed = ctypes.CDLL(None).syncfs(descriptor)
            os.close(descriptor)
            if failed:
                return
        else:
            os.sync()
        with (
            locked(entry.lock_file("use"), lambda: None, shared=True),
            locked(entry.lock_file("fill"), lambda: None),
        ):
            if entry.card() == card:
                card.boot = None
                entry.write_card(card)


def _remove_strangers(root: Path, manifest: Manifest, checked_ns: int | None) -> None:
    """Remove what the manifest does not list so, and each file touched since the check."""
    top = os.fsencode(root) + b"/"
    for path, status in _walk(root):
        is_folder = stat.S_ISDIR(status.st_mode)
        is_touched = checked_ns is not None and status.st_ctime_ns > checked_ns and not is_folder
        if path and (is_touched or not _looks_like(status, manifest.get(path))):
            remove_tree(os.fsdecode(top + path))
        elif is_folder:
            os.chmod(top + path, status.st_mode | 0o700)


def _matches(root: Path, manifest: Manifest) -> bool:
    found = 0
    for path, status in _walk(root):
        if path and not _looks_like(status, manifest.get(path)):
            return False
        found += not stat.S_ISDIR(status.st_mode)
    return found == manifest.totals().files


def _looks_like(status: os.stat_result, entry: Entry | None) -> bool:
    if entry is None or stat.S_IFMT(status.st_mode) != _FILE_TYPES[entry.kind]:
        return False
    # A file gets its time last, so one that was cut off lacks it. Some disks round it down.
    is_dated = 0 <= entry.mtime_ns - status.st_mtime_ns < _TIME_GRAIN_NS
    return entry.kind != Kind.FILE or (status.st_size == entry.size and is_dated)


def _walk(root: Path) -> Iterator[tuple[bytes, os.stat_result]]:
    """The root, as b"", then each thing before what it holds. The caller may remove it."""
    top = os.fsencode(root) + b"/"
    yield b"", os.lstat(top)
    folders = [b""]
    while folders:
        folder = folders.pop()
        with (
            contextlib.suppress(FileNotFoundError, PermissionError),
            os.scandir(top + folder) as listed,
        ):
            for found in listed:
                is_folder = found.is_dir(follow_symlinks=False)
                yield folder + found.name, found.stat(follow_symlinks=False)
                if is_folder:
                    folders.append(folder + found.name + b"/")
