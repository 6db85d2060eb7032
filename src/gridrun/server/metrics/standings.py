"""What a Run's views say of its metrics. None of it reads a curve's points."""

import difflib
import math
import re
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from gridrun.server.db.database import Row
from gridrun.server.db.tables import curves, workloads
from gridrun.server.snapshots import in_batches
from gridrun.spec.metrics import Source, tellingness, unpacked
from gridrun.spec.objective import Objective
from gridrun.spec.states import State

_PATIENCE = 60.0
_NAMES_SHOWN = 20


class Standing(NamedTuple):
    last: dict[str, float | None]
    sparkline: list[float | None]


def standings(
    conn: sa.Connection, experiments: Sequence[Row], objective: Objective | None
) -> dict[str, Standing]:
    """By each Experiment's id."""
    found = defaultdict[str, Standing](lambda: Standing({}, []))
    is_objective = curves.c.name == (objective.metric if objective else None)
    sketch = sa.case((is_objective, curves.c.sketch)).label("sketch")
    columns = (curves.c.workload_id, curves.c.name, curves.c.last, curves.c.points, curves.c.stride)
    for batch in in_batches(row.id for row in experiments if row.attempts):
        query = sa.select(*columns, sketch).where(curves.c.workload_id.in_(batch))
        for row in sorted(conn.execute(query), key=lambda row: row.name):
            found[row.workload_id].last[row.name] = row.last
            if row.sketch is not None:
                values = [one if math.isfinite(one) else None for one in unpacked(row.sketch)]
                has_last = (row.points - 1) % row.stride == 0
                found[row.workload_id].sparkline.extend(values if has_last else [*values, row.last])
    return found


def warnings_of(conn: sa.Connection, run: Row, objective: Objective | None) -> list[str]:
    """That the objective does not appear, as soon as there is reason to think that it will not."""
    if objective is None:
        return []
    if run.best is not None:
        return _doubts_of_best(conn, run, objective) if run.outcome else []
    of_run = workloads.c.run_id == run.id
    query = sa.select(curves.c.name).join(workloads).where(of_run).distinct()
    seen = sorted(conn.scalars(query), key=lambda name: (tellingness(name), name))
    wanted = objective.metric
    if wanted in seen:
        return [f"{wanted} has no finite value, so no Experiment is the best."] * bool(run.outcome)
    twins = [name for name in seen if _plain(name) == _plain(wanted)]
    running = sa.select(sa.func.min(workloads.c.started_at)).where(
        of_run, workloads.c.state == "running"
    )
    is_late = time.time() - (conn.scalar(running) or math.inf) > _PATIENCE
    if not (twins or is_late or run.succeeded):
        return []
    near = twins or difflib.get_close_matches(wanted, seen, 1)
    more = f" and {len(seen) - _NAMES_SHOWN} more" if len(seen) > _NAMES_SHOWN else ""
    names = f"Seen: {', '.join(seen[:_NAMES_SHOWN])}{more}." if seen else "No metric was seen."
    advice = f"Did you mean {near[0]}?" if near else f"--metric '{wanted}=REGEX' reads any line."
    return [f"No Experiment has reported {wanted}{'' if run.outcome else ' yet'}. {names} {advice}"]


def _doubts_of_best(conn: sa.Connection, run: Row, objective: Objective) -> list[str]:
    """A script that is stopped may not flush its file, and may print the same name in percent."""
    query = (
        sa.select(curves.c.source)
        .join(workloads)
        .where(workloads.c.run_id == run.id, curves.c.name == objective.metric)
    )
    of_best = conn.scalar(query.where(workloads.c.position == run.best))
    is_finished = workloads.c.state == State.SUCCEEDED.value
    in_a_file = query.where(is_finished, curves.c.source < Source.OUTPUT.value).limit(1)
    if of_best != Source.OUTPUT or conn.scalar(in_a_file) is None:
        return []
    return [
        f"The best Experiment's {objective.metric} is what it printed, and that of others is from "
        "a file. If the two differ in scale, the ranking is wrong: have the script flush the file."
    ]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
