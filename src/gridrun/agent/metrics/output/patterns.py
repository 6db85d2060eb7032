"""Applies the patterns of `--metric`."""

import time
from collections.abc import Mapping, Sequence

import regex

from gridrun.agent.metrics.curves import Curves
from gridrun.agent.metrics.output.bars import same
from gridrun.agent.metrics.output.layouts import Kind, Layout, Scale
from gridrun.agent.metrics.output.points import Points
from gridrun.agent.metrics.output.shapes import to_float
from gridrun.spec.metric_patterns import compiled, value_group
from gridrun.spec.metrics import CUT

# Seconds of CPU. A pattern earns some with each line, and is given up when it has none left.
_MOST_SAVED = 2.0
_FOR_EACH_LINE = 0.002
_FOR_ONE_SEARCH = 0.5
_LINES_BETWEEN_CHECKS = 32
_BARS = (Kind.TQDM, Kind.RICH, Kind.KERAS)
_RANK = regex.compile(r"(?i)\[(?:rank|default)[ :]?([0-9]{1,9})\]")


class _Pattern:
    def __init__(self, name: str, text: str, points: Points) -> None:
        self.name = name
        self._points = points
        self._regex = regex.compile(text)  # unlike `re`, it can be stopped
        self._group = value_group(compiled(text)) or 0
        self._has_step = "step" in self._regex.groupindex
        self._seconds = _MOST_SAVED
        self._drawn: tuple[float | None, float | None] = (None, None)

    def read(self, lines: Sequence[str], layouts: Sequence[Layout]) -> bool:
        """False once it is too slow."""
        at = 0
        while at < len(lines) and self._seconds > 0:
            first, started = at, time.thread_time()
            for line in lines[at : at + _LINES_BETWEEN_CHECKS]:
                at += 1
                try:
                    match = self._regex.search(line, timeout=_FOR_ONE_SEARCH)
                except (TimeoutError, MemoryError):
                    break
                if match and not (line.startswith("[grid] ") or line.endswith(CUT)):
                    self._add(line, match, is_drawing=layouts[at - 1].kind in _BARS)
            self._seconds += (at - first) * _FOR_EACH_LINE - (time.thread_time() - started)
            self._seconds = min(self._seconds, _MOST_SAVED)
        return self._seconds > 0

    def _add(self, line: str, match: "regex.Match[str]", *, is_drawing: bool) -> None:
        if (value := _number(match[self._group])) is None:
            return
        step = _number(match["step"]) if self._has_step else None
        if is_drawing:
            drawn, self._drawn = self._drawn, (value, step)
            if same(drawn[0], value) and drawn[1] == step:
                return
        prefix = line.startswith("[") and _RANK.match(line)
        self._points.add(self.name, value, step, Scale.NONE, int(prefix[1]) if prefix else 0)


class Patterns:
    def __init__(self, patterns: Mapping[str, str], curves: Curves, given_up: list[str]) -> None:
        self._points = Points(curves)
        self._given_up = given_up
        self._patterns = []
        for name, text in patterns.items():
            try:
                self._patterns.append(_Pattern(name, text, self._points))
            except regex.error:  # the two libraries differ in a few corners
                given_up.append(name)

    def read(self, block: bytes, layouts: Sequence[Layout]) -> None:
        lines = block.replace(b"\r", b"").decode(errors="replace").split("\n")
        for pattern in list(self._patterns):
            if not pattern.read(lines, layouts):
                self._patterns.remove(pattern)
                self._given_up.append(pattern.name)

    def finish(self) -> None:
        self._points.finish()


def _number(text: str | None) -> float | None:
    """`(\\S+)` takes along a comma or a percent sign that follows."""
    if text is None or (value := to_float(text)) is not None:
        return None if text is None else value
    text = text.strip().rstrip("%,;.)]")
    return to_float(text.replace(",", "") if regex.fullmatch(r"\d{1,3}(,\d{3})+", text) else text)
