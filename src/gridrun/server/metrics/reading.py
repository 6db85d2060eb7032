"""An Experiment's curves, whole or thinned for a plot."""

from array import array
from collections.abc import Iterator, Sequence

import msgspec
import sqlalchemy as sa

from gridrun.server.db.tables import curves
from gridrun.server.installation import Installation
from gridrun.server.metrics import chunks
from gridrun.server.metrics.chunks import Numbers
from gridrun.server.people.user import User
from gridrun.server.runs import find_experiment

_AT_ONCE = 50_000


def curves_as_json(
    site: Installation,
    user: User,
    experiment: str,
    *,
    names: Sequence[str],
    most: int | None,
    after: float | None,
) -> Iterator[bytes]:
    """`{name: [[step, value], ...]}`, with one curve in memory at a time. Raises at once."""
    with site.db.read() as conn:
        workload = find_experiment(conn, user, experiment)[1].id
        has = conn.scalars(sa.select(curves.c.name).where(curves.c.workload_id == workload)).all()

    def parts() -> Iterator[bytes]:
        yield b"{"
        for number, name in enumerate(sorted(set(has).intersection(names or has))):
            with site.db.read() as conn:
                steps, values = chunks.read(conn, workload, name, after=after)
            if most is not None and len(steps) > most:
                steps, values = thinned(steps, values, most)
            yield b"," * bool(number) + msgspec.json.encode(name) + b":["
            for at in range(0, len(steps), _AT_ONCE):
                whole = [
                    int(s) if s.is_integer() and abs(s) < 2**53 else s
                    for s in steps[at : at + _AT_ONCE]
                ]
                pairs = list(zip(whole, values[at : at + _AT_ONCE], strict=True))
                yield b"," * bool(at) + msgspec.json.encode(pairs)[1:-1]  # NaN becomes null
            yield b"]"
        yield b"}"

    return parts()


def thinned(steps: Numbers, values: Numbers, most: int) -> tuple[Numbers, Numbers]:
    """The ends, and the lowest and highest point of each stretch between, so no spike is lost."""
    import numpy as np

    inner = np.frombuffer(values)[1:-1]
    width = -(-len(inner) // max(1, (most - 2) // 2))
    rows = np.pad(inner, (0, -len(inner) % width), "edge").reshape(-1, width)
    is_finite, starts = np.isfinite(rows), 1 + width * np.arange(len(rows))
    lows = starts + np.where(is_finite, rows, np.inf).argmin(axis=1)
    highs = starts + np.where(is_finite, rows, -np.inf).argmax(axis=1)
    kept = sorted({0, *lows.tolist(), *highs.tolist(), len(steps) - 1})
    return array("d", (steps[n] for n in kept)), array("d", (values[n] for n in kept))
