"""Finds the scalars in a TensorBoard event file."""

import re
import struct
from typing import NamedTuple

from gridrun.agent.metrics.files.points import Points
from gridrun.spec import event_files
from gridrun.spec.event_files import FOOTER, HEADER, fields, length_in

# Anything longer is an image, a graph or the like, and is passed over unread.
_LONGEST = 16 << 10
BLOCK = 2 * _LONGEST

# The upper half of a length, its checksum, and the key of the event's time.
_LIKE_A_HEADER = re.compile(rb"(?s)(?=....\0\0\0\0....\t)")
_FLOAT = struct.Struct("<f")


class _Template(NamedTuple):
    """A summary of one float, as the bytes before and after it."""

    tag: str
    before: bytes
    after: bytes


class Events:
    def __init__(self) -> None:
        self._templates: dict[bytes, _Template] = {}
        self._found: dict[str, tuple[list[float], list[float]]] = {}

    def scan(self, block: bytes, left: int) -> int:
        """How far the whole records reach that start in `block`. The file has `left` from there."""
        at, size = 0, len(block)
        while at + HEADER <= size:
            if (length := length_in(block[at : at + HEADER])) is None:
                at = _next_header(block, at + 1)
                continue
            end = at + HEADER + length + FOOTER
            if end > (left if length > _LONGEST else size):
                break
            if length <= _LONGEST:
                try:  # noqa: SIM105 (`suppress` is slow for each of a million)
                    self._event(block[at + HEADER : end - FOOTER])
                except (ValueError, IndexError):
                    pass  # damaged, but the next one is known to start at its end
            at = end
        return at

    def take(self) -> list[Points]:
        found, self._found = self._found, {}
        return [Points(tag, values, steps) for tag, (values, steps) in found.items()]

    def _event(self, event: bytes) -> None:
        # Writers put the time, the step and the summary in this order, and a tag's summaries differ
        # in four bytes. Comparing with the last one takes a tenth of the time of parsing.
        step, at = 0, 9
        if event[at] == 0x10:
            shift = 0
            while (byte := event[at := at + 1]) > 0x7F:
                step |= (byte & 0x7F) << shift
                shift += 7
            step |= byte << shift
            at += 1
        summary = event[at:]
        key = summary[: 6 + summary[5]] if len(summary) > 6 and step < 1 << 63 else b""
        if template := self._templates.get(key):
            tag, before, after = template
            if summary.startswith(before) and summary[len(before) + 4 :] == after:
                self._add(tag, _FLOAT.unpack_from(summary, len(before))[0], step)
                return
        parts = dict(fields(event))
        step = event_files.integer(parts.get(event_files.EVENT_STEP, b"\0"))
        values = [value for _, value in fields(parts.get(event_files.EVENT_SUMMARY, b""))]
        for tag, number in filter(None, map(event_files.scalar_in, values)):
            self._add(tag, number, step)
            if key and len(values) == 1 and len(self._templates) < 10_000:
                self._learn(key, summary, values[0], tag, number)

    def _learn(self, key: bytes, summary: bytes, value: bytes, tag: str, number: float) -> None:
        """The float is where other bytes, put in its place, come out as the value."""
        if not abs(number) < 1e38 or not summary.endswith(value):
            return
        before, found, after = value.rpartition(_FLOAT.pack(number))
        probe = b"\x01\x02\x03\x04"
        if found and event_files.scalar_in(before + probe + after) == (tag, *_FLOAT.unpack(probe)):
            self._templates[key] = _Template(tag, summary[: -len(after) - 4], after)

    def _add(self, tag: str, value: float, step: int) -> None:
        if (curve := self._found.get(tag)) is None:
            curve = self._found[tag] = ([], [])
        curve[0].append(value)
        curve[1].append(step)


def _next_header(block: bytes, at: int) -> int:
    found = _LIKE_A_HEADER.search(block, at)
    return found.start() if found else max(at, len(block) - HEADER)
