"""Runs of lines that mean something else than each would alone.

Each is sent the lines after its first, and yields for as long as they are its own.
"""

import re
from collections.abc import Callable, Generator

from gridrun.agent.metrics.output.bars import Add
from gridrun.agent.metrics.output.shapes import to_float
from gridrun.agent.metrics.output.words import is_no_metric

Passage = Generator[None, str, None]

_LONGEST_DUMP = 5000  # lines
_LONGEST_SUFFIX = 100
_WRAPPED = " " * 20


def dump() -> Passage:
    """A traceback, a model, an optimizer or a configuration."""
    for _ in range(_LONGEST_DUMP):
        line = yield
        if line and not line.startswith((" ", "\t", "Parameter Group")) and line[-1] != ",":
            return


def warning() -> Passage:
    """Python shows the line of source that warned."""
    if (yield).startswith("  "):
        yield


def table(heading: str, add: Add) -> Passage:
    """The results of Lightning's `test` and `validate`, with a column for each data loader."""
    loaders = heading.count("DataLoader")
    while True:
        line = (yield).strip()
        if line and not line.strip("┡━╇┩└─┴┘-+|"):
            continue
        is_ruled = line.startswith(("│", "|"))
        name, *cells = re.split(r"[│|]" if is_ruled else r"  +", line[1:-1] if is_ruled else line)
        values = [to_float(cell) for cell in cells]
        if not cells or not (is_ruled or None not in values):
            return
        name = "_".join(name.split())
        for loader, value in enumerate(values):
            if value is not None:
                has_suffix = loaders > 1 and "dataloader_idx" not in name
                add(f"{name}/dataloader_idx_{loader}" if has_suffix else name, value, None)


def summary(add: Add) -> Passage:
    """What `log_metrics` of Transformers prints, in the order of the alphabet."""
    epoch = None
    while row := re.fullmatch(r"  (\S++) ++= ++(\S++)", (yield)):
        if row[1] == "epoch":
            epoch = to_float(row[2])
        elif (value := to_float(row[2])) is not None and not is_no_metric(row[1]):
            add(row[1], value, epoch)


def wrapped_suffix(line: str, show: Callable[[dict[str, float]], None]) -> Passage:
    """Rich wraps the suffix of Lightning's bar in its column, even between a name and its value."""
    name = ""
    for _ in range(_LONGEST_SUFFIX):
        values = {}
        for word in line.split():
            if name not in ("", "v_num") and (value := to_float(word)) is not None:
                values[name] = value
            name = word[:-1] if word.endswith(":") else ""
        show(values)
        if not (line := (yield)).startswith(_WRAPPED):
            return
