"""Cuts a log into blocks of whole lines, without what only steers a terminal."""

import re
from collections.abc import Iterator

LONGEST_LINE = 16384
_BLOCK = 1 << 16
_TOO_LONG = b"~" * (LONGEST_LINE + 16)
_ESCAPE = rb"\x1b(?:\[[0-?]*+[ -/]*+[@-~]?|\][^\x07\x1b\r\n]*+\x07?|[ -/]*+[0-~]?)"


class Lines:
    def __init__(self) -> None:
        self._held = b""

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Blocks of lines, with newlines between them. One that is drawn over ends in a return."""
        for start in range(0, len(data), _BLOCK):
            piece = data[start : start + _BLOCK]
            if end := max(piece.rfind(b"\n"), piece.rfind(b"\r")) + 1:
                block, self._held = self._held + piece[:end], b""
                yield _cleaned(block)
            self._held += piece[end:]
            if len(self._held) > len(_TOO_LONG):
                self._held = _TOO_LONG

    def unfinished(self) -> bytes:
        return _cleaned(self._held + b"\r")


def _cleaned(block: bytes) -> bytes:
    if has_escapes := b"\x1b" in block:
        block = block.replace(b"\x1b[A\n", b"\r")  # how tqdm comes back to a nested bar
    block = block.replace(b"\r", b"\r\n")[:-1]
    if _may_have_long_line(block):
        block = b"\n".join(
            b"~" if len(line) > LONGEST_LINE else line for line in block.split(b"\n")
        )
    if has_escapes:
        block = re.sub(_ESCAPE, b"", block)
    return re.sub(rb"\x08+", b"\r\n", block) if b"\b" in block else block


def _may_have_long_line(block: bytes) -> bool:
    half = LONGEST_LINE // 2
    return any(block.find(b"\n", at, at + half) < 0 for at in range(0, len(block) - half, half))
