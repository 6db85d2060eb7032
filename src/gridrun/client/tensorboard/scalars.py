"""Copies an Experiment's curves into an event file."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from gridrun.client.api import Client
from gridrun.client.tensorboard import records

# TensorBoard's steps are whole numbers, which epochs need not be.
_FINER = 1000
_NAMES_AT_ONCE = 20
_POINTS_AT_ONCE = 20_000
_OVERLAP = 2  # points that are asked for again, to see that the curve still has them


class Replaced(Exception):
    """Points that were written no longer hold, and an event file can only grow."""


class Scalars:
    def __init__(self, client: Client, experiment: str) -> None:
        self._client = client
        self._experiment = experiment
        self._written: dict[str, NDArray[np.float64]] = {}  # rows of step and value

    def news(self, names: Iterable[str], *, thorough: bool) -> Iterator[bytes]:
        """Records of what has come since. `thorough` compares whole curves and not their ends."""
        by_start: dict[float | None, list[str]] = defaultdict(list)
        for name in names:
            written = self._written.get(name, ())
            is_whole = thorough or len(written) <= _OVERLAP
            by_start[None if is_whole else float(written[-_OVERLAP - 1][0])].append(name)
        for after, alike in by_start.items():
            for at in range(0, len(alike), _NAMES_AT_ONCE):
                asked = alike[at : at + _NAMES_AT_ONCE]
                curves = self._client.metrics(self._experiment, names=asked, after=after)
                for name in asked:
                    yield from self._added(name, curves.get(name, ()), is_whole=after is None)

    def _added(
        self, name: str, points: Sequence[tuple[float, float | None]], *, is_whole: bool
    ) -> Iterator[bytes]:
        written = self._written.get(name, np.empty((0, 2)))
        kept = written[: 0 if is_whole else -_OVERLAP]
        curve = np.concatenate([kept, np.array(points, np.float64).reshape(-1, 2)])
        start = len(written)
        if start:
            is_the_same = np.array_equal(curve[: start - 1], written[:-1], equal_nan=True)
            if len(curve) < start or not is_the_same or curve[start - 1, 0] != written[-1, 0]:
                raise Replaced
            if _scale(curve) != _scale(written):
                raise Replaced
            # TensorBoard lets a step that comes again correct its point.
            start -= not np.array_equal(curve[start - 1], written[-1], equal_nan=True)
        self._written[name], scale = curve, _scale(curve)
        for at in range(start, len(curve), _POINTS_AT_ONCE):
            part = curve[at : at + _POINTS_AT_ONCE]
            yield records.scalars(name, part[:, 0] * scale, part[:, 1])


def _scale(curve: NDArray[np.float64]) -> int:
    return _FINER if (curve[:, 0] != np.rint(curve[:, 0])).any() else 1
