"""The formats of text logs. Each splits lines into records, marks them, and finds their points."""

import csv
import itertools
import json
from collections.abc import Sequence
from typing import Any, Protocol

from gridrun.agent.metrics.files import keys
from gridrun.agent.metrics.files.paths import words
from gridrun.agent.metrics.files.points import Points, flattened, numbers_in_text, points_of
from gridrun.spec.metrics import Source

_SEPARATORS = ",\t;| "
_MISSING = frozenset(("", "NA", "N/A", "None", "null"))
LINES_TO_DECIDE = 50
_decoded = json.JSONDecoder(parse_int=float).decode


class Format(Protocol):
    source: Source

    def records(self, lines: list[str]) -> list[Any]: ...

    def marks(self, records: list[Any]) -> list[int]:
        """Hashes that stay the same when the file is written anew."""

    def points(self, records: list[Any]) -> list[Points]: ...


def format_of(path: str, lines: list[str]) -> Format | None:
    """By a file's first lines. None unless they show it to be a log."""
    lines = list(itertools.islice(filter(_says_something, lines), LINES_TO_DECIDE))
    if not lines:
        return None
    if not lines[0].lstrip().startswith("{"):
        for separator in sorted(_SEPARATORS, key=lambda one: (one == " ", -lines[0].count(one))):
            row = next(iter(_rows(lines[:1], separator)), [])
            header = [cell.strip() for cell in row]
            is_header = len(header) > 1 and not any(type(_cell(c)) is float for c in header)
            is_prose = separator == " " and not keys.step_keys(header[:1])
            if is_header and not is_prose and keys.is_log(path, header):
                return Table(separator, row)
    for record in map(flattened, _objects(lines)):
        pair = keys.name_and_value_keys(record)
        named = [*record, str(record[pair[0]])] if pair else list(record)
        has_number = float in map(type, record.values()) or numbers_in_text(record, record)
        if has_number and keys.is_log(path, named):
            is_named = "metrics" in words(path.rpartition("/")[2])
            return JsonLines(trusted=is_named and not _has_steps(lines))
    return None


class Table:
    source = Source.CSV

    def __init__(self, separator: str, header: list[str]) -> None:
        self._separator = separator
        self._first_row = header
        self._header = [cell.strip() for cell in header]

    def records(self, lines: list[str]) -> list[list[str]]:
        rows = _rows(lines, self._separator)
        return [row for row in rows if row != self._first_row and row[0][:1] != "#"]

    def marks(self, records: list[list[str]]) -> list[int]:
        # Lightning makes room for a new column by writing empty cells into the earlier rows.
        header, compress = self._header, itertools.compress
        return [hash((*compress(header, row), *filter(None, row))) for row in records]

    def points(self, records: list[list[str]]) -> list[Points]:
        width = len(self._header)
        rows = [row for row in records if len(row) == width]
        try:
            return self._by_column(rows)
        except ValueError:
            filled = (dict(zip(self._header, map(_cell, row), strict=True)) for row in rows)
            return points_of(filled, trusted=not keys.step_keys(self._header))

    def _by_column(self, rows: list[list[str]]) -> list[Points]:
        """The quick way. Raises ValueError unless each row has a step and each cell one meaning."""
        header = self._header
        if keys.split_key(header) or keys.name_and_value_keys(header):
            raise ValueError
        if not rows:
            return []
        columns = dict(zip(header, zip(*rows, strict=True), strict=True))
        step_keys = keys.step_keys(header)
        steps = list(map(float, columns[step_keys[0]])) if step_keys else None
        found = (_column(name, columns[name], steps) for name in columns if keys.is_metric(name))
        return [points for points in found if points.values]


class JsonLines:
    source = Source.JSON_LINES

    def __init__(self, *, trusted: bool) -> None:
        self._trusted = trusted

    def records(self, lines: list[str]) -> list[str]:
        return list(filter(None, map(str.strip, lines)))

    def marks(self, records: list[str]) -> list[int]:
        return list(map(hash, records))

    def points(self, records: list[str]) -> list[Points]:
        return points_of(_objects(records), trusted=self._trusted)


class TrainerState:
    """Hugging Face's Trainer writes its whole history into each checkpoint."""

    source = Source.TRAINER_STATE

    def records(self, lines: list[str]) -> list[dict[str, Any]]:
        """`lines` are the whole file. One that is half written has no records."""
        entries = next((state.get("log_history") for state in _objects(lines)), None)
        return [e for e in entries if type(e) is dict] if type(entries) is list else []

    def marks(self, records: list[dict[str, Any]]) -> list[int]:
        return [hash(repr(sorted(record.items()))) for record in records]

    def points(self, records: list[dict[str, Any]]) -> list[Points]:
        return points_of(records, trusted=False)


def _says_something(line: str) -> bool:
    return line.lstrip()[:1] not in ("", "#")


def _has_steps(lines: list[str]) -> bool:
    return any(map(keys.step_keys, _objects(lines)))


def _objects(lines: list[str]) -> list[dict[str, Any]]:
    lines = [line for line in lines if line.lstrip().startswith("{")]
    try:
        return [one for one in _decoded(f"[{','.join(lines)}]") if type(one) is dict]
    except (ValueError, RecursionError):
        return [one for line in lines for one in _objects([line])] if len(lines) > 1 else []


def _rows(lines: list[str], separator: str) -> list[list[str]]:
    try:
        trimmed = map(str.strip, lines) if separator == " " else lines
        rows = list(csv.reader(trimmed, delimiter=separator, skipinitialspace=True))
        if len(rows) == len(lines):
            return list(filter(None, rows))
    except csv.Error:
        pass
    # A stray quote must not swallow the lines after it.
    return [row for line in lines for row in _rows([line], separator)] if len(lines) > 1 else []


def _column(name: str, cells: Sequence[str], steps: list[float] | None) -> Points:
    if not _MISSING.isdisjoint(cells):
        is_there = [cell not in _MISSING for cell in cells]
        cells = list(itertools.compress(cells, is_there))
        steps = steps and list(itertools.compress(steps, is_there))
    try:
        return Points(name, list(map(float, cells)), steps)
    except ValueError:
        values = [numbers_in_text({name: cell}, [name]).get(name, _cell(cell)) for cell in cells]
        steps = steps and [s for s, v in zip(steps, values, strict=True) if type(v) is float]
        return Points(name, [value for value in values if isinstance(value, float)], steps)


def _cell(text: str) -> float | str:
    try:
        return float(text) if text else text
    except ValueError:
        return text.strip()
