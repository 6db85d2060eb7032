"""Asks Optuna's TPE for a point. Pure: the study is made anew from the history each time, so that
there is no state to lose, and none that a new version of Optuna could not read.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

import optuna
from optuna import distributions
from optuna.trial import FrozenTrial, TrialState, create_trial

from gridrun.spec.states import FINAL, State
from gridrun.spec.sweeps.space import Dimension

Coordinates = tuple[float, ...]

_ASKS = 3

optuna.logging.set_verbosity(optuna.logging.WARNING)


@dataclass(frozen=True)
class Tried:
    coordinates: Coordinates
    state: str
    score: float | None  # lower is better
    reports: int = 0


def suggest(space: Sequence[Dimension], history: Sequence[Tried], seed: int) -> Coordinates:
    """A point that is not in `history`, if the space has one."""
    ranges = {str(number): _distribution(one) for number, one in enumerate(space)}
    sampler = optuna.samplers.TPESampler(seed=seed % 2**32, constant_liar=True)
    study = optuna.create_study(sampler=sampler)
    study.add_trials(trial for one in history if (trial := _trial(one, ranges)))
    taken = {one.coordinates for one in history}
    for _ in range(_ASKS):
        asked = study.ask(ranges).params
        if (point := tuple(asked[name] for name in ranges)) not in taken:
            return point
    return _nearest_free(space, point, taken, random.Random(seed))


def _trial(one: Tried, ranges: dict[str, distributions.BaseDistribution]) -> FrozenTrial | None:
    params = dict(zip(ranges, one.coordinates, strict=True))

    def trial(state: TrialState, value: float | None = None) -> FrozenTrial:
        # TPE ranks those that ended early after all others, and by how far they got.
        ended_early = state == TrialState.PRUNED and one.score is not None
        progress = {one.reports: one.score or 0} if ended_early else {}
        return create_trial(
            state=state,
            value=value,
            params=params,
            distributions=ranges,
            intermediate_values=progress,
        )

    if one.state not in FINAL:
        return trial(TrialState.RUNNING)
    if one.state == State.SUCCEEDED and one.score is not None:
        return trial(TrialState.COMPLETE, one.score)
    if one.state == State.CANCELLED and one.score is None:
        return None
    # Optuna passes over a trial that failed, and would go back to where the script crashes.
    return trial(TrialState.PRUNED)


def _distribution(one: Dimension) -> distributions.BaseDistribution:
    if one.kind == "choice":
        return distributions.CategoricalDistribution(range(int(one.size)))
    if one.kind == "whole":
        return distributions.IntDistribution(int(one.low), int(one.high))
    return distributions.FloatDistribution(one.low, one.high, log=one.kind == "log")


def _nearest_free(
    space: Sequence[Dimension], start: Coordinates, taken: set[Coordinates], chance: random.Random
) -> Coordinates:
    """Searches outwards through the points that are taken, so its work is bounded by those."""
    if loose := [n for n, one in enumerate(space) if math.isinf(one.size)]:
        moved = {n: chance.uniform(space[n].low, space[n].high) for n in loose}
        return tuple(moved.get(n, at) for n, at in enumerate(start))
    ring, seen = [start], {start}
    while ring:
        around = {
            (*point[:n], at, *point[n + 1 :])
            for point in ring
            for n, one in enumerate(space)
            for at in (point[n] - 1, point[n] + 1)
            if one.low <= at <= one.high
        }
        ring = sorted(around - seen)
        seen.update(ring)
        if free := [point for point in ring if point not in taken]:
            return chance.choice(free)
    return start
