"""A line is its shape, which is studied once, and its tokens, which hold its numbers.

`step 250: loss -1.5e-3` has the shape `step 0: loss 0.0` and the tokens `e`, `250` and `-1.5e-3`.
Tokens are runs of the characters of numbers, so lines of one shape have as many of them.
"""

import bisect
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

Span = tuple[int, int]

ZEROED = bytes.maketrans(b"123456789", b"000000000")
TOKENS_ONLY = bytes(byte if byte in b"0123456789.eE+-\n" else 32 for byte in range(256))
_EXPONENT = re.compile(rb"0(?:\.0)?[eE][-+]?0")


def shape_of(zeroed: bytes) -> bytes:
    while zeroed.find(b"00") >= 0:  # for bytes, `in` is slower
        zeroed = zeroed.replace(b"00000", b"0").replace(b"00", b"0")
    zeroed = _EXPONENT.sub(b"0.0", zeroed)
    # Or a line of n numbers could have 2^n shapes.
    return zeroed.replace(b" -0", b" 0").replace(b"=-0", b"=0").replace(b":-0", b":0")


class Slot(NamedTuple):
    """Where the lines of one shape have some digits: in a token, less what is cut off its ends."""

    token: int
    cut: slice | None = None
    groups: int = 1  # of thousands, each a token

    def text(self, tokens: Sequence[bytes]) -> bytes:
        return self.texts(tokens, len(tokens))[0]

    def texts(self, tokens: Sequence[bytes], width: int) -> Sequence[bytes]:
        """From the tokens of many lines, `width` for each."""
        column = tokens[self.token :: width]
        if self.groups > 1:
            groups = (tokens[self.token + group :: width] for group in range(self.groups))
            column = list(map(b"".join, zip(*groups, strict=True)))
        return [text[self.cut] for text in column] if self.cut else column


Number = Slot | float  # nan and inf are part of the shape
Name = tuple[str | Slot, ...]


def number(slot: Number, tokens: Sequence[bytes]) -> float:
    return numbers(slot, tokens, len(tokens), 1)[0]


def numbers(slot: Number, tokens: Sequence[bytes], width: int, lines: int) -> list[float]:
    if isinstance(slot, float):
        return [slot] * lines
    texts = slot.texts(tokens, width)
    try:
        return list(map(float, texts))
    except ValueError:  # such as 1.5e3e4, which has the shape of a number
        return [math.nan if (value := to_float(text)) is None else value for text in texts]


def to_float(text: str | bytes) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def spelled(name: Name, tokens: Sequence[bytes]) -> str:
    return "".join([part if isinstance(part, str) else part.text(tokens).decode() for part in name])


class Shape:
    """Turns places in a shape's text into slots."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._spans = [token.span() for token in re.finditer(r"[0.eE+-]+", text)]
        self._ends = [end for _, end in self._spans]
        self.width = len(self._spans)

    def number(self, span: Span) -> Number | None:
        text = self.text[slice(*span)]
        return self.slot(span) if "0" in text else to_float(text)

    def slot(self, span: Span) -> Slot | None:
        """None where other digits share its token, as their length varies."""
        start, end = span
        first, groups = bisect.bisect_right(self._ends, start), self.text.count(",", *span) + 1
        before = self.text[self._spans[first][0] : start]
        after = self.text[end : self._spans[first + groups - 1][1]]
        if "0" in before + after:
            return None
        cut = slice(len(before), -len(after) or None) if before or after else None
        return Slot(first, cut, groups)

    def name(self, spans: Sequence[Span], joint: str = "_") -> Name | None:
        parts: list[str | Slot] = []
        for start, end in spans:
            parts.append(joint if parts else "")
            for piece in re.compile(r"[0.eE+-]+|[^0.eE+-]+").finditer(self.text, start, end):
                part = self.slot(piece.span()) if "0" in piece[0] else piece[0].replace(" ", "_")
                if part is None:
                    return None
                parts.append(part)
        if all(isinstance(part, str) for part in parts):
            return ("".join(map(str, parts)),)
        return tuple(parts)
