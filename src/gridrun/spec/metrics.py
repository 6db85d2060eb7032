"""Metrics: where they come from, and how their points travel."""

import base64
import enum
import re
import sys
from array import array
from dataclasses import dataclass

from gridrun.spec.errors import InvalidInput

LONGEST_NAME = 200
MOST_NAMES = 1000  # for each Experiment
# With more points than this that have no step, a curve goes on counting them.
MOST_BEFORE_STEPS = 2
CUT = "…"  # in a log, after a number that may have lost its last digits

_MEASURE = re.compile(
    r"loss|score|reward|(?<![a-z])(?:acc(?:uracy)?|err(?:or)?|f1|auc|auroc|m?iou|m?ap|r?mse|mae|ppl"
    r"|perplexity|bleu|rouge|wer|psnr)(?![a-z])",
    re.IGNORECASE,
)
_HELD_OUT = re.compile("val|test", re.IGNORECASE)


class Source(enum.IntEnum):
    """Where a name comes from several, the lowest is its curve. These numbers are stored."""

    PATTERN = 0
    TENSORBOARD = 1
    CSV = 2
    JSON_LINES = 3
    OUTPUT = 4
    # Written only with a checkpoint, so it lacks whatever came after the last one.
    TRAINER_STATE = 5


@dataclass(frozen=True, kw_only=True)
class Stretch:
    """New points of one curve. They replace those that it has from their first step on."""

    name: str
    source: Source
    is_counted: bool  # the script gave no steps, so they count this Attempt's points from 0
    steps: str  # rising; this and the next are little-endian doubles, in base64
    values: str


def is_metric_name(name: str) -> bool:
    return 0 < len(name) <= LONGEST_NAME and name.isprintable()


def tellingness(name: str) -> tuple[bool, bool]:
    """Sorts `val_loss` before `loss`, and that before `batch_size`."""
    is_measure = _MEASURE.search(name) is not None
    return not is_measure, not (is_measure and _HELD_OUT.search(name))


def packed(numbers: "array[float]") -> bytes:
    if sys.byteorder == "big":
        numbers = array("d", numbers)
        numbers.byteswap()
    return numbers.tobytes()


def unpacked(data: bytes) -> "array[float]":
    numbers = array("d", data)
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers


def to_text(numbers: "array[float]") -> str:
    return base64.b64encode(packed(numbers)).decode()


def from_text(text: str) -> "array[float]":
    try:
        return unpacked(base64.b64decode(text, validate=True))
    except ValueError as error:
        raise InvalidInput("A metric's points are not doubles in base64.") from error
