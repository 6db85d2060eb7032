"""Read a Julia project: its Project.toml, and the files beside it that Pkg reads."""

from pathlib import Path

from gridrun.client.environment.discovery import table
from gridrun.client.environment.needs import Dependencies
from gridrun.client.environment.text import read_toml

_COMPANIONS = ("Manifest*.toml", "JuliaManifest*.toml", "LocalPreferences.toml")


def read_julia_project(path: Path, found: Dependencies) -> None:
    found.installer = "julia"
    project, found.files[path.name] = read_toml(path)
    # A package is precompiled from its source, and `Pkg.develop` records a path.
    found.uses_code = "uuid" in project or bool(table(project, "sources"))
    for pattern in _COMPANIONS:
        for companion in sorted(path.parent.glob(pattern)):
            found.files[companion.name] = text = read_toml(companion)[1]
            found.uses_code |= "\npath = " in text
