"""Make a Run's EnvironmentPlan."""

from collections.abc import Mapping
from pathlib import Path

from gridrun.client.environment.installed import read_installed, versions
from gridrun.client.environment.interpreter import find_python
from gridrun.spec.environment import EnvironmentPlan


def plan_environment(
    *,
    root: Path,
    start_folder: str,
    script: Path | None,
    dependency_file: str | None,
    framework: str | None,
    variables: Mapping[str, str],
    has_build_actions: bool,
) -> tuple[EnvironmentPlan, list[str]]:
    """Return the plan, and lines to show the user."""
    python = find_python(root / start_folder, variables)
    return EnvironmentPlan(
        python=python.executable if python else None,
        packages=versions(read_installed(python.path if python else ())),
        roots=(str(root.resolve()),),
    ), []
