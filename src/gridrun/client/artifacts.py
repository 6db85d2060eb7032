"""Lists and downloads artifacts."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gridrun.client.api import Client
from gridrun.snapshots.entries import Entry, Kind
from gridrun.snapshots.reader import Snapshot
from gridrun.snapshots.restore import Restored, Restorer
from gridrun.spec.errors import Damaged, InvalidInput
from gridrun.spec.names import check_name, owner_in, split_experiment_name
from gridrun.spec.node_folders import node_folder, shown_path
from gridrun.spec.views import ArtifactSet

DEFAULT_FOLDER = "grid_artifacts"

_EXPERIMENTS_AT_ONCE = 4


def compile_pattern(regex: str | None) -> re.Pattern[str] | None:
    try:
        return None if regex is None else re.compile(regex)
    except (re.error, RecursionError, OverflowError) as error:
        raise InvalidInput(f"{regex!r} is not a regular expression: {error}.") from error


def find_sets(
    client: Client, names: Iterable[str], attempt: int | None = None
) -> list[ArtifactSet]:
    """Each set is named as it was asked for, with or without OWNER:, so equal names stay apart."""
    found = {}
    for name in names:
        owner = owner_in(name)
        for one in client.artifact_sets(name, attempt):
            one["run"], one["experiment"] = owner + one["run"], owner + one["experiment"]
            found[one["snapshot"]] = one
    return list(found.values())


def list_files(
    client: Client, one: ArtifactSet, pattern: re.Pattern[str] | None
) -> Iterator[Entry]:
    with Snapshot.opened(client.depot, one["snapshot"]) as snapshot:
        yield from _matching(snapshot, one, pattern)


def folder_of(one: ArtifactSet, root: Path) -> Path:
    """Where an Experiment's files go. The names come from a server, so they are checked."""
    owner, _, experiment = one["experiment"].rpartition(":")
    run, _ = split_experiment_name(experiment) or ("", 0)
    whose = f"@{check_name(owner, 'user')}" if owner else ""
    attempt = "" if one["attempt"] is None else f"@{one['attempt']:d}"
    return root / (check_name(run, "Run") + whose) / (experiment + attempt)


def download(
    client: Client,
    sets: Sequence[ArtifactSet],
    root: Path,
    pattern: re.Pattern[str] | None = None,
    on_progress: Callable[[int, int], None] = lambda files, size: None,
) -> Restored:
    """`on_progress` is told of files and bytes as they are done or passed over."""
    restorers: list[Restorer] = []

    def restorer_of(snapshot: Snapshot, folder: Path) -> Restorer:
        restorers.append(made := Restorer(snapshot, folder, fresh=False, on_progress=on_progress))
        return made

    def fetch(one: ArtifactSet) -> Restored | Damaged:
        try:
            with Snapshot.opened(client.depot, one["snapshot"]) as snapshot:
                folder = folder_of(one, root)
                if pattern is None and (one["node"] or one.get("nodes", 1) == 1):
                    return restorer_of(snapshot, folder / node_folder(one, "")).restore_all()
                if pattern is None:
                    wanted = list(snapshot.manifest.entries())
                else:
                    wanted = list(_matching(snapshot, one, pattern))
                    size = sum(entry.size for entry in wanted)
                    on_progress(one["files"] - len(wanted), one["bytes"] - size)
                below: dict[str, list[Entry]] = {}
                for entry in wanted:
                    below.setdefault(node_folder(one, entry.name), []).append(entry)
                return _total(
                    [restorer_of(snapshot, folder / at).restore(its) for at, its in below.items()]
                )
        except Damaged as error:
            return Damaged(f"{one['experiment']}: {error}")

    with ThreadPoolExecutor(_EXPERIMENTS_AT_ONCE) as pool:
        try:
            results = list(pool.map(fetch, sets))
        except BaseException:
            for restorer in restorers:
                restorer.abandon()
            raise
    if damaged := [str(result) for result in results if isinstance(result, Damaged)]:
        raise Damaged("\n".join(damaged))
    return _total([result for result in results if isinstance(result, Restored)])


def _total(done: Sequence[Restored]) -> Restored:
    return Restored(
        files=sum(one.files for one in done),
        bytes=sum(one.bytes for one in done),
        skipped=sum(one.skipped for one in done),
    )


def _matching(
    snapshot: Snapshot, one: ArtifactSet, pattern: re.Pattern[str] | None
) -> Iterator[Entry]:
    for entry in snapshot.manifest.entries():
        is_file = entry.kind in (Kind.FILE, Kind.LINK)
        if is_file and (not pattern or pattern.search(shown_path(one, entry.name))):
            yield entry
