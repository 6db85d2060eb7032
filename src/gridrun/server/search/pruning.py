"""Records an Experiment's score at each rung that it reaches, and stops it if that falls short."""

import math
import time

import sqlalchemy as sa

from gridrun.server.attempts import SET_PLACEMENT
from gridrun.server.db.database import Row
from gridrun.server.db.tables import curves, rungs, workloads
from gridrun.server.metrics import chunks
from gridrun.server.search.rungs import falls_short, rungs_between
from gridrun.spec.objective import Objective
from gridrun.spec.states import State


def judge(
    conn: sa.Connection, node: Row, objective: Objective, had: int, has: int, *, may_stop: bool
) -> bool:
    """Its curve has grown from `had` points to `has`. True if it is now asked to stop."""
    if not (reached := list(rungs_between(objective, had, has))):
        return False
    known = set(
        conn.scalars(sa.select(rungs.c.report).where(rungs.c.workload_id == node.workload_id))
    )
    values = chunks.read(conn, node.workload_id, objective.metric, first=reached[-1])[1]
    verdict = None
    for report in (one for one in reached if one not in known):
        counted = values[report - 1 : report] if objective.rank_by == "last" else values[:report]
        score = min(map(objective.score, filter(math.isfinite, counted)), default=None)
        here = (rungs.c.run_id == node.run_id, rungs.c.report == report)
        is_better = rungs.c.score.is_not(None) if score is None else rungs.c.score < score
        standing = sa.select(sa.func.count(), sa.func.count().filter(is_better)).where(*here)
        others, better = conn.execute(standing).one()
        this = {"workload_id": node.workload_id, "run_id": node.run_id, "report": report}
        conn.execute(rungs.insert(), {**this, "score": score})
        # A curve that came in one piece is judged where it is now, not where it was.
        verdict = None
        if falls_short(objective, better=better, others=others):
            value = "no finite value" if score is None else f"{objective.score(score):.6g}"
            verdict = (
                f"stopped early by {objective.early_stop}: at report {report:,}, "
                f"{objective.metric} was {value}, behind {better:,} of {others:,} others"
            )
    is_running = node.state == State.RUNNING and node.stop_asked_at is None
    if verdict is None or not (may_stop and is_running) or _is_through(conn, node, objective, has):
        return False
    asked = {"stop_asked_at": time.time(), "pruning": verdict}
    conn.execute(SET_PLACEMENT, {"placement": node.id, **asked})
    return True


def _is_through(conn: sa.Connection, node: Row, objective: Objective, has: int) -> bool:
    """One that has made as many reports as any that succeeded has only its model left to save."""
    longest = conn.scalar(
        sa.select(sa.func.max(curves.c.points))
        .join_from(curves, workloads)
        .where(workloads.c.run_id == node.run_id, workloads.c.state == State.SUCCEEDED.value)
        .where(curves.c.name == objective.metric)
    )
    return longest is not None and has == longest
