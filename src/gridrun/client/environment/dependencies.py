"""Read a dependency file of any format, and write what it asks for into a plan."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from gridrun.client.environment.discovery import format_of
from gridrun.client.environment.julia_project import read_julia_project
from gridrun.client.environment.needs import Dependencies, Need
from gridrun.client.environment.pyproject import read_pyproject
from gridrun.client.environment.requirements_file import RequirementsReader
from gridrun.spec.environment import TREE, EnvironmentPlan

_NOT_SOURCE = {"build", "dist", "__pycache__", "node_modules", "venv", "grid_artifacts"}


def read_dependencies(
    path: Path, bases: Sequence[Path], variables: Mapping[str, str], *, portable: bool = False
) -> Dependencies:
    """Raises ConfigError, with the line, for a malformed file."""
    found = Dependencies()
    reader = RequirementsReader(found, (path.parent, *bases), variables, portable=portable)
    match format_of(path):
        case "pyproject":
            read_pyproject(path, reader)
        case "julia":
            read_julia_project(path, found)
        case "conda":
            from gridrun.client.environment.conda_file import read_conda_file

            read_conda_file(path, reader)
        case _:
            reader.read_file(path)
    return found


def with_install(plan: EnvironmentPlan, wanted: Dependencies, root: Path) -> EnvironmentPlan:
    listed = [] if "pyproject.toml" in wanted.files else wanted.needs
    needs = listed + wanted.also_install
    options = [
        f"{name} {_address(value, root) if isinstance(value, Path) else value}".rstrip()
        for name, value in wanted.options
    ]
    folders = [value for _, value in wanted.options if isinstance(value, Path)]
    own_projects = [
        need.path
        for need in needs
        if need.path and need.path.is_relative_to(root) and not os.path.isfile(need.path)
    ]
    stamps = [stamp for folder in folders for stamp in _stamps(folder, deep=False)]
    for need in needs:
        if need.path and need.path not in own_projects:
            stamps += _stamps(need.path, deep=not need.editable)
    return replace(
        plan,
        needs_build=True,
        installer=wanted.installer,
        requirements=(*options, *(_line(need, root) for need in needs)),
        constraints=tuple(_line(need, root) for need in wanted.constraints),
        files=wanted.files,
        variables=wanted.variables,
        uses_code=wanted.uses_code or bool(own_projects),
        stamps=tuple(stamps),
    )


def _line(need: Need, root: Path) -> str:
    line = need.text
    if need.path:
        extras = f"[{','.join(sorted(need.extras))}]" if need.extras else ""
        line = ("-e " if need.editable else "") + _address(need.path, root) + extras
        line += f" ; {need.marker}" if need.marker else ""
    return line + "".join(f" --hash={digest}" for digest in need.hashes)


def _address(path: Path, root: Path) -> str:
    if path.is_relative_to(root):
        return TREE + quote(os.fsencode(path.relative_to(root)))
    return path.as_uri()


def _stamps(path: Path, *, deep: bool) -> Iterator[str]:
    """Text that changes when an archive does, or a file in a folder."""
    files = [] if os.path.isdir(path) else [str(path)]
    for folder, inner, names in os.walk(path):
        inner[:] = [
            name
            for name in inner
            if deep and name[0] != "." and name not in _NOT_SOURCE and ".egg-info" not in name
        ]
        files += (os.path.join(folder, name) for name in names)
    statuses = [os.stat(file) for file in files if os.path.exists(file)]
    size = sum(status.st_size for status in statuses)
    yield f"{len(statuses)} {size} {sum(status.st_mtime_ns for status in statuses)}"
