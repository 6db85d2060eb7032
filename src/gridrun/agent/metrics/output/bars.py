"""Turns the many drawings of a progress bar into one point for each epoch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

Add = Callable[[str, float, float | None], None]

_MOST_BARS = 16
MOST_VALUES = 1000


class Drawing(NamedTuple):
    title: str
    epoch: float | None
    n: float
    total: float | None
    values: dict[str, float]

    @property
    def is_full(self) -> bool:
        return bool(self.total) and self.n == self.total


@dataclass(slots=True)
class _Bar:
    last: Drawing
    values: dict[str, float] = field(default_factory=dict)
    given: dict[str, float] = field(default_factory=dict)
    is_erased: bool = False


def same(one: float | None, other: float | None) -> bool:
    return one == other or (one != one and other != other)


class Bars:
    """A script's own tqdm bars, of which several may be nested."""

    def __init__(self, add: Add) -> None:
        self._add = add
        self._bars: dict[tuple[str, float | None], _Bar] = {}
        self._newest: _Bar | None = None

    def draw(self, drawing: Drawing, *, counts_epochs: bool) -> None:
        key = (drawing.title, drawing.total)
        bar = self._bars.get(key)
        if bar is None or _is_another(bar.last, drawing):
            for other_key, other in list(self._bars.items()):
                is_over = other is bar or other.is_erased or other.last.is_full
                if is_over or len(self._bars) >= _MOST_BARS:
                    self._give(self._bars.pop(other_key))
            bar = self._bars[key] = _Bar(drawing)
        bar.last, bar.is_erased, self._newest = drawing, False, bar
        if not counts_epochs:
            bar.values = drawing.values or bar.values
        elif not all(same(bar.given.get(name), value) for name, value in drawing.values.items()):
            bar.given = drawing.values
            for name, value in drawing.values.items():
                self._add(name, value, drawing.n)

    def end_line(self) -> None:
        if self._newest and self._newest.last.is_full:
            self._give(self._newest)

    def erase(self) -> None:
        """The bar is over, or makes way for a message. Its last count is often not drawn."""
        if bar := self._newest:
            bar.is_erased, self._newest = True, None
            if bar.last.total and bar.last.n >= min(bar.last.total - 1, bar.last.total * 0.98):
                self._give(bar)

    def settle(self) -> None:
        if self._newest and self._newest.last.epoch is not None:  # no other point can be corrected
            self.end_line()

    def finish(self) -> None:
        for bar in self._bars.values():
            self._give(bar)

    def _give(self, bar: _Bar) -> None:
        for name, value in bar.values.items():
            is_correction = bar.last.epoch is not None and not same(bar.given.get(name), value)
            if is_correction or (name not in bar.given and len(bar.given) < MOST_VALUES):
                self._add(name, value, bar.last.epoch)
        if bar.values:
            bar.given = bar.values


def _is_another(last: Drawing, drawing: Drawing) -> bool:
    has_moved_on = drawing.epoch is not None and last.epoch not in (None, drawing.epoch)
    return (
        has_moved_on
        or drawing.n < last.n
        or bool(last.values and not drawing.n + len(drawing.values))
    )


class KerasBar:
    """Its epoch is on a line before it. `evaluate` draws the same bar, with the same names."""

    def __init__(self, add: Add) -> None:
        self._add = add
        self._epoch: float | None = None
        self._total: float | None = None
        self._has_ended = self._is_closed = False

    def begin(self, epoch: float) -> None:
        self._epoch, self._total = epoch, None
        self._has_ended = self._is_closed = False

    def draw(self, drawing: Drawing, *, ends_line: bool) -> None:
        if not drawing.values:  # of `predict`
            return
        self._total = self._total or drawing.total
        if self._epoch is not None and drawing.total != self._total:
            return
        self._is_closed |= self._has_ended and not drawing.is_full
        if ends_line and drawing.is_full and not self._is_closed:
            for name, value in drawing.values.items():
                self._add(name, value, self._epoch)
            if self._epoch is not None:
                # After a callback's message, the line is drawn again with validation's values.
                self._has_ended = True
                is_validated = any(name.startswith("val_") for name in drawing.values)
                self._is_closed = is_validated or not drawing.title
