"""Records an Experiment's score at each rung that it reaches, and stops it if that falls short."""

import math
import time
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from gridrun.server.attempts import SET_PLACEMENT
from gridrun.server.db.database import Row
from gridrun.server.db.tables import curves, rungs, workloads
from gridrun.server.metrics import chunks
from gridrun.server.search.rungs import falls_short, rungs_between
from gridrun.spec.metrics import MOST_BEFORE_STEPS
from gridrun.spec.objective import Objective
from gridrun.spec.states import State

# What a curve's reports are. With its source, this is its footing: a printed percentage cannot be
# set against a file's fraction, nor an untrained model against a trained one.
_COUNTED, _STEPPED, _AFTER_ZERO = "counted", "stepped", "after step 0"


def judge(
    conn: sa.Connection,
    node: Row,
    objective: Objective,
    curve: Mapping[str, Any],
    *,
    may_stop: bool,
) -> bool:
    """`curve` is the objective's row, which has new points. True if it is now asked to stop."""
    if (kind := _kind_of_reports(conn, node, objective, curve)) is None:
        return False
    footing, skipped, has = f"{curve['source']} {kind}", int(kind == _AFTER_ZERO), curve["points"]
    its_own = (rungs.c.workload_id == node.workload_id, rungs.c.footing == footing)
    judged = conn.scalar(sa.select(sa.func.max(rungs.c.report)).where(*its_own)) or 0
    if not (reached := list(rungs_between(objective, judged, has - skipped))):
        return False
    values = chunks.read(conn, node.workload_id, objective.metric, first=reached[-1] + skipped)[1]
    values, verdict = values[skipped:], None
    for report in reached:
        counted = values[report - 1 : report] if objective.rank_by == "last" else values[:report]
        score = min(map(objective.score, filter(math.isfinite, counted)), default=None)
        here = (rungs.c.run_id == node.run_id, rungs.c.report == report, rungs.c.footing == footing)
        is_better = rungs.c.score.is_not(None) if score is None else rungs.c.score < score
        standing = sa.select(sa.func.count(), sa.func.count().filter(is_better)).where(*here)
        others, better = conn.execute(standing).one()
        this = {"workload_id": node.workload_id, "run_id": node.run_id, "report": report}
        conn.execute(rungs.insert(), {**this, "footing": footing, "score": score})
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


def _kind_of_reports(
    conn: sa.Connection, node: Row, objective: Objective, curve: Mapping[str, Any]
) -> str | None:
    """None while all that it has is an evaluation before training, as far as the Run shows."""

    def others_have(*kinds: str) -> bool:
        first = (rungs.c.run_id == node.run_id, rungs.c.report == objective.first_rung)
        alike = rungs.c.footing.in_(f"{curve['source']} {kind}" for kind in kinds)
        return bool(conn.scalar(sa.select(sa.exists().where(*first, alike))))

    if curve["shift"] is not None:
        gives_way = curve["points"] <= MOST_BEFORE_STEPS and others_have(_STEPPED, _AFTER_ZERO)
        return None if gives_way else _COUNTED
    if curve["first_step"] != 0:
        return _STEPPED
    if curve["points"] == 1:
        return None if others_have(_AFTER_ZERO) else _STEPPED
    # Steps 0, 1, 2 are epochs, of which the first was trained. Steps 0, 250, 500 are not.
    return _STEPPED if curve["last_step"] == curve["points"] - 1 else _AFTER_ZERO


def _is_through(conn: sa.Connection, node: Row, objective: Objective, has: int) -> bool:
    """One that has made as many reports as any that succeeded has only its model left to save."""
    longest = conn.scalar(
        sa.select(sa.func.max(curves.c.points))
        .join_from(curves, workloads)
        .where(workloads.c.run_id == node.run_id, workloads.c.state == State.SUCCEEDED.value)
        .where(curves.c.name == objective.metric)
    )
    return longest is not None and has == longest
