"""Recognise a plain dependency file that is satisfied, without importing `packaging`.

That import takes twice as long as the rest of a plan. A False here decides nothing.
"""

import operator
import re
from collections.abc import Mapping
from pathlib import Path

from gridrun.client.environment.discovery import format_of, table
from gridrun.client.environment.installed import normalise
from gridrun.client.environment.text import read_text, read_toml

_MOST_LINES = 2_000
_RELEASE = r"[0-9]{1,9}(?:\.[0-9]{1,9})*"
_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}


def plainly_satisfied(path: Path, python_version: str, packages: Mapping[str, str]) -> bool:
    match format_of(path):
        case "requirements":
            text = read_text(path)
            if "\\" in text:
                return False
            lines = [re.split(r"(?:^|\s)#", line)[0].strip() for line in re.split("[\r\n]", text)]
        case "pyproject":
            project = table(read_toml(path)[0], "project")
            lines, pythons = project.get("dependencies", []), project.get("requires-python", ">=0")
            if not (lines and isinstance(lines, list) and _allows(str(pythons), python_version)):
                return False
        case _:
            return False
    return len(lines) <= _MOST_LINES and all(
        line == "" or (isinstance(line, str) and plainly_met(line, packages)) for line in lines
    )


def plainly_met(requirement: str, packages: Mapping[str, str]) -> bool:
    parts = re.fullmatch(r"([A-Za-z0-9][\w.-]*) *(.*)", requirement)
    version = packages.get(normalise(parts[1])) if parts else None
    return bool(parts and version and (not parts[2] or _allows(parts[2], version)))


def _allows(specifiers: str, version: str) -> bool:
    if specifiers == f"=={version}":
        return True
    installed = re.fullmatch(rf"({_RELEASE})(\+[a-z0-9]+)?", version)
    for clause in specifiers.split(","):
        wanted = re.fullmatch(rf" *([=!<>]=|[<>]) *({_RELEASE}) *", clause)
        if not (installed and wanted):
            return False
        if not _COMPARISONS[wanted[1]](_numbers(installed[1]), _numbers(wanted[2])):
            return False
    return True


def _numbers(release: str) -> list[int]:
    numbers = [int(part) for part in release.split(".")]
    while numbers and numbers[-1] == 0:
        numbers.pop()
    return numbers
