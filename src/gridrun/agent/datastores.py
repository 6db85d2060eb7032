"""Brings a Run's Datastores to this machine, filled or lazy, and holds them there."""

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gridrun.agent import namespace
from gridrun.snapshots.cache import Cache, CacheEntry, Card, DoesNotFit, Tick, locked
from gridrun.snapshots.depot import Depot
from gridrun.snapshots.filling import Filler, is_ready
from gridrun.snapshots.manifest import Manifest
from gridrun.snapshots.packs import MAX_PACK_SIZE
from gridrun.snapshots.reader import Snapshot
from gridrun.spec import data_sidecar
from gridrun.spec.datastores import Attachment
from gridrun.spec.errors import GridError, Superseded
from gridrun.spec.host import sync_path
from gridrun.spec.protocol import Briefing
from gridrun.spec.run import Mount
from gridrun.spec.units import MIB, count, format_duration, format_size, parse_size

_SMALLEST_LAZY_CACHE = 64 * MIB
_PROGRESS_SECONDS = 10


@dataclass(frozen=True, kw_only=True)
class Means:
    """What a machine has for holding Datastores."""

    cache: Cache
    team: str  # its folder in the cache
    is_guarded: bool  # scripts read only through read-only mounts
    is_public: bool = False  # they may run as another user
    why_no_lazy_mounts: Callable[[], str | None]
    advice: str  # for a version that does not fit


def own_means(briefing: Briefing, cache: Path) -> Means:
    """Those of an agent that makes its own mounts."""
    limit = briefing.variables.get("GRID_CACHE_LIMIT")
    return Means(
        cache=Cache(cache, parse_size(limit, "GRID_CACHE_LIMIT") if limit else None),
        team=briefing.team,
        is_guarded=namespace.available(),
        why_no_lazy_mounts=namespace.why_no_lazy_mounts,
        advice="Free some disk, or raise GRID_CACHE_LIMIT.",
    )


