"""Makes the backends do what the database says. Its work grows only with what is live."""

import functools
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Sequence

import sqlalchemy as sa

from gridrun.backends.base import Backend, Phase
from gridrun.server import placements
from gridrun.server.db.database import Row
from gridrun.server.db.tables import runs
from gridrun.server.installation import Installation
from gridrun.server.scheduling import Contender, Share, decide
from gridrun.spec.run import Allocation
from gridrun.spec.states import State
from gridrun.spec.wire import decode

_log = logging.getLogger(__name__)

# An agent that was asked to stop and then says nothing for this long past the grace is killed.
_SILENCE_SECONDS = 30

_TURNED_OFF = "waits for its cluster, which an operator has turned off"

_UNFINISHED = sa.select(runs).where(runs.c.finished_at.is_(None))
_SET_RUN = runs.update().where(runs.c.id == sa.bindparam("run"))


class Reconciler:
    def __init__(self, site: Installation) -> None:
        self.has_work = True
        self.may_start = True
        self._site = site
        self._contenders: dict[str, Contender] = {}
        self._shares: defaultdict[str, Share] = defaultdict(Share)  # by user

    def step(self) -> None:
        # The writer has these pages in its cache; any other connection must read them again.
        with self._site.db.write() as conn:
            live = conn.execute(placements.LIVE).all()
            unfinished = conn.execute(_UNFINISHED).all()
        self.has_work = bool(unfinished)
        self._contenders = {run.id: self._contender(run) for run in unfinished if run.queued}
        for times in (self._site.last_heard, self._site.running_since):
            for placement in set(times) - {row.id for row in live}:
                del times[placement]
        backends = dict(self._site.backends)
        placed = {
            cluster: self._observe(backend, [row for row in live if row.cluster == cluster])
            for cluster, backend in backends.items()
        }
        running = Counter(row.owner_id for rows in placed.values() for row in rows)
        for owner, share in self._shares.items():
            share.placed, share.limit = running[owner], self._limit_of(owner)
        for cluster, backend in backends.items():
            waiting = [run for run in unfinished if run.queued and run.cluster == cluster]
            if self._site.policy.allows_cluster(cluster):
                self._start(cluster, backend, waiting, placed[cluster])
            else:
                self._explain(waiting, {run.id: _TURNED_OFF for run in waiting})

    def _limit_of(self, owner: str) -> int | None:
        user = self._site.people.users.get(owner)
        if user is None or user.is_disabled or user.role == "viewer":
            return 0
        return self._site.policy.max_running if user.max_running is None else user.max_running

    def _contender(self, run: Row) -> Contender:
        if known := self._contenders.get(run.id):
            return known
        spec = self._site.spec_of(run.id)
        return Contender(
            run=run.id,
            name=run.name,
            needs=spec.needs,
            size=sum(getattr(run, state.value) for state in State),
            max_parallel=spec.search.max_parallel,
            waiting_since=run.created_at,
            share=self._shares[run.owner_id],
        )

    def _observe(self, backend: Backend, live: Sequence[Row]) -> list[Row]:
        """Settle each difference between the backend and the database. Returns what goes on."""
        observed = backend.observe()
        going_on = []
        for row in live:
            seen = observed.get(row.id)
            if seen is None or seen.phase == Phase.ENDED:
                reason = (seen and seen.reason) or "its agent was gone when the server started"
                placements.end_without_report(self._site, row.id, reason)
                continue
            going_on.append(row)
            is_asked = row.stop_asked_at is not None or row.reclaim is not None
            if row.reclaim == "sudden" or (is_asked and self._is_silent(row)):
                backend.kill(row.id)
        for placement in observed.keys() - {row.id for row in going_on}:
            backend.release(placement)
        return going_on

    def _is_silent(self, row: Row) -> bool:
        now = time.monotonic()
        patience = self._site.spec_of(row.run_id).grace + _SILENCE_SECONDS
        return now - self._site.last_heard.setdefault(row.id, now) > patience

    def _start(self, cluster: str, backend: Backend, waiting: list[Row], placed: list[Row]) -> None:
        if not (waiting and self.may_start):
            return
        held = [_allocation(row.allocation) for row in placed]
        queued = {run.id: run.queued for run in waiting}
        contenders = {run: self._contenders[run] for run in queued}
        for one in contenders.values():
            one.placed, one.cpus_held = 0, 0
        for share in self._shares.values():
            share.cpus_held = 0
        for row, allocation in zip(placed, held, strict=True):
            self._shares[row.owner_id].cpus_held += allocation.cpus
            if row.run_id in contenders:
                _count_in(contenders[row.run_id], allocation)
        while True:
            decision = decide(
                list(contenders.values()),
                lambda one: backend.admit(one.needs, held, alone=one.size == 1),
            )
            if decision.start is None:
                break
            one, allocation = decision.start
            if self._launch(cluster, backend, one.run, allocation):
                held.append(allocation)
                _count_in(one, allocation)
                one.waiting_since, one.times_passed = time.time(), 0
                one.share.placed += 1
                one.share.cpus_held += allocation.cpus
                one.share.started_at = one.waiting_since
                for other in decision.passed:
                    other.times_passed += 1
                queued[one.run] -= 1
            else:
                queued[one.run] = 0
            if not queued[one.run]:
                del contenders[one.run]
        self._explain(waiting, decision.reasons)

    def _explain(self, waiting: list[Row], reasons: dict[str, str]) -> None:
        for run in waiting:
            if run.wait_reason != (reason := reasons.get(run.id, run.wait_reason)):
                with self._site.db.write() as conn:
                    conn.execute(_SET_RUN, {"run": run.id, "wait_reason": reason})

    def _launch(self, cluster: str, backend: Backend, run: str, allocation: Allocation) -> bool:
        launch = placements.place_next(self._site, run, cluster, allocation)
        if launch is None:
            return False
        try:
            backend.launch(launch)
        except OSError as error:
            _log.exception("Cannot launch an agent")
            reason = f"its agent could not be started: {error}"
            placements.end_without_report(self._site, launch.placement, reason)
            return False
        return True


def _count_in(one: Contender, allocation: Allocation) -> None:
    one.placed += 1
    one.cpus_held += allocation.cpus


@functools.lru_cache(maxsize=1024)
def _allocation(text: str) -> Allocation:
    return decode(text, Allocation)
