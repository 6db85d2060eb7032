"""Names the points of files, and gives each step to a curve once, however many files have it."""

import math
import os
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from gridrun.agent.metrics.curves import Curves
from gridrun.agent.metrics.files.paths import words
from gridrun.agent.metrics.files.points import Points
from gridrun.spec.event_files import is_event_file
from gridrun.spec.metrics import MOST_NAMES, Source

_TRAINING = {"train", "training"}
_HELD_OUT = {"val", "valid", "validation", "eval", "evaluation", "test"}
# Files that differ in these come one after the other, where others with the same names are ranks.
_TURN = re.compile(r"(?i)(?<![a-z])(?:version|fold|split|stage|phase|round|trial|seed)[-_=]?\d+")


@dataclass(slots=True)
class _Claim:
    writer: Hashable
    highest: float = -math.inf


class Outlets:
    def __init__(self, root: str, curves: Mapping[Source, Curves]) -> None:
        self.root = root
        self.curves = curves
        self.claims: dict[Hashable, _Claim] = {}


class Outlet:
    """One file's."""

    def __init__(self, shared: Outlets, path: str) -> None:
        self._shared = shared
        self._folder, _, name = path.rpartition("/")
        self._turn = tuple(_TURN.findall(path))
        self._names: dict[str, str | None] = {}
        self.split = _split(self._folder.rpartition("/")[2], name)

    def give(self, source: Source, points: Points, counts: dict[str, int]) -> None:
        """`counts` number the points that have no step, and are brought up to date."""
        tag, values, steps = points
        if tag not in self._names and len(self._names) < 10 * MOST_NAMES:
            self._names[tag] = self._name(source, tag)
        if (name := self._names.get(tag)) is None:
            return
        if name == "hp_metric" and steps and values[0] == -1:  # Lightning's placeholder
            values, steps = values[1:], steps[1:]
        if not values or (curves := self._shared.curves.get(source)) is None:
            return
        counts[name] = counts.get(name, 0) + len(values)
        places = steps or range(counts[name] - len(values), counts[name])
        key = (source, name, self._turn, steps is None)
        first = 0 if source == Source.TRAINER_STATE else self._claim(key, places)
        curves.extend(name, values[first:], steps and steps[first:])

    def _claim(self, key: Hashable, places: Sequence[float]) -> int:
        """The first of these that no other file has given."""
        claim = self._shared.claims.setdefault(key, _Claim(self))
        first = 0
        if claim.writer is not self:
            beyond = (at for at, place in enumerate(places) if place > claim.highest)
            if (first := next(beyond, len(places))) < len(places):
                claim.writer = self
        claim.highest = max(claim.highest, max(places))
        return first

    def _name(self, source: Source, tag: str) -> str | None:
        if source == Source.TRAINER_STATE:
            return tag
        if source == Source.TENSORBOARD:
            if tag in ("epoch", "train/epoch"):  # Lightning's and Transformers'
                return None
            if line := self._line_of_chart(tag):
                return f"{tag}/{line}"
        if self.split and (_TRAINING | _HELD_OUT).isdisjoint(words(tag)[:1]):
            return f"{self.split}/{tag}"
        return tag

    def _line_of_chart(self, tag: str) -> str | None:
        """`add_scalars` writes to TAG_LINE, or tensorboardX's to TAG/LINE, below its own file."""
        for start in (f"/{tag.replace('/', '_')}_", f"/{tag}/"):
            above, found, line = f"/{self._folder}".rpartition(start)
            try:
                if found and any(map(is_event_file, os.listdir(self._shared.root + above))):
                    return line
            except OSError:
                continue
        return None


def _split(folder: str, name: str) -> str | None:
    """What sets a file's names apart from the same ones for other data."""
    if is_event_file(name):
        if folder.lower() in _TRAINING | _HELD_OUT:
            return folder
        said = [word for word in words(folder)[-1:] if word != "test"]
    else:
        said = [*words(name), folder.lower()]
    is_of_both = not _TRAINING.isdisjoint(said)
    return None if is_of_both else next((word for word in said if word in _HELD_OUT), None)
