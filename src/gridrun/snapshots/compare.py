"""Differences between snapshots, and damage in one."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Literal

from gridrun.snapshots.entries import Entry, Kind, Place
from gridrun.snapshots.manifest import Manifest
from gridrun.snapshots.reader import DamagedFiles, Snapshot, grouped

Change = Literal["added", "removed", "changed"]

_READERS = 4


def differences(old: Manifest, new: Manifest) -> Iterator[tuple[Change, Entry]]:
    """In path order. A new time alone is no change, and a folder counts only if it is empty."""
    olds, news = old.entries(), new.entries()
    before, after = next(olds, None), next(news, None)
    while before or after:
        if before and (not after or before.path < after.path):
            if _is_telling(old, before):
                yield "removed", before
            before = next(olds, None)
        elif after and (not before or after.path < before.path):
            if _is_telling(new, after):
                yield "added", after
            after = next(news, None)
        else:
            if before and after and before.content() != after.content():
                yield "changed", after
            before, after = next(olds, None), next(news, None)


def damage(
    snapshot: Snapshot, on_progress: Callable[[int, int], None]
) -> Iterator[tuple[str, str]]:
    """Each file that cannot be read back as it was stored, with the reason."""
    if snapshot.outside is not None:
        for entry, why in snapshot.outside.departures(snapshot.manifest.of_kind(Kind.FILE)):
            yield entry.name, why
        return

    def check(group: Sequence[Entry]) -> list[str]:
        if group[0].place != Place.CHUNKED:
            damaged = [entry.name for entry, data in snapshot.read_group(group) if data is None]
            on_progress(len(group), sum(entry.size for entry in group))
            return damaged
        try:
            for block in snapshot.read_file(group[0]):
                on_progress(0, len(block))
        except DamagedFiles as error:
            # Reading stops at the first bad chunk, but the next upload must distrust them all.
            for pack in {piece.pack for piece in group[0].pieces()}:
                snapshot.suspect(pack)
            return error.paths
        on_progress(1, 0)
        return []

    running: deque[Future[list[str]]] = deque()
    groups = grouped(snapshot.manifest.files_by_place())
    with ThreadPoolExecutor(_READERS) as pool:
        while (group := next(groups, None)) or running:
            if group:
                running.append(pool.submit(check, group))
            if not group or len(running) > _READERS:
                for path in running.popleft().result():
                    yield path, "is damaged or lost in the store"


def _is_telling(manifest: Manifest, entry: Entry) -> bool:
    return entry.kind != Kind.FOLDER or next(manifest.children(entry.path), None) is None
