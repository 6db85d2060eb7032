"""The sweeps of a command as ranges of numbers, for a search that chooses its own points."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from gridrun.spec.sweeps.axes import Axis
from gridrun.spec.sweeps.distributions import Sampler, format_number
from gridrun.spec.sweeps.syntax import is_number
from gridrun.spec.sweeps.values import Distribution, Finite, Integers, Items, shown

_QUANTILES = 2001
_LONGEST_RANGE = 2**40  # a search reckons with doubles


@dataclass(frozen=True)
class Dimension:
    """Coordinates from `low` to `high`, both included. Those of a choice have no order."""

    kind: Literal["choice", "whole", "linear", "log"]
    low: float
    high: float
    text: Callable[[float], str | None]

    @property
    def size(self) -> float:
        return self.high - self.low + 1 if self.kind in ("choice", "whole") else math.inf


def dimension_of(axis: Axis, seed: int, stream: int) -> Dimension:
    values = axis.values
    if not isinstance(values, Distribution):
        return _listed(values)
    if values.count is None and values.name in ("uniform", "log_uniform"):
        low, high = map(float, values.parameters)
        return Dimension("linear" if values.name == "uniform" else "log", low, high, format_number)
    if values.count is None and values.name == "randint":
        return _listed(Integers(range(*map(int, values.parameters))))
    # Any other is searched by its quantiles, so that an even choice of those follows it.
    sampler = Sampler(values, shown(axis.typed), seed, stream)
    drawn = sorted(sampler.draw(values.count or _QUANTILES), key=float)
    is_discrete = len(set(drawn)) < len(drawn)
    return _listed(Items(tuple(dict.fromkeys(drawn) if is_discrete else drawn)))


def _listed(values: Finite) -> Dimension:
    if isinstance(values, Integers):
        stride = -(-values.size // _LONGEST_RANGE)
        last = (values.size - 1) // stride
        return Dimension("whole", 0, last, lambda at: values.at(int(at) * stride))
    items = list(dict.fromkeys(values.values))
    numbers = [_number(item) for item in items]
    # Between numbers, what holds for one says something of its neighbours.
    if is_ordered := len(items) > 2 and all(map(math.isfinite, numbers)):
        items.sort(key=_number)
    return Dimension(
        "whole" if is_ordered else "choice", 0, len(items) - 1, lambda at: items[int(at)]
    )


def _number(text: str | None) -> float:
    try:
        return float(text) if text is not None and is_number(text) else math.nan
    except ValueError:
        return math.nan
