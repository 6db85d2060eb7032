"""Cuts a log into lines, and reads each."""

import contextlib
import re
from collections.abc import Mapping

from gridrun.agent.metrics.curves import Curves
from gridrun.spec.metric_patterns import compiled, value_group

_PAIR = re.compile(r"(?<![\w/@.])([A-Za-z][\w/@.]*+)['\"]?(?:=|: ?)(-?\d++(?:\.\d++)?(?:e-?\d++)?)")


class OutputReader:
    def __init__(self, found: Curves, matched: Curves, patterns: Mapping[str, str]) -> None:
        self._found, self._matched = found, matched
        self._patterns = {name: compiled(regex) for name, regex in patterns.items()}
        self._held = b""

    def feed(self, data: bytes) -> None:
        *lines, self._held = (self._held[:4096] + data).split(b"\n")
        for line in lines:
            if not line.startswith(b"[grid] "):
                self._read(line[:4096].decode(errors="replace"))

    def settle(self) -> None:
        pass

    def finish(self) -> None:
        self.feed(b"\n")

    def _read(self, line: str) -> None:
        pairs = {name: float(value) for name, value in _PAIR.findall(line)}
        epoch = pairs.pop("epoch", None)
        step = pairs.pop("step", epoch)
        for name, value in pairs.items():
            self._found.add(name, value, step)
        for name, pattern in self._patterns.items():
            if match := pattern.search(line):
                with contextlib.suppress(ValueError, TypeError):
                    self._matched.add(name, float(match[value_group(pattern) or 0]))
