"""Turns records, which map keys to values, into each name's points."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from gridrun.agent.metrics.files import keys

_NOT_FINITE = {"nan", "inf", "-inf", "infinity", "-infinity"}
_DEEPEST = 8
_AS_TEXT = re.compile(r"(tensor\(\[?|np\.float\d\d\()?(-?\d+\.?\d*(?:e[-+]?\d+)?)(?(1)\]?[,)].*)")


class Points(NamedTuple):
    name: str
    values: list[float]
    steps: list[float] | None


class _Shape(NamedTuple):
    steps: list[str]
    split: str | None
    pair: tuple[str, str] | None
    metrics: list[str]
    scores: list[str]


def points_of(records: Iterable[dict[str, Any]], *, trusted: bool) -> list[Points]:
    """Numbers must be floats. A record without a step or a score is settings, unless `trusted`."""
    shapes: dict[tuple[str, ...], _Shape] = {}
    stepped: dict[str, tuple[list[float], list[float]]] = {}
    counted: dict[str, list[float]] = {}
    for record in records:
        if dict in map(type, record.values()):
            record = flattened(record)
        if (shape := shapes.get(known := tuple(record))) is None:
            shape = shapes[known] = _shape(known)
        step_keys, split, pair, names, scores = shape
        if str in map(type, record.values()):
            record |= numbers_in_text(record, [*step_keys, *scores])
        if pair and type(name := record[pair[0]]) is str:
            record[name], names = record[pair[1]], [name] if keys.is_metric(name) else []
        for key in step_keys:
            if type(step := record[key]) is float:
                break
        else:
            step = None
            if not (trusted or any(type(record[key]) is float for key in scores)):
                continue
        prefix = f"{part}/" if split and type(part := record[split]) is str and part else ""
        for name in names:
            if type(value := record[name]) is not float:
                if type(value) is not str or value.lower() not in _NOT_FINITE:
                    continue
                value = float(value)
            if step is None:
                counted.setdefault(prefix + name, []).append(value)
                continue
            if (curve := stepped.get(name := prefix + name)) is None:
                curve = stepped[name] = ([], [])
            curve[0].append(value)
            curve[1].append(step)
    return [
        *(Points(name, values, steps) for name, (values, steps) in stepped.items()),
        *(Points(name, values, None) for name, values in counted.items()),
    ]


def numbers_in_text(record: dict[str, Any], names: Iterable[str]) -> dict[str, float]:
    """As from `f"{loss:.4f}"`, or from a tensor that was written without `.item()`."""
    texts = ((name, text) for name in names if type(text := record[name]) is str and text)
    return {name: float(match[2]) for name, text in texts if (match := _AS_TEXT.fullmatch(text))}


def flattened(record: dict[str, Any], depth: int = 0) -> dict[str, Any]:
    flat = {}
    for key, value in record.items():
        if type(value) is not dict:
            flat[key] = value
        elif depth < _DEEPEST:
            for below, inner in flattened(value, depth + 1).items():
                flat[f"{key}/{below}"] = inner
    return flat


def _shape(known: tuple[str, ...]) -> _Shape:
    metrics = list(filter(keys.is_metric, known))
    return _Shape(
        steps=keys.step_keys(known),
        split=keys.split_key(known),
        pair=keys.name_and_value_keys(known),
        metrics=metrics,
        scores=list(filter(keys.is_score, metrics)),
    )
