"""The patterns of `--metric NAME=REGEX`."""

import math
import re
import warnings

from gridrun.spec.errors import InvalidInput
from gridrun.spec.metrics import LONGEST_NAME, is_metric_name

LONGEST_PATTERN = 1000
# The library that applies a pattern writes each counted repeat out, and nested ones multiply.
_MOST_REPEATS = 100_000
_EXAMPLE = r"--metric 'score=final score (\S+)'"


def check_pattern(name: str, regex: str) -> None:
    if not is_metric_name(name):
        raise InvalidInput(
            f"--metric needs a name of 1 to {LONGEST_NAME} printable characters, as in {_EXAMPLE}."
        )
    if len(regex) > LONGEST_PATTERN:
        raise InvalidInput(
            f"The pattern of --metric {name} is over {LONGEST_PATTERN} characters. Shorten it."
        )
    try:
        pattern = compiled(regex)
    except (re.error, OverflowError, RecursionError) as error:
        raise InvalidInput(
            f"The pattern of --metric {name} is not a regular expression: {error}. "
            f"Write it as for Python's re, as in {_EXAMPLE}."
        ) from None
    if math.prod(int(count) or 1 for count in re.findall(r"\{([0-9]+)[,}]", regex)) > _MOST_REPEATS:
        raise InvalidInput(
            f"The pattern of --metric {name} counts too many repeats. Write + in place of {{N}}."
        )
    if value_group(pattern) is None:
        raise InvalidInput(
            f"The pattern of --metric {name} has no group for the value. "
            f"Put brackets around the number, as in {_EXAMPLE}."
        )


def compiled(regex: str) -> re.Pattern[str]:
    with warnings.catch_warnings(action="ignore"):  # of what `[[` may mean in a later Python
        return re.compile(regex)


def value_group(pattern: re.Pattern[str]) -> int | None:
    """The group named `value`, else the first that is not `step`."""
    names = pattern.groupindex
    others = (group for group in range(1, pattern.groups + 1) if group != names.get("step"))
    return names.get("value") or next(others, None)
