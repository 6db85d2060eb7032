"""Threads that fill the disk cache: first with what is wanted, then with all that fits."""

import sqlite3
import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from gridrun.snapshots.lazy.cache import DiskCache, Filled
from gridrun.snapshots.lazy.tree import Tree
from gridrun.snapshots.lazy.units import Unit, pack_unit, units_of
from gridrun.snapshots.reader import Snapshot
from gridrun.spec.errors import Damaged, Unavailable

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0
_FULL_DISK_PAUSE = 60.0
_FULL_CACHE_PAUSE = 1.0
_MAX_WANTED = 1024


@dataclass
class Fetch:
    unit: Unit
    evict: bool = False
    wait: bool = True  # for another process that is fetching it
    is_prompt: bool = False  # it has begun, or a thread is free for it
    ended: threading.Event = field(default_factory=threading.Event)


class Prefetcher:
    def __init__(self, snapshot: Snapshot, cache: DiskCache, readers: int) -> None:
        self.has_met_limit = False
        self._snapshot, self._cache, self._readers = snapshot, cache, readers
        self._changed = threading.Condition()
        self._wanted: dict[str, Fetch] = {}
        self._running: dict[str, Fetch] = {}
        self._put_off: deque[Unit] = deque()
        self._lost: set[str] = set()
        self._sweep = _all_units(snapshot)
        self._sweep_turn = threading.Lock()
        self._paused_until = self._sweep_paused_until = self._disk_full_until = 0.0
        self._pause = _FIRST_PAUSE
        self._has_started = self._is_swept = self._is_closed = False

    def start(self) -> None:
        if self._has_started:
            return
        with self._changed:
            if not self._has_started:
                self._has_started = True
                for _ in range(self._readers):
                    threading.Thread(target=self._work, name="prefetch", daemon=True).start()

    def want(self, unit: Unit, *, evict: bool, is_awaited: bool = False) -> Fetch | None:
        """Have a unit fetched before the rest. None if it will not be, for the moment."""
        if not evict and not self._cache.has_room():
            self.has_met_limit = True
            return self._running.get(unit.name)
        with self._changed:
            if fetch := self._running.get(unit.name):
                return fetch
            if self._is_closed or unit.name in self._lost or self._seconds_paused() > 0:
                return None
            if not (fetch := self._wanted.get(unit.name)):
                if len(self._wanted) >= _MAX_WANTED and not is_awaited:
                    return None
                is_prompt = len(self._running) + len(self._wanted) < self._readers
                fetch = self._wanted[unit.name] = Fetch(unit, is_prompt=is_prompt)
            fetch.evict |= evict
            if is_awaited:
                self._wanted = {unit.name: fetch, **self._wanted}
            self._changed.notify()
            return fetch

    def resume(self) -> None:
        """Call when the store has answered."""
        if self._pause > _FIRST_PAUSE:
            with self._changed:
                self._paused_until, self._pause = 0.0, _FIRST_PAUSE
                self._changed.notify_all()

    def close(self) -> None:
        """Does not wait for requests that are under way. Their bytes are thrown away."""
        with self._changed:
            self._is_closed = True
            self._release_wanted()
            for fetch in self._running.values():
                fetch.ended.set()
            self._changed.notify_all()
        with self._sweep_turn:
            self._sweep = iter(())

    def _work(self) -> None:
        while fetch := self._next():
            try:
                self._fill(fetch)
            finally:
                with self._changed:
                    del self._running[fetch.unit.name]
                fetch.ended.set()

    def _next(self) -> Fetch | None:
        while True:
            with self._changed:
                if self._is_closed:
                    return None
                pause = self._seconds_paused()
                if pause <= 0 and self._wanted:
                    return self._begin(self._wanted.pop(next(iter(self._wanted))))
                pause = max(pause, self._sweep_paused_until - time.monotonic())
                if pause > 0 or (self._is_swept and not self._put_off):
                    self._changed.wait(pause if pause > 0 else None)
                    continue
                is_last_try = self._is_swept or len(self._put_off) > _MAX_WANTED
                unit = self._put_off.popleft() if is_last_try else None
            if unit := unit or self._next_swept():
                with self._changed:
                    if unit.name in self._running or unit.name in self._wanted:
                        continue
                    return self._begin(Fetch(unit, wait=is_last_try))

    def _next_swept(self) -> Unit | None:
        with self._sweep_turn:
            try:
                unit = next(self._sweep, None)
            except (sqlite3.Error, Damaged, TypeError, ValueError):
                unit = None  # A read of the damaged entry reports it.
            self._is_swept = unit is None
            return unit

    def _begin(self, fetch: Fetch) -> Fetch:
        fetch.is_prompt = True
        self._running[fetch.unit.name] = fetch
        return fetch

    def _fill(self, fetch: Fetch) -> None:
        unit = fetch.unit
        try:
            outcome = self._cache.fill(
                unit.name, unit.size, lambda: self._get(unit), evict=fetch.evict, wait=fetch.wait
            )
        except Damaged:
            if unit.outside is None:
                self._lost.add(unit.name)
            return
        except Exception as error:  # A read that needs the unit meets it too, and reports it.
            with self._changed:
                if isinstance(error, OSError):
                    self._disk_full_until = time.monotonic() + _FULL_DISK_PAUSE
                self._paused_until = time.monotonic() + self._pause
                self._pause = min(2 * self._pause, _LONGEST_PAUSE)
                self._put_off.append(unit)
                self._release_wanted()
            return
        with self._changed:
            if outcome is Filled.NO_ROOM:
                # Room may yet come, since a pack on its way counts as the largest there can be.
                self.has_met_limit = True
                self._sweep_paused_until = time.monotonic() + _FULL_CACHE_PAUSE
            if outcome is not Filled.DONE and len(self._put_off) <= 2 * _MAX_WANTED:
                self._put_off.append(unit)

    def _get(self, unit: Unit) -> bytes:
        try:
            data = b"" if self._is_closed else unit.fetch(self._snapshot)
        except OSError as error:  # which must not pass for a failure of the disk
            raise Unavailable(str(error)) from error
        if self._is_closed:
            raise Unavailable("The mount is closed.")
        self.resume()
        return data

    def _release_wanted(self) -> None:
        for fetch in self._wanted.values():
            self._put_off.append(fetch.unit)
            fetch.ended.set()
        self._wanted.clear()

    def _seconds_paused(self) -> float:
        return max(self._paused_until, self._disk_full_until) - time.monotonic()


def _all_units(snapshot: Snapshot) -> Iterator[Unit]:
    tree = Tree(snapshot.manifest.path)
    try:
        yield from map(pack_unit, tree.packs_of_small_files())
        for entry in tree.other_files():
            yield from units_of(entry)
    finally:
        tree.close()
