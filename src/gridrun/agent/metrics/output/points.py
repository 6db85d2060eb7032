"""Decides which curve a point joins, and whether its rank counts."""

import itertools
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gridrun.agent.metrics.curves import Curves
from gridrun.agent.metrics.output.layouts import Scale
from gridrun.spec.metrics import LONGEST_NAME, MOST_NAMES

_REMEMBERED = 64
_ROUNDINGS = range(3, 9)


class Column(NamedTuple):
    """One name's points from lines of one shape and rank."""

    lines: Sequence[int]
    values: Sequence[float]
    steps: Sequence[float] | None
    scale: Scale
    rank: int
    may_echo: bool


@dataclass(slots=True)
class _Name:
    rank: int  # whose points count
    scale: Scale = Scale.NONE
    waiting: tuple[float, float | None, Scale] | None = None
    lent: int = 0  # points that another rank gave in place of rank 0's
    recent: deque[float] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))


class Points:
    def __init__(self, curves: Curves) -> None:
        self._curves = curves
        self._names: dict[str, _Name] = {}

    def add(self, name: str, value: float, step: float | None, scale: Scale, rank: int = 0) -> None:
        if (known := self._names.get(name)) is None:
            known = _Name(rank)
            if len(self._names) < 2 * MOST_NAMES and len(name) <= LONGEST_NAME:
                self._names[name] = known
            if rank:  # rank 0 may be about to give the same
                known.waiting = (value, step, scale)
                return
        if rank == 0:
            known.rank, known.waiting = 0, None
            if known.lent:
                known.lent -= 1
                return
        elif rank == known.rank:
            self._release(name, known)
            known.lent += 1
        else:
            return
        self._curves.add(_curve_for(name, known, scale), value, step)

    def extend(self, name: str, columns: list[Column]) -> None:
        """As `add` for each point, in the order of their lines."""
        known = self._names.get(name)
        scales = {column.scale for column in columns}
        is_settled = known is not None and not known.rank and not known.lent
        if any(column.may_echo for column in columns):
            has_none_to_echo = all(column.may_echo for column in columns)
            is_settled &= has_none_to_echo and known is not None and not known.recent
        if known is None or not is_settled or (known.scale is Scale.NONE and len(scales) > 1):
            for _, value, step, column in sorted(_each(columns)):
                self._add_unless_echo(name, value, step, column)
            return
        curves: dict[str, list[Column]] = {}
        for column in columns:
            if not column.rank:
                known.recent.extend(() if column.may_echo else column.values[-_REMEMBERED:])
                curves.setdefault(_curve_for(name, known, column.scale), []).append(column)
        for curve, own in curves.items():
            self._merge(curve, own)

    def finish(self) -> None:
        for name, known in self._names.items():
            self._release(name, known)

    def _add_unless_echo(self, name: str, value: float, step: float | None, of: Column) -> None:
        """`Saved the best model, val_loss 0.5` is no new point, if another line has given that."""
        if of.may_echo and (known := self._names.get(name)):
            digits = _ROUNDINGS if step is None else ()
            if any(_is_same(value, earlier, digits) for earlier in known.recent):
                return
        self.add(name, value, step, of.scale, of.rank)
        if not of.may_echo and (known := self._names.get(name)):
            known.recent.append(value)

    def _release(self, name: str, known: _Name) -> None:
        if known.waiting:
            (value, step, scale), known.waiting = known.waiting, None
            known.lent += 1
            self._curves.add(_curve_for(name, known, scale), value, step)

    def _merge(self, curve: str, columns: list[Column]) -> None:
        if len(columns) == 1:
            self._curves.extend(curve, columns[0].values, columns[0].steps)
        elif len({column.steps is None for column in columns}) > 1:
            for _, value, step, _ in sorted(_each(columns)):
                self._curves.add(curve, value, step)
        else:
            lines = list(itertools.chain.from_iterable(column.lines for column in columns))
            order = sorted(range(len(lines)), key=lines.__getitem__)
            values = list(itertools.chain.from_iterable(column.values for column in columns))
            steps = list(itertools.chain.from_iterable(column.steps or () for column in columns))
            self._curves.extend(
                curve, [values[at] for at in order], [steps[at] for at in order] if steps else None
            )


def _curve_for(name: str, known: _Name, scale: Scale) -> str:
    """A name keeps the scale of its first steps. Those of another would seem to start over."""
    if known.scale is Scale.NONE:
        known.scale = scale
    if scale is known.scale or (scale is Scale.NONE and known.scale is not Scale.BATCH):
        return name
    return f"{name}_epoch" if scale in (Scale.NONE, Scale.EPOCH) else f"{name}_{scale.name.lower()}"


def _is_same(one: float, other: float, roundings: Sequence[int]) -> bool:
    if not math.isclose(one, other, abs_tol=1e-3):
        return False
    return one == other or any(round(one, n) == other or round(other, n) == one for n in roundings)


def _each(columns: list[Column]) -> list[tuple[tuple[int, int], float, float | None, Column]]:
    return [
        ((line, place), column.values[at], column.steps[at] if column.steps else None, column)
        for place, column in enumerate(columns)
        for at, line in enumerate(column.lines)
    ]
