"""At which reports an Experiment is judged, and what the verdict is. Pure."""

import math
from collections.abc import Iterator

from gridrun.spec.objective import Objective

_FEWEST_FOR_A_MEDIAN = 4
# The median rule looks at each of the first ten reports, and from then on a tenth later each time.
_MEDIAN_GROWTH = 1.1


def rungs_between(objective: Objective, after: int, until: int) -> Iterator[int]:
    """Reports count from 1. `until` is included."""
    report = objective.first_rung
    while report <= until:
        if report > after:
            yield report
        if objective.early_stop == "asha":
            report *= objective.factor
        else:
            report = max(report + 1, math.floor(report * _MEDIAN_GROWTH))


def falls_short(objective: Objective, *, better: int, others: int) -> bool:
    """Of the `others` that have reached a rung, `better` had a better score there."""
    if objective.early_stop == "asha":
        return better >= max(1, (others + 1) // objective.factor)
    return others >= _FEWEST_FOR_A_MEDIAN and better * 2 > others
