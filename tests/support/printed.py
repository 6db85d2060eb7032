"""Reads a script's output as the agent does, and keeps the curves as the server does."""

from collections.abc import Iterable

from gridrun.agent.metrics.curves import Curves
from gridrun.agent.metrics.output import OutputReader
from gridrun.spec.metrics import Source, from_text


class Printed:
    def __init__(self, **patterns: str) -> None:
        self._sources = (Curves(Source.OUTPUT), Curves(Source.PATTERN))
        self.reader = OutputReader(*self._sources, patterns)
        self._kept: dict[Source, dict[str, list[tuple[float | None, float]]]] = {}
        self._counted: dict[tuple[Source, str], bool] = {}

    def feed(self, *pieces: str | bytes) -> "Printed":
        for piece in pieces:
            self.reader.feed(piece.encode() if isinstance(piece, str) else piece)
        return self

    def settle(self) -> "Printed":
        self.reader.settle()
        return self

    def finish(self) -> "Printed":
        self.reader.finish()
        return self

    def curves(self, source: Source = Source.OUTPUT) -> dict[str, list]:
        """Pairs of step and value, or values alone where the script gave no steps."""
        kept = self._kept.setdefault(source, {})
        for stretch in self._sources[source is Source.PATTERN].take():
            steps, values = from_text(stretch.steps), from_text(stretch.values)
            is_same = self._counted.get((source, stretch.name)) == stretch.is_counted
            earlier = (
                [point for point in kept[stretch.name] if point[0] < steps[0]] if is_same else []
            )
            kept[stretch.name] = [*earlier, *zip(steps, values, strict=True)]
            self._counted[source, stretch.name] = stretch.is_counted
        return {
            name: [value for _, value in points] if self._counted[source, name] else points
            for name, points in kept.items()
        }


def read(lines: str | bytes | Iterable[str]) -> dict[str, list]:
    log = lines if isinstance(lines, str | bytes) else "".join(f"{line}\n" for line in lines)
    return Printed().feed(log).finish().curves()
