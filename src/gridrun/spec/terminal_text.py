"""Turn what a program wrote for a terminal into plain text. All of it runs in linear time."""

import re

MAX_LINE = 200

_ESCAPE = re.compile(
    r"""\x1b(?:
        \[ [0-?]*+ [ -/]*+ [@-~]?                       # colour and cursor movement
      | [\]PX^_] [^\x07\x1b\n]*+ (?:\x07|\x1b\\)?       # titles, links and other strings
      | [ -/]*+ [0-~]?                                  # character sets and the like
    )""",
    re.VERBOSE,
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# Controls, line separators, the marks that reorder a line, and lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def last_line(log_tail: bytes) -> str:
    """The last line that shows anything, printable and at most MAX_LINE characters, or ''."""
    for raw in reversed(log_tail.split(b"\n")):
        if line := _visible(raw).strip():
            return one_line(line, MAX_LINE)
    return ""


def visible_lines(log: bytes) -> list[str]:
    """Each line as last drawn, with its indentation but no escapes or controls besides tabs."""
    return [_visible(raw) for raw in log.split(b"\n")]


def one_line(text: str, limit: int) -> str:
    """`text` with its white space collapsed, printable, and cut to `limit` characters."""
    text = printable(" ".join(text.split()))
    return text if len(text) <= limit else text[: limit - 1] + "…"


def printable(text: str) -> str:
    r"""`text` with all that could break a line or steer a terminal spelled out, as `\n` or `\x1b`.

    A byte that was not UTF-8, which Python carries as a surrogate, is shown as that byte.
    """
    return _UNSAFE.sub(_spell_out, text)


def _spell_out(match: re.Match[str]) -> str:
    code = ord(match[0])
    if 0xDC80 <= code <= 0xDCFF:
        return f"\\x{code - 0xDC00:02x}"
    return match[0].encode("unicode_escape").decode()


def _visible(raw: bytes) -> str:
    for drawn in reversed(_ESCAPE.sub("", raw.decode(errors="replace")).split("\r")):
        if line := _CONTROL.sub("", _apply_backspaces(drawn)).rstrip():
            return line
    return ""


def _apply_backspaces(text: str) -> str:
    if "\b" not in text:
        return text
    cells: list[str] = []
    cursor = 0
    for character in text:
        if character == "\b":
            cursor = max(cursor - 1, 0)
        else:
            cells[cursor : cursor + 1] = character
            cursor += 1
    return "".join(cells)
