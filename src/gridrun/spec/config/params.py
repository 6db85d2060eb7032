"""Turn `hyper_params.params` into script arguments."""

import json
import re

from gridrun.spec.config.document import Fault, Mapping, Node, Scalar, Sequence
from gridrun.spec.config.readers import wrong
from gridrun.spec.sweeps.lists import quote
from gridrun.spec.sweeps.syntax import is_number
from gridrun.spec.sweeps.values import shown

# Line breaks, escapes, anchors, aliases and tags: what YAML reads and a sweep does not.
_YAML_ONLY = re.compile(r"[\n\\&*!]|''")


def read_params(node: Node, key: str) -> tuple[str, ...]:
    if isinstance(node, Sequence):
        return tuple(arg for item in node.items for arg in _listed(item))
    if not isinstance(node, Mapping):
        raise wrong(node, key, "one `--flag: value` on each line, or a list of arguments")
    return tuple(_pairs(node))


def _listed(item: Node) -> list[str]:
    if isinstance(item, Mapping) and item.typed is None:
        return _pairs(item)
    return [_value(item)]


def _pairs(mapping: Mapping) -> list[str]:
    args = []
    for key, node in mapping.entries:
        name = key.text
        if not name or len(name.split()) > 1:
            raise Fault(key.line, f"{shown(name)} is not one flag. Write it like `--lr: 0.1`.")
        if isinstance(node, Mapping) and node.typed is None:
            raise wrong(node, shown(name), "a value, a list of values, or a sweep")
        value = _value(node)
        plain = isinstance(node, Scalar) and node.plain
        if plain and mapping.typed is not None and value.count("(") > value.count(")"):
            raise Fault(
                node.line,
                f"inside braces, YAML cuts {shown(value)} at its comma. Put it in quotes.",
            )
        empty = plain and not value
        if name.endswith("="):
            args.append(name + value)
        elif name.startswith(("+", "~")):
            args.append(name if empty else f"{name}={value}")
        else:
            # Grid.ai's earlier configs name flags without their dashes.
            flag = name if name.startswith("-") else f"--{name}"
            args += [flag] if empty else [flag, value]
    return args


def _value(node: Node) -> str:
    """The node as it would be typed on a command line."""
    if isinstance(node, Scalar):
        if node.plain and node.text.startswith(("\u201c", "\u2018")):
            raise Fault(node.line, "this value is in curly quotes. Use straight ones.")
        return node.text
    if isinstance(node, Sequence) and _as_typed(node) is None:
        return f"[{', '.join(_item(item, node) for item in node.items)}]"
    return _literal(node)


def _item(node: Node, parent: Sequence) -> str:
    if not isinstance(node, Scalar):
        return _literal(node)
    # In `[(1, 2), (3, 4)]` YAML sees four plain items, which joining puts together again.
    bare = is_number(node.text) or (parent.typed is not None and "," not in node.text)
    if node.plain and bare:
        return node.text
    quoted = quote(node.text)
    if quoted is None:
        raise Fault(node.line, "a swept item cannot hold both kinds of quote. Use only one kind.")
    return quoted


def _literal(node: Node) -> str:
    if isinstance(node, Scalar):
        return node.text if node.plain else json.dumps(node.text, ensure_ascii=False)
    if typed := _as_typed(node):
        return typed
    if isinstance(node, Sequence):
        return f"[{', '.join(map(_literal, node.items))}]"
    pairs = (f"{_literal(key)}: {_literal(value)}" for key, value in node.entries)
    return f"{{{', '.join(pairs)}}}"


def _as_typed(node: Sequence | Mapping) -> str | None:
    return None if node.typed is None or _YAML_ONLY.search(node.typed) else node.typed
