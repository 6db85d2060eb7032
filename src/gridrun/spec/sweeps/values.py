"""What one sweep can stand for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Items:
    """Values to pass as they are. None passes no argument."""

    values: tuple[str | None, ...]

    @property
    def size(self) -> int:
        return len(self.values)

    def at(self, index: int) -> str | None:
        return self.values[index]


@dataclass(frozen=True)
class Integers:
    """A range that is not empty, and may be far too long to list."""

    numbers: range

    @property
    def size(self) -> int:
        # len() overflows past sys.maxsize.
        return self.numbers.index(self.numbers[-1]) + 1

    def at(self, index: int) -> str:
        return str(self.numbers[index])


@dataclass(frozen=True)
class Distribution:
    """Numbers yet to be drawn: `count` of them, or with no count, one for each Experiment."""

    name: str
    parameters: tuple[float, ...]
    count: int | None


Finite = Items | Integers
Values = Items | Integers | Distribution


def shown(text: str, width: int = 60) -> str:
    """Users' text as part of a message: short, on one line, with no control characters."""
    if len(text) > width:
        text = text[: width - 3] + "..."
    return text if text.isprintable() and text else repr(text)
