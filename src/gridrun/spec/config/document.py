"""Read a YAML file into nodes that keep their lines, and their scalars as typed."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from gridrun.spec.sweeps.values import shown
from gridrun.spec.units import KIB, format_size

MAX_FILE_BYTES = 128 * KIB
MAX_DEPTH = 20
MAX_NODES = 20_000  # this and MAX_TEXT count an alias as all that it stands for
MAX_TEXT = 1024 * KIB

_NO_BREAK_SPACE = re.compile(r"^ *(?:[\w-]+:|-)?\xa0", re.MULTILINE)
_CORE_TAGS = {
    f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "bool", "null", "seq", "map")
}


class Fault(Exception):
    def __init__(self, line: int | None, message: str) -> None:
        super().__init__(message)
        self.line = line
        self.message = message


@dataclass(frozen=True)
class Scalar:
    line: int
    text: str
    plain: bool  # written without quotes


@dataclass(frozen=True)
class Sequence:
    line: int
    items: list["Node"]
    typed: str | None  # the source of `[...]`; None for block style


@dataclass(frozen=True)
class Mapping:
    line: int
    entries: list[tuple[Scalar, "Node"]]
    typed: str | None


Node = Scalar | Sequence | Mapping


def is_null(node: Node) -> bool:
    return isinstance(node, Scalar) and node.plain and node.text.lower() in ("", "~", "null")


def read_document(path: Path) -> Node:
    text = _read_text(path)
    try:
        return _Builder(text).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_fault(error, text) from None
    except yaml.reader.ReaderError as error:
        raise Fault(
            text.count("\n", 0, error.position) + 1,
            f"YAML does not allow the character {text[error.position]!r}. Remove it.",
        ) from None


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise Fault(None, f"{error.strerror}. Give the path of a readable YAML file.") from None
    if len(data) > MAX_FILE_BYTES:
        raise Fault(
            None,
            f"the file is larger than {format_size(MAX_FILE_BYTES)}, the limit for a config. "
            "Check the path, and move long commands into scripts.",
        )
    try:
        # JSON and YAML tell UTF-8, UTF-16 and UTF-32 apart by the same rule.
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Fault(line, "the text is not valid UTF-8. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _syntax_fault(error: yaml.MarkedYAMLError, text: str) -> Fault:
    mark = error.problem_mark
    if mark is not None and text.startswith("\t", mark.index):
        return Fault(mark.line + 1, "YAML does not allow a tab here. Replace it with spaces.")
    # Text copied from a web page. After a colon, it makes YAML stumble a line later.
    if mark is not None and (space := _NO_BREAK_SPACE.search(text, 0, mark.index + 1)):
        return Fault(
            text.count("\n", 0, space.end()) + 1,
            "YAML takes the no-break space here for text. Replace it with a plain space.",
        )
    line = None if mark is None else mark.line + 1
    start = error.context_mark
    context = ""
    if start is not None and error.context and start.line + 1 != line:
        context = f", {error.context} from line {start.line + 1}"
    return Fault(
        line,
        f"this is not valid YAML ({error.problem}{context}). "
        "Check the indentation, and quote a value that holds a colon or starts with a symbol.",
    )


def _parse(text: str) -> Iterator[yaml.Event]:
    parser = yaml.SafeLoader(text)
    try:
        while parser.check_event():
            yield parser.get_event()  # type: ignore[no-untyped-call]
    except (ValueError, OverflowError):  # PyYAML lets these out for an escape like "\U99999999"
        raise Fault(
            parser.line + 1, "this is not valid YAML (a number is out of range). Correct it."
        ) from None


class _Builder:
    """Builds from parser events: PyYAML's composer has no bound on depth or on aliases."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._events = _parse(text)
        self._anchors: dict[str | None, tuple[Node, int, int, int]] = {}
        self._nodes = 0
        self._characters = 0
        self._deepest = 0

    def document(self) -> Node:
        root: Node = Scalar(1, "", plain=True)
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and not is_null(node := self._node(event, 1)):
                if not is_null(root):
                    raise Fault(node.line, "a second YAML document starts here. Keep only one.")
                root = node
        return root

    def _node(self, event: yaml.NodeEvent, depth: int) -> Node:
        line = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise Fault(
                    line,
                    f"*{shown(event.anchor or '')} names no anchor that ends above it. "
                    "Define the anchor first, or quote the value.",
                )
            node, nodes, characters, height = self._anchors[event.anchor]
            self._spend(line, nodes, characters, depth + height)
            return node

        nodes, characters, deepest = self._nodes, self._characters, self._deepest
        self._deepest = depth
        node = self._written_node(event, line, depth)
        if event.anchor is not None:
            cost = self._nodes - nodes, self._characters - characters, self._deepest - depth
            self._anchors[event.anchor] = (node, *cost)
        self._deepest = max(deepest, self._deepest)
        return node

    def _written_node(self, event: yaml.NodeEvent, line: int, depth: int) -> Node:
        tag = getattr(event, "tag", None)
        if tag is not None and tag not in _CORE_TAGS:
            raise Fault(line, f"the tag {shown(tag)} is not read. Remove it, or quote the value.")
        if isinstance(event, yaml.ScalarEvent):
            self._spend(line, 1, len(event.value), depth)
            plain = event.style is None and tag != "tag:yaml.org,2002:str"
            return Scalar(line, _passable(event.value, line), plain)

        self._spend(line, 1, 0, depth)
        children = []
        while isinstance(child := next(self._events), yaml.NodeEvent):
            children.append(self._node(child, depth + 1))
        typed = None
        if getattr(event, "flow_style", False) and event.start_mark and child.end_mark:
            typed = self._text[event.start_mark.index : child.end_mark.index]
            self._spend(line, 0, len(typed), depth)
        if isinstance(event, yaml.SequenceStartEvent):
            return Sequence(line, children, typed)
        return Mapping(line, _entries(children), typed)

    def _spend(self, line: int, nodes: int, characters: int, depth: int) -> None:
        self._nodes += nodes
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise Fault(line, f"values nest more than {MAX_DEPTH} deep. Flatten them.")
        if self._nodes > MAX_NODES or self._characters > MAX_TEXT:
            raise Fault(
                line,
                f"with its aliases expanded, the file holds more than {MAX_NODES:,} values or "
                f"{format_size(MAX_TEXT)} of text. Use fewer values and aliases.",
            )


def _passable(value: str, line: int) -> str:
    """Join the surrogate pairs that JSON writers escape, and refuse what is left over."""
    value = value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    if re.search("[\0\ud800-\udfff]", value):
        raise Fault(line, "this value escapes a character that no program can receive. Remove it.")
    return value


def _entries(children: list[Node]) -> list[tuple[Scalar, Node]]:
    """Pair keys with values. A mapping's own keys win over those merged in by `<<`."""
    own: dict[str, tuple[Scalar, Node]] = {}
    merged: dict[str, tuple[Scalar, Node]] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key, Scalar):
            raise Fault(key.line, "a key here is a list or a mapping. Put it in quotes.")
        if key.text == "<<" and key.plain:
            for source in value.items if isinstance(value, Sequence) else [value]:
                if not isinstance(source, Mapping):
                    raise Fault(key.line, "<< merges only mappings. Give it an alias of one.")
                for entry in source.entries:
                    merged.setdefault(entry[0].text, entry)
        elif key.text in own:
            raise Fault(
                key.line,
                f"the key {shown(key.text)} is already set on line {own[key.text][0].line}. "
                "Keep one of the two.",
            )
        else:
            own[key.text] = (key, value)
    return list((merged | own).values())
