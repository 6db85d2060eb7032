"""The pattern language of gitignore(5), matched on bytes as git does.

pathspec differs from git on classes, escapes and non-ASCII names, and takes longer to import than
a small project takes to scan. ignore-python does not say which rule matched.
"""

import re
from functools import cached_property

_DASH, _BACKSLASH, _CLOSE = b"-\\]"
_WILD_TO_STAR = bytes.maketrans(b"?[]\\", b"****")
_NAMED_CLASSES = {
    b"alnum": b"09AZaz", b"alpha": b"AZaz", b"blank": b"\t\t  ", b"cntrl": b"\x00\x1f\x7f\x7f",
    b"digit": b"09", b"graph": b"!~", b"lower": b"az", b"print": b" ~", b"punct": b"!/:@[`{~",
    b"space": b"\t\n\r\r  ", b"upper": b"AZ", b"xdigit": b"09AFaf",
}  # fmt: skip


class Rule:
    """One line of an ignore file."""

    def __init__(self, file: "IgnoreFile", line: int, text: bytes) -> None:
        self.file = file
        self.line = line
        self.text = text
        self.negated = text.startswith(b"!")
        self.folders_only = text.endswith(b"/")
        glob = text.removeprefix(b"!").removesuffix(b"/")
        self.anchored = b"/" in glob
        self.glob = glob.removeprefix(b"/")

    @cached_property
    def description(self) -> str:
        return f"{self.file.name}:{self.line}: {self.text.decode(errors='backslashreplace')}"

    @cached_property
    def regex(self) -> re.Pattern[bytes]:
        source = _translate(self.glob)
        flags = re.DOTALL | (re.IGNORECASE if self.file.ignore_case else 0)
        return re.compile(b"(?!)" if source is None else source, flags)


class IgnoreFile:
    """The rules of one file, which apply to the paths under `base` (empty, or ending in `/`)."""

    def __init__(
        self, content: bytes, *, name: str, base: bytes, is_gits: bool, ignore_case: bool = False
    ) -> None:
        self.name = name
        self.is_gits = is_gits
        self.ignore_case = ignore_case
        self._base_length = len(base)
        # Most rules fix a name or one of its ends. Filing them by that leaves a handful to try for
        # each path, and spares compiling the others, which would cost more than the whole scan.
        self._by_name: dict[bytes, list[Rule]] = {}
        self._by_first: dict[int, list[tuple[bytes, bytes, Rule]]] = {}
        self._by_last: dict[int, list[tuple[bytes, bytes, Rule]]] = {}
        self._others: list[Rule] = []
        for number, line in enumerate(content.removeprefix(b"\xef\xbb\xbf").split(b"\n"), 1):
            text = _without_trailing_spaces(line.removesuffix(b"\r"))
            if text and not text.startswith(b"#"):
                self._file(Rule(self, number, text))

    def last_match(self, path: bytes, name: bytes, is_folder: bool) -> Rule | None:
        """The rule that decides about `path`, whose last part is `name`. It may be a negation."""
        if self.ignore_case:
            name = name.lower()
        candidates = [*self._others, *self._by_name.get(name, ())]
        for filed in self._by_first.get(name[0]), self._by_last.get(name[-1]):
            for start, end, rule in filed or ():
                if name.startswith(start) and name.endswith(end):
                    candidates.append(rule)
        found = None
        for rule in candidates:
            if (rule.folders_only and not is_folder) or (found and found.line > rule.line):
                continue
            if rule.regex.fullmatch(path[self._base_length :] if rule.anchored else name):
                found = rule
        return found

    def _file(self, rule: Rule) -> None:
        glob = rule.glob.lower() if self.ignore_case else rule.glob
        folder, _, last = glob.rpartition(b"/")
        pieces = last.translate(_WILD_TO_STAR).split(b"*")
        start, end = pieces[0], pieces[-1]
        if b"[" in folder and b"]" in last:  # the slash may be a member of a class
            self._others.append(rule)
        elif len(pieces) == 1:
            self._by_name.setdefault(last, []).append(rule)
        elif start:
            self._by_first.setdefault(start[0], []).append((start, end, rule))
        elif end:
            self._by_last.setdefault(end[-1], []).append((start, end, rule))
        else:
            self._others.append(rule)


def _without_trailing_spaces(line: bytes) -> bytes:
    text = line.rstrip(b" ")
    escapes_a_space = (len(text) - len(text.rstrip(b"\\"))) % 2
    return line[: len(text) + escapes_a_space]


def _translate(glob: bytes) -> bytes | None:
    """A regular expression for the glob, or None for a malformed one, which matches nothing."""
    segments = _segments(glob)
    if segments is None:
        return None
    # Runs of whole names, with any number of folders between one run and the next.
    runs = [b""]
    for number, pieces in enumerate(segments, 1):
        is_last = number == len(segments)
        if len(pieces) > 2 and not any(pieces):
            runs.append(b".+" if is_last else b"")
        else:
            runs[-1] += _joined(pieces, b"[^/]*") + (b"" if is_last else b"/")
    return _joined(runs, b"(?:[^/]+/)*")


def _joined(pieces: list[bytes], wildcard: bytes) -> bytes:
    """The earliest place for an inner piece is the best. Not retrying it keeps matching fast."""
    if len(pieces) == 1:
        return pieces[0]
    inner = b"".join(b"(?>%b?%b)" % (wildcard, piece) for piece in pieces[1:-1] if piece)
    return pieces[0] + inner + wildcard + pieces[-1]


def _segments(glob: bytes) -> list[list[bytes]] | None:
    """For each part between slashes, the expressions for the pieces between its stars."""
    segments = [[b""]]
    at = 0
    while at < len(glob):
        char = glob[at : at + 1]
        at += 1
        if char == b"*":
            segments[-1].append(b"")
        elif char == b"?":
            segments[-1][-1] += b"[^/]"
        elif char == b"[":
            if (parsed := _character_class(glob, at)) is None:
                return None
            segments[-1][-1] += parsed[0]
            at = parsed[1]
        else:
            if char == b"\\":
                char = glob[at : at + 1]
                at += 1
            if not char:
                return None
            if char == b"/":
                segments.append([b""])
            else:
                segments[-1][-1] += re.escape(char)
    return segments


def _character_class(glob: bytes, at: int) -> tuple[bytes, int] | None:
    """The expression for the class whose members begin at `at`, and the place after it."""
    negated = glob[at : at + 1] in (b"!", b"^")
    at = first = at + negated
    ranges: list[tuple[int, int]] = []
    previous = None
    try:
        while glob[at] != _CLOSE or at == first:
            close = glob.index(b"]", at) if glob.startswith(b"[:", at) else 0
            if close > at + 2 and glob[close - 1 : close] == b":":
                bounds = _NAMED_CLASSES[glob[at + 2 : close - 1]]
                ranges += zip(bounds[::2], bounds[1::2], strict=True)
                previous, at = None, close
            elif glob[at] == _DASH and previous is not None and glob[at + 1] != _CLOSE:
                at += 2 if glob[at + 1] == _BACKSLASH else 1
                ranges.append((previous, glob[at]))
                previous = None
            else:
                at += glob[at] == _BACKSLASH
                previous = glob[at]
                ranges.append((previous, previous))
            at += 1
    except (IndexError, KeyError, ValueError):
        return None
    members = b"".join(b"\\x%02x-\\x%02x" % pair for pair in ranges if pair[0] <= pair[1])
    return b"(?!/)[%b%b]" % (b"^" if negated else b"", members), at + 1
