"""Removes from the store what nothing holds.

Rows are doomed durably, objects deleted next, rows last. Stopped anywhere, it is finished by its
next run, and nothing that is doomed can be found by an upload in the meantime.
"""

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import sqlalchemy as sa

from gridrun.server.db.database import Database
from gridrun.server.db.tables import packs, snapshots
from gridrun.server.snapshots import doom, let_go_of_packs, manifest_key, pack_key, packs_of
from gridrun.server.store import Store
from gridrun.spec.errors import Unavailable

_BATCH = 200


@dataclass
class Collected:
    packs: int = 0
    bytes: int = 0


class Collector:
    def __init__(
        self,
        db: Database,
        store: Store,
        being_read: Callable[[], set[str]],
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._db = db
        self._store = store
        self._being_read = being_read
        self._clock = clock
        self._one_at_a_time = threading.Lock()
        self._pauses = 0

    def collect(self, team: str | None = None) -> Collected:
        """It collects for all, and with `team` counts only what was theirs."""
        collected = Collected()
        with self._one_at_a_time:
            while not self._pauses and self._collect_snapshots():
                pass
            while not self._pauses and self._collect_packs(collected, team):
                pass
        return collected

    def try_to_collect(self) -> bool:
        try:
            self.collect()
        except (Unavailable, OSError):
            return False
        return True

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """No object leaves the store during the block, whatever is deleted meanwhile."""
        with self._one_at_a_time:
            self._pauses += 1
        try:
            yield
        finally:
            with self._one_at_a_time:
                self._pauses -= 1

    def _collect_snapshots(self) -> bool:
        due = sa.select(snapshots).where(snapshots.c.expires_at <= self._clock())
        with self._db.write(durable=True) as conn:
            in_use = self._being_read()
            with conn.execute(due) as found:
                unused = (row for row in found if row.state == "doomed" or row.id not in in_use)
                rows = list(itertools.islice(unused, _BATCH))
            doom(conn, [row.id for row in rows])
            for row in rows:
                let_go_of_packs(conn, row.id, packs_of(conn, row.id))
        for row in rows:
            if row.manifest_hash:
                self._store.delete(manifest_key(row.team_id, row.id, row.manifest_hash))
        if rows:
            with self._db.write() as conn:
                conn.execute(snapshots.delete().where(snapshots.c.id.in_([row.id for row in rows])))
        return bool(rows)

    def _collect_packs(self, collected: Collected, team: str | None) -> bool:
        with self._db.write(durable=True) as conn:
            doomed = sa.select(packs).where(packs.c.state == "doomed").limit(_BATCH)
            rows = conn.execute(doomed).all()
            these = packs.c.id.in_([row.id for row in rows])
            # Only a transaction that writes is flushed, and with it the one that doomed these.
            conn.execute(packs.update().where(these).values(size=0))
        for row in rows:
            self._store.delete(pack_key(row.team_id, row.id))
            if team in (None, row.team_id):
                collected.packs += 1
                collected.bytes += row.size
        if rows:
            with self._db.write() as conn:
                conn.execute(packs.delete().where(these))
        return bool(rows)
