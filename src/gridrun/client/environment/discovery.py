"""Find the dependency file that governs a script."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gridrun.client.environment.text import read_toml

_CONDA = ("environment.yml", "environment.yaml")
_JULIA = ("JuliaProject.toml", "Project.toml")
_PYTHON = ("requirements.txt", "pyproject.toml", *_CONDA)

# In order of preference within one folder. A shell script or a program could need any of them.
_CANDIDATES = {
    "python": _PYTHON,
    "julia": _JULIA + _CONDA,
    "r": _CONDA,
    None: _PYTHON + _JULIA,
}


def nearest_file(folder: Path, root: Path, language: str | None) -> Path | None:
    for parent in folders_up_to(folder, root):
        for name in _CANDIDATES[language]:
            path = parent / name
            if os.path.isfile(path) and (
                name != "pyproject.toml" or _declares_dependencies(read_toml(path)[0])
            ):
                return path
    return None


def folders_up_to(folder: Path, root: Path) -> Iterator[Path]:
    yield folder
    yield from (parent for parent in folder.parents if parent.is_relative_to(root))


def format_of(path: Path) -> str:
    """One of requirements, pyproject, conda and julia."""
    if path.name in _JULIA:
        return "julia"
    formats = {".toml": "pyproject", ".yml": "conda", ".yaml": "conda"}
    return formats.get(path.suffix.lower(), "requirements")


def table(document: dict[str, Any], *keys: str) -> dict[str, Any]:
    """The table at a dotted key, or an empty one."""
    for key in keys:
        value = document.get(key)
        document = value if isinstance(value, dict) else {}
    return document


def is_dynamic(pyproject: dict[str, Any]) -> bool:
    dynamic = table(pyproject, "project").get("dynamic")
    return isinstance(dynamic, list) and "dependencies" in dynamic


def _declares_dependencies(pyproject: dict[str, Any]) -> bool:
    return bool(
        table(pyproject, "project").get("dependencies")
        or is_dynamic(pyproject)
        or table(pyproject, "tool", "poetry", "dependencies").keys() - {"python"}
    )
