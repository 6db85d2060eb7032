"""Gathers one source's points into curves whose steps rise."""

import itertools
import math
import operator
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gridrun.spec.metrics import (
    MOST_BEFORE_STEPS,
    MOST_NAMES,
    Source,
    Stretch,
    is_metric_name,
    to_text,
)

# How many points one rank of a group may print behind another.
_LAG = 16


@dataclass(slots=True)
class _Curve:
    is_counted: bool
    last: float = -math.inf  # its newest step
    shift: float = 0  # added to the script's steps, once they have started over
    recent: list[float] = field(default_factory=list)  # the script's last steps, or values
    repeats: int = 0
    steps: "array[float]" = field(default_factory=lambda: array("d"))  # these two are not taken yet
    values: "array[float]" = field(default_factory=lambda: array("d"))


class Curves:
    """What readers write to. `processes` is how many ranks share the source.

    A step that comes again corrects its point; among ranks, the first to give a step has it. Steps
    that start over, as in a second fold, go on after the last. A point without a step follows the
    last one.
    """

    def __init__(self, source: Source, *, processes: int = 1, favourite: str | None = None) -> None:
        self.source = source
        self._processes = processes
        self._favourite = favourite  # has room however many names there are
        self._curves: dict[str, _Curve] = {}

    def add(self, name: str, value: float, step: float | None = None) -> None:
        if step is not None and not math.isfinite(step):
            step = None
        if (curve := self._curve(name, is_counted=step is None)) is None:
            return
        if self._processes > 1 and self._is_another_ranks(curve, value, step):
            return
        if step is None or (curve.is_counted and curve.last >= MOST_BEFORE_STEPS):
            step = max(curve.last + 1, 0)
        elif curve.is_counted:  # what came before the first step, such as a sanity check, gives way
            curve.is_counted = False
            del curve.steps[:], curve.values[:]
        elif (step := step + curve.shift) < curve.last:
            curve.shift += curve.last + 1 - step
            step = curve.last + 1
        if curve.steps and curve.steps[-1] == step:
            curve.values[-1] = value
        else:
            curve.steps.append(step)
            curve.values.append(value)
        curve.last = step

    def extend(self, name: str, values: Sequence[float], steps: Sequence[float] | None) -> None:
        """As `add` for each, but many times as fast where the steps rise or there are none."""
        if not values or (curve := self._curve(name, is_counted=steps is None)) is None:
            return
        is_plain = self._processes == 1 and not curve.shift and curve.is_counted == (steps is None)
        if is_plain and steps is None:
            first = int(max(curve.last + 1, 0))
            curve.steps.extend(range(first, first + len(values)))
        elif is_plain and steps is not None and _rises(curve.last, steps):
            curve.steps.extend(steps)
        else:
            for value, step in zip(values, steps or itertools.repeat(None), strict=False):
                self.add(name, value, step)
            return
        curve.values.extend(values)
        curve.last = curve.steps[-1]

    def take(self, only: str | None = None) -> Iterator[Stretch]:
        """What has come since the last time."""
        for name, curve in self._curves.items():
            if curve.steps and only in (None, name):
                steps, values = to_text(curve.steps), to_text(curve.values)
                del curve.steps[:], curve.values[:]
                yield Stretch(
                    name=name,
                    source=self.source,
                    is_counted=curve.is_counted,
                    steps=steps,
                    values=values,
                )

    def _curve(self, name: str, *, is_counted: bool) -> _Curve | None:
        if (curve := self._curves.get(name)) is None:
            has_room = len(self._curves) < MOST_NAMES or name == self._favourite
            if has_room and is_metric_name(name):
                curve = self._curves[name] = _Curve(is_counted)
        return curve

    def _is_another_ranks(self, curve: _Curve, value: float, step: float | None) -> bool:
        if step is None:
            # Only an equal value shows it, and each of the other ranks gives that once.
            is_repeat = curve.recent[-1:] == [value] and curve.repeats < self._processes - 1
            curve.repeats = curve.repeats + 1 if is_repeat else 0
            curve.recent[:] = [value]
            return is_repeat
        if not curve.is_counted and step in curve.recent:
            return True
        curve.recent[:] = [step] if curve.is_counted else [*curve.recent[-_LAG:], step]
        return False


def _rises(last: float, steps: Sequence[float]) -> bool:
    is_finite = math.isfinite(steps[-1]) and last < steps[0]
    return is_finite and all(map(operator.lt, steps, itertools.islice(steps, 1, None)))