class AttachedData:
    def __init__(
        self,
        briefing: Briefing,
        depot: Depot,
        means: Means,
        folder: Path,
        say: Callable[[str], None],
        on_progress: Callable[[str, str], None] | None = None,
    ) -> None:
        """`on_progress` gets a version's name and the amount so far, in place of `say`."""
        self._briefing = briefing
        self._depot = depot
        self._folder = folder
        self._say = say
        self._on_progress = on_progress or (lambda one, at: say(f"Fetching {one}: {at} so far."))
        self._means, self._cache, self.is_guarded = means, means.cache, means.is_guarded
        self._held = contextlib.ExitStack()
        self._serving = contextlib.ExitStack()
        self._filled: dict[Attachment, CacheEntry] = {}
        self._lazy: dict[Attachment, CacheEntry] = {}

    def prepare(self, tick: Tick) -> None:
        """Before each Experiment. Only the first has to wait, unless a script changed the data."""
        for one in self._briefing.spec.datastores:
            try:
                if one in self._filled:
                    self._fill(one, self._filled[one], tick)
                elif one not in self._lazy:
                    self._attach(one, tick)
            except Superseded:
                raise
            except (GridError, OSError) as error:
                raise GridError(f"the Datastore {one} cannot be attached: {error}") from error

    def mounts(self) -> tuple[list[Mount], dict[str, Callable[[int], None]]]:
        """For a new supervisor: its mounts, and what serves each source that is lazy."""
        self._serving.close()
        sources = {one: entry.content for one, entry in self._filled.items()}
        servers: dict[str, Callable[[int], None]] = {}
        for one, entry in self._lazy.items():
            from gridrun.snapshots.lazy import LazyMount

            sources[one] = self._folder / "lazy" / one.snapshot
            sources[one].mkdir(parents=True, exist_ok=True)
            snapshot = self._open(one, entry.manifest)
            self._serving.enter_context(snapshot.manifest)
            limit = (entry.card() or Card(size=_SMALLEST_LAZY_CACHE)).size
            mount = LazyMount(
                snapshot,
                entry.content,
                limit=limit,
                readers=one.lazy_readers,
                public=self._means.is_public,
                on_error=self._say,
            )
            self._serving.callback(mount.close)
            servers[str(sources[one])] = mount.serve
        mounts = [
            Mount(source=str(at), path=one.path, read_only=True) for one, at in sources.items()
        ]
        return mounts, servers

    def close(self) -> None:
        self._serving.close()
        self._held.close()

    def _attach(self, one: Attachment, tick: Tick) -> None:
        flavour = "tree" if self.is_guarded else "open"
        entry = self._entry(one, data_sidecar.FLAVOUR if self._means.is_public else flavour)
        with contextlib.ExitStack() as held:
            held.enter_context(entry.in_use(tick))
            wants_lazy = one.lazy and not is_ready(entry)
            if wants_lazy and (why_not := self._means.why_no_lazy_mounts()):
                self._say(
                    f"{one} is fetched whole, as it cannot be mounted lazily here: {why_not}."
                )
                wants_lazy = False
            try:
                if not wants_lazy:
                    self._fill(one, entry, tick)
                    self._filled[one] = entry
                    self._cache.own.add(entry.folder)
                    self._held.push(held.pop_all())
                    return
            except DoesNotFit as error:
                if why_not := self._means.why_no_lazy_mounts():
                    raise type(error)(
                        f"{error}, and it cannot be mounted lazily here ({why_not}). "
                        f"{self._means.advice}"
                    ) from error
                self._say(f"{one} is mounted lazily, because {error}.")
        if entry.card() is None:
            entry.remove_unless_used()
        self._attach_lazily(one, tick)

    def _attach_lazily(self, one: Attachment, tick: Tick) -> None:
        entry = self._entry(one, "lazy")
        self._held.enter_context(entry.in_use(tick))
        with locked(entry.lock_file("fill"), tick):
            if entry.card() is None:
                entry.content.mkdir(parents=True, exist_ok=True)
                with self._open(one, entry.manifest).manifest as manifest:
                    # Packs are cached whole, also the parts that only other versions need.
                    packed = len(manifest.packs()) * MAX_PACK_SIZE
                    whole = max(manifest.disk_size(), packed, _SMALLEST_LAZY_CACHE)
                whole += one.lazy_readers * MAX_PACK_SIZE  # for those on their way
                card = Card(size=min(whole, max(one.lazy_capacity or whole, _SMALLEST_LAZY_CACHE)))
                self._cache.reserve(entry, card, tick, at_least=_SMALLEST_LAZY_CACHE)
        self._lazy[one] = entry
        self._cache.own.add(entry.folder)

    def _fill(self, one: Attachment, entry: CacheEntry, tick: Tick) -> None:
        started = said_at = time.monotonic()
        counting, fetched = threading.Lock(), 0

        def on_progress(files: int, size: int) -> None:
            nonlocal fetched, said_at
            with counting:
                fetched += size
                if time.monotonic() - said_at > _PROGRESS_SECONDS:
                    said_at = time.monotonic()
                    self._on_progress(str(one), format_size(fetched))

        was_ready = is_ready(entry)
        done = Filler(
            cache=self._cache,
            entry=entry,
            family=f"{one.owner}:{one.name}" if self.is_guarded else "",
            guarded=self.is_guarded,
            public=self._means.is_public,
            open_snapshot=lambda manifest: self._open(one, manifest),
            tick=tick,
            on_progress=on_progress,
        ).fill()
        if done is not None:
            amount = f"{count(done.files, 'file')} ({format_size(done.bytes)})"
            took = format_duration(time.monotonic() - started)
            why = "Something had changed the cached copy. " if was_ready else ""
            self._say(f"{why}Fetched {amount} of {one} in {took}.")

    def _entry(self, one: Attachment, flavour: str) -> CacheEntry:
        return self._cache.entry(self._means.team, f"{one.snapshot}.{flavour}")

    def _open(self, one: Attachment, manifest: Path) -> Snapshot:
        if not manifest.exists():
            self._depot.fetch_manifest(one.snapshot, draft := manifest.with_suffix(".draft"))
            sync_path(draft)
            draft.replace(manifest)
        return Snapshot(self._depot, one.snapshot, Manifest(manifest), self._briefing.variables)
