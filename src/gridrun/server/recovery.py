"""What users do about interruptions and failures: rehearse the one, retry the other."""

import time

import sqlalchemy as sa

from gridrun.server import admission
from gridrun.server.attempts import SET_PLACEMENT
from gridrun.server.db.tables import placements, runs, workloads
from gridrun.server.installation import Installation
from gridrun.server.people import audit
from gridrun.server.people.user import User
from gridrun.server.placements import LIVE
from gridrun.server.runs import find_experiment, find_run, full_name
from gridrun.server.transitions import queue_failed
from gridrun.spec.errors import Conflict, NotFound
from gridrun.spec.names import split_experiment_name
from gridrun.spec.states import State


def preempt(
    site: Installation, user: User, name: str, *, notice: bool, node: int, attempt: int | None
) -> dict[str, int]:
    """Do to an Experiment what a spot reclaim would. With `attempt`, only to that one."""
    with site.db.write(durable=True) as conn:
        run, row = find_experiment(conn, user, name)
        user.must_own(run.owner_id, "preempt", name)
        placed = conn.execute(LIVE.where(placements.c.workload_id == row.id)).first()
        if placed is None or placed.state == State.PENDING or attempt not in (None, placed.attempt):
            if attempt is not None:
                return {"attempt": attempt}
            raise Conflict(f"{name} is {row.state}, so it has no machine to lose.")
        if node >= placed.size:
            raise NotFound(f"{name} has no node {node}. Nodes count from 0.")
        if placed.reclaim is not None and placed.reclaim_node != node:
            raise Conflict(f"Node {placed.reclaim_node} of {name} is being taken away already.")
        if placed.reclaim != "sudden":
            reclaim = "announced" if notice else "sudden"
            conn.execute(
                SET_PLACEMENT, {"placement": placed.id, "reclaim": reclaim, "reclaim_node": node}
            )
            audit.record(conn, user, "experiment.preempt", full_name(run, row))
    site.reconcile_soon.set()
    return {"attempt": placed.attempt}


def retry(site: Installation, user: User, name: str) -> dict[str, object]:
    """Queue the failed Experiments of a Run, or one, again. Earlier Attempts stay."""
    with site.db.write(durable=True) as conn:
        if split_experiment_name(name):
            run, row = find_experiment(conn, user, name)
            if row.state != State.FAILED:
                raise Conflict(f"{name} is {row.state}. Only a failed Experiment can be retried.")
            which: sa.ColumnElement[bool] = workloads.c.id == row.id
        else:
            run, which = find_run(conn, user, name), sa.true()
        # It runs with its owner's secrets, and counts against their limit.
        user.must_own(run.owner_id, "retry", name)
        admission.check(site, user, site.spec_of(run.id))
        if run.stopped and run.outcome is None:
            raise Conflict(f"{name} is being stopped. Retry when it has ended.")
        fresh = {"retries_used": 0, "setbacks": 0, "seconds_used": 0, "not_before": time.time()}
        if retried := queue_failed(conn, run.id, which, **fresh):
            reopened = {
                "outcome": None,
                "finished_at": None,
                "stopped": False,
                "round": runs.c.round + 1,
            }
            conn.execute(runs.update().where(runs.c.id == run.id).values(reopened))
            audit.record(conn, user, "run.retry", full_name(run), experiments=retried)
    site.reconcile_soon.set()
    return {"run": run.name if run.owner_id == user.id else full_name(run), "retried": retried}
