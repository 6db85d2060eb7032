"""Reads the plain lines of a block column by column, which is many times as fast as one by one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gridrun.agent.metrics.output.layouts import Layout, Scale
from gridrun.agent.metrics.output.points import Column, Points
from gridrun.agent.metrics.output.shapes import Slot, number, numbers, spelled


class Batch:
    def __init__(self, points: Points) -> None:
        self._points = points
        self.tokens: Sequence[bytes] = ()  # each line of the block, with spaces for all else
        self.lines: defaultdict[Layout, list[int]] = defaultdict(list)  # those not read yet

    def add(self, name: str, value: float, epoch: float | None) -> None:
        """A point that comes after those lines."""
        self.flush()
        self._points.add(name, value, epoch, Scale.NONE if epoch is None else Scale.EPOCH)

    def flush(self) -> None:
        if not self.lines:
            return
        groups = [
            (lines, layout, tokens)
            for layout, all_lines in self.lines.items()
            for lines, tokens in self._alike(layout, all_lines)
        ]
        self.lines.clear()
        columns: dict[str, list[Column]] = {}
        for lines, layout, tokens in sorted(groups, key=lambda group: group[0][0]):
            first, steps = tokens[: layout.width], _steps(layout, tokens, len(lines))
            rank = rank_in(layout, first)
            for name, slot in layout.metrics:
                values = numbers(slot, tokens, layout.width, len(lines))
                column = Column(lines, values, steps, layout.scale, rank, layout.may_echo)
                columns.setdefault(spelled(name, first), []).append(column)
        for text, own in columns.items():
            self._points.extend(text, own)

    def _alike(self, layout: Layout, lines: list[int]) -> Iterator[tuple[list[int], list[bytes]]]:
        """Lines of one shape may differ in their rank, and in the digits of `top1` and `top5`."""
        tokens = self._split(lines)
        slots = [part for name, _ in layout.metrics for part in name if isinstance(part, Slot)]
        slots += [layout.rank] if layout.rank else []
        columns = [slot.texts(tokens, layout.width) for slot in slots]
        if not (varying := [texts for texts in columns if texts.count(texts[0]) < len(texts)]):
            yield lines, tokens
            return
        groups = defaultdict(list)
        for line, key in zip(lines, zip(*varying, strict=True), strict=True):
            groups[key].append(line)
        for group in groups.values():
            yield group, self._split(group)

    def _split(self, lines: list[int]) -> list[bytes]:
        return b" ".join(map(self.tokens.__getitem__, lines)).split()


def rank_in(layout: Layout, tokens: Sequence[bytes]) -> int:
    return int(min(number(layout.rank, tokens), 1e9)) if layout.rank else 0


def _steps(layout: Layout, tokens: Sequence[bytes], lines: int) -> list[float] | None:
    if layout.step is None:
        return None
    steps = numbers(layout.step, tokens, layout.width, lines)
    if layout.n is None or layout.total is None:
        return steps
    done = numbers(layout.n, tokens, layout.width, lines)
    totals = numbers(layout.total, tokens, layout.width, lines)
    return [epoch + n / (total or 1) for epoch, n, total in zip(steps, done, totals, strict=True)]
