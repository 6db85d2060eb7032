"""Takes a backup while work goes on."""

import contextlib
import os
import time
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import BinaryIO

import sqlalchemy as sa

from gridrun.server.backups import copy as copying
from gridrun.server.backups.handling import variables_context
from gridrun.server.db import tables as t
from gridrun.server.db.database import HEAD
from gridrun.server.installation import Installation
from gridrun.server.snapshots import manifest_key, pack_key
from gridrun.snapshots.hashing import hash_file
from gridrun.snapshots.packs import MAX_PACK_SIZE, verify_pack
from gridrun.spec.backups import (
    DATABASE,
    HEADER,
    PULSE,
    SUMMARY,
    Header,
    Member,
    Report,
    Summary,
    write_archive,
)
from gridrun.spec.errors import Damaged, GridError, Unavailable
from gridrun.spec.names import SESSION_MARK
from gridrun.spec.units import MIB
from gridrun.spec.version import VERSION
from gridrun.spec.wire import encode


def stream_backup(site: Installation) -> Generator[bytes, None, None]:
    """Pulses, and then the archive. Nothing is collected until this ends or is closed."""
    header = Header(
        version=VERSION,
        revision=HEAD,
        installation=site.id,
        shared=site.is_shared,
        key_id=site.vault.key_ids[0],
        created_at=time.time(),
    )
    with contextlib.ExitStack() as held:
        held.callback(site.collect_soon.set)
        held.enter_context(site.collector.paused())
        try:
            path = held.enter_context(site.store.draft())
            copy = held.enter_context(copying.opened(path))
            with site.db.read() as live, _explained():
                for _ in copying.fill(copy, live):
                    yield PULSE
            content = held.enter_context(contextlib.closing(_content(site, copy, path)))
        except GridError as error:
            yield from write_archive([_document(HEADER, header), _failure(error)])
            return
        gathered = bytearray()
        for block in write_archive(_after(_document(HEADER, header), content)):
            gathered += block
            if len(gathered) >= MIB // 16:
                yield bytes(gathered)
                gathered.clear()
        yield bytes(gathered)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except sa.exc.OperationalError as error:
        raise Unavailable(f"The server cannot copy its database: {error.orig}.") from error


def _after(header: Member, content: Iterator[Member]) -> Iterator[Member]:
    """The answer has begun, so only the archive itself can tell of a failure."""
    yield header
    try:
        yield from content
    except (GridError, OSError) as error:
        yield _failure(error)


def _content(site: Installation, copy: sa.Connection, path: Path) -> Generator[Member, None, None]:
    report = Report(counts=copying.counts(copy))
    with open(path, "rb") as file:
        yield _file(DATABASE, file)
    runs = {row.id: row.name for row in copy.execute(sa.select(t.runs.c.id, t.runs.c.name))}
    followed = sa.select(t.datastores).where(t.datastores.c.sync_origin.is_not(None))
    unread = {}
    for owner, name in (runs | {row.id: row.name for row in copy.execute(followed)}).items():
        try:
            variables = site.variables.load(owner)
        except Damaged:
            unread[owner] = name
            continue
        sealed = site.vault.seal(encode(variables), variables_context(owner)) if variables else b""
        yield Member(f"variables/{owner}", len(sealed), [sealed])
    for run in runs:
        yield from _logs(site, run)
    # A Run's row goes before its files, so one that is still here had all of them.
    with site.db.read() as live:
        deleted = runs.keys() - live.scalars(sa.select(t.runs.c.id))
    for run in deleted:
        report.counts["sessions" if runs[run].startswith(SESSION_MARK) else "runs"] -= 1
    for owner in unread.keys() - deleted:
        report.warn(f"The variables of {unread[owner].removeprefix(SESSION_MARK)} cannot be read.")
    yield from _manifests(site, copy, report)
    yield from _packs(site, copy, report)
    yield _document(SUMMARY, Summary(report=report, deleted_runs=sorted(deleted)))


def _logs(site: Installation, run: str) -> Iterator[Member]:
    with contextlib.suppress(FileNotFoundError):
        for part in os.listdir(site.logs.root / run):
            with (
                contextlib.suppress(FileNotFoundError),
                open(site.logs.root / run / part, "rb") as log,
            ):
                yield _file(f"logs/{run}/{part}", log)


def _manifests(site: Installation, copy: sa.Connection, report: Report) -> Iterator[Member]:
    for row in copy.execute(sa.select(t.snapshots)):
        key = manifest_key(row.team_id, row.id, row.manifest_hash)
        with site.store.draft() as draft, open(draft, "r+b") as file:
            with contextlib.suppress(Damaged):
                file.writelines(site.store.stream(key))
            file.seek(0)
            if hash_file(draft).hex() == row.manifest_hash:
                yield _file(f"manifests/{row.id}", file)
            else:
                report.warn(f"The manifest {site.store.location(key)} is missing or damaged.")


def _packs(site: Installation, copy: sa.Connection, report: Report) -> Iterator[Member]:
    for row in copy.execute(sa.select(t.packs)):
        key, data = pack_key(row.team_id, row.id), b""
        try:
            data = site.store.read(key, 0, min(row.size, MAX_PACK_SIZE))
            verify_pack(row.id, data)
        except Damaged:
            state = "damaged" if data else "missing"
            report.warn(f"The pack {site.store.location(key)} is {state}.")
        if data:  # most files in a damaged pack can still be read
            yield Member(f"packs/{row.id:016x}", len(data), [data])


def _file(name: str, file: BinaryIO) -> Member:
    """As long as it is now. A log may grow, and never shrinks."""
    size = os.fstat(file.fileno()).st_size
    return Member(name, size, (file.read(min(MIB, size - at)) for at in range(0, size, MIB)))


def _document(name: str, value: object) -> Member:
    data = encode(value)
    return Member(name, len(data), [data])


def _failure(error: Exception) -> Member:
    return _document(SUMMARY, Summary(report=Report(), failure=str(error)))
