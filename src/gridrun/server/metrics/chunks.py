"""A curve's points, in rows of a fixed number of them. All but a curve's last row are full."""

import bisect
import math
from array import array
from typing import NamedTuple, TypeAlias

import sqlalchemy as sa

from gridrun.server.db.tables import curve_chunks as t
from gridrun.spec.metrics import packed, unpacked

# Each new point writes its row again, and a million points are two thousand rows.
POINTS = 512

Numbers: TypeAlias = "array[float]"

_OF_CURVE = (t.c.workload_id == sa.bindparam("workload"), t.c.name == sa.bindparam("curve"))
_BEFORE = (
    sa.select(t)
    .where(*_OF_CURVE, t.c.first_step < sa.bindparam("step"))
    .order_by(t.c.number.desc())
    .limit(1)
)
_DROP = t.delete().where(*_OF_CURVE, t.c.number >= sa.bindparam("since"))
_ADD = t.insert()
_EXTREMES = sa.select(sa.func.min(t.c.low), sa.func.max(t.c.high)).where(*_OF_CURVE)


class Written(NamedTuple):
    start: int  # how many of the curve's points were kept
    low: float | None  # this and the next are of the new points, if any is finite
    high: float | None


def write(
    conn: sa.Connection, workload: str, name: str, steps: Numbers, values: Numbers, cut: float
) -> Written:
    """Put these in the place of all points from the step `cut` on."""
    key, extremes = {"workload": workload, "curve": name}, _extremes(values)
    number = kept = 0
    if (tail := conn.execute(_BEFORE, {**key, "step": cut}).first()) is not None:
        old_steps = unpacked(tail.steps)
        number, kept = tail.number, bisect.bisect_left(old_steps, cut)
        if kept == POINTS:
            number, kept = number + 1, 0
        steps, values = old_steps[:kept] + steps, unpacked(tail.values)[:kept] + values
    conn.execute(_DROP, {**key, "since": number})
    rows = []
    for at in range(0, len(steps), POINTS):
        low, high = _extremes(part := values[at : at + POINTS])
        rows.append(
            {
                "workload_id": workload,
                "name": name,
                "number": number + at // POINTS,
                "first_step": steps[at],
                "low": low,
                "high": high,
                "steps": packed(steps[at : at + POINTS]),
                "values": packed(part),
            }
        )
    conn.execute(_ADD, rows)
    return Written(number * POINTS + kept, *extremes)


def extremes(conn: sa.Connection, workload: str, name: str) -> tuple[float | None, float | None]:
    low, high = conn.execute(_EXTREMES, {"workload": workload, "curve": name}).one()
    return low, high


def read(
    conn: sa.Connection,
    workload: str,
    name: str,
    *,
    first: int | None = None,
    after: float | None = None,
) -> tuple[Numbers, Numbers]:
    """Steps and values: all, or the `first` so many, or those `after` a step."""
    key = {"workload": workload, "curve": name}
    query = sa.select(t.c.steps, t.c["values"]).where(*_OF_CURVE).order_by(t.c.number)
    if first is not None:
        query = query.where(t.c.number <= (first - 1) // POINTS)
    if after is not None and (tail := conn.execute(_BEFORE, {**key, "step": after}).first()):
        query = query.where(t.c.number >= tail.number)
    rows = conn.execute(query, key).all()
    steps, values = (unpacked(b"".join(row[column] for row in rows)) for column in (0, 1))
    wanted = slice(None if after is None else bisect.bisect_right(steps, after), first)
    return steps[wanted], values[wanted]


def _extremes(values: Numbers) -> tuple[float | None, float | None]:
    finite = values if math.isfinite(sum(values)) else list(filter(math.isfinite, values))
    return (min(finite), max(finite)) if finite else (None, None)
