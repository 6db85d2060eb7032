"""How an Attempt ends, and how its Experiment then ends or goes back to the queue."""

import time

import sqlalchemy as sa

from gridrun.server.db.database import Row
from gridrun.server.db.tables import attempts, placements, workloads
from gridrun.server.next_step import Again, Tally, next_step
from gridrun.server.transitions import move
from gridrun.spec.protocol import Outcome
from gridrun.spec.run import Recovery
from gridrun.spec.states import State
from gridrun.spec.terminal_text import printable
from gridrun.spec.units import format_duration

_LONGEST_TEXT = 2000
_MOST_NOTES = 20

SET_PLACEMENT = placements.update().where(placements.c.id == sa.bindparam("placement"))
_SET_ATTEMPT = attempts.update().where(
    attempts.c.workload_id == sa.bindparam("workload"), attempts.c.number == sa.bindparam("attempt")
)
_TALLY = sa.select(workloads.c.retries_used, workloads.c.setbacks, workloads.c.seconds_used).where(
    workloads.c.id == sa.bindparam("id")
)


def end_attempt(
    conn: sa.Connection,
    node: Row,
    outcome: Outcome,
    recovery: Recovery,
    *,
    seconds: float = 0,
    notes: list[str] | None = None,
) -> bool:
    """End a node's Placement with its Attempt. True if that finished the Run."""
    now, state = time.time(), outcome.state
    reason = outcome.reason and _shown(outcome.reason)
    cause = outcome.cause if state == State.FAILED else None
    result = {"outcome": cause if cause in ("preempted", "lost") else state.value, "reason": reason}
    conn.execute(SET_PLACEMENT, {"placement": node.id, "ended_at": now})
    this = {"workload": node.workload_id, "attempt": node.attempt}
    conn.execute(_SET_ATTEMPT, {**this, **result, "exit_code": outcome.exit_code, "ended_at": now})
    again = next_step(cause, seconds, tally_of(conn, node.workload_id), recovery) if cause else None
    if node.stop_asked_at is not None and (again or cause in ("preempted", "lost")):
        state, again = State.CANCELLED, None
    elif cause == "preempted" and not recovery.auto_resume:
        reason = f"{reason}; with --auto_resume it would have gone on"
    columns: dict[str, object] = {
        "exit_code": outcome.exit_code,
        "notes": [_shown(note) for note in notes[:_MOST_NOTES]] if notes else None,
    }
    if again:
        state, reason = State.QUEUED, _why_again(node.attempt, reason, again)
        columns |= {
            "exit_code": None,
            "not_before": now + again.delay,
            "retries_used": again.tally.retries,
            "setbacks": again.tally.setbacks,
            "seconds_used": again.tally.seconds,
        }
    return move(conn, node.run_id, node.workload_id, node.state, state, reason, **columns)


def tally_of(conn: sa.Connection, workload: str) -> Tally:
    retries, setbacks, seconds = conn.execute(_TALLY, {"id": workload}).one()
    return Tally(retries=retries, setbacks=setbacks, seconds=seconds)


def _why_again(attempt: int, reason: str | None, again: Again) -> str:
    pause = f" after a pause of {format_duration(again.delay)}" if again.delay else ""
    return f"{again.words}{pause}; Attempt {attempt} ended: {reason}"


def _shown(text: str) -> str:
    return printable(text[:_LONGEST_TEXT])
