"""Fit a portable plan to this machine: find its Python, and see what that lacks."""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from gridrun.agent.environment.shell import BuildShell
from gridrun.client.environment.installed import Distribution, read_installed, versions
from gridrun.client.environment.interpreter import Interpreter, find_python
from gridrun.spec.environment import TREE, EnvironmentPlan
from gridrun.spec.errors import ConfigError

_MOST_NAMED = 5


def fit_to_machine(
    plan: EnvironmentPlan, variables: Mapping[str, str], shell: BuildShell
) -> tuple[EnvironmentPlan, dict[str, Distribution]]:
    """The plan that a caller on this machine would have made, and what its Python has."""
    python = find_python(Path("/"), variables)
    if python is None:
        return plan, {}
    installed = read_installed(python.path)
    plan = replace(
        plan,
        python=python.executable,
        python_version=python.version,
        packages=versions(installed),
        site_folders=tuple(python.site_folders),
        behind_shim=python.behind_shim,
    )
    if plan.installer not in ("pip", "conda"):
        return plan, installed

    from packaging.specifiers import SpecifierSet

    from gridrun.client.environment.satisfaction import allows

    name = plan.dependency_file
    described = f"{python.executable} ({python.version})"
    if not allows(SpecifierSet(plan.python_request or ""), python.version):
        shell.say(f"{name} needs Python {plan.python_request}, which {described} is not.")
        return plan, installed
    plan = replace(plan, python_request=None)
    lacking = _lacking(plan, python, installed, variables)
    if lacking == []:
        shell.say(f"{described} has all that {name} asks for.")
        nothing = replace(plan, installer=None, requirements=(), constraints=(), files={})
        return replace(nothing, stamps=()), installed
    if lacking:
        more = f" and {len(lacking) - _MOST_NAMED} more" if len(lacking) > _MOST_NAMED else ""
        shell.say(f"Beyond {described}, {name} needs {', '.join(lacking[:_MOST_NAMED])}{more}.")
    return plan, installed


def _lacking(
    plan: EnvironmentPlan,
    python: Interpreter,
    installed: dict[str, Distribution],
    variables: Mapping[str, str],
) -> list[str] | None:
    """None where only the installer can tell."""
    from gridrun.client.environment.dependencies import read_dependencies
    from gridrun.client.environment.needs import Dependencies
    from gridrun.client.environment.requirements_file import RequirementsReader
    from gridrun.client.environment.satisfaction import unmet

    lines = [line for line in plan.requirements if not line.startswith("--find-links")]
    if plan.uses_code or any(TREE in line for line in lines):
        return None
    wanted, place = Dependencies(), str(plan.dependency_file)
    try:
        for name, text in plan.files.items():  # environment.yml, or a pyproject with uv's settings
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, name).write_text(text, encoding="utf-8")
                wanted = read_dependencies(Path(folder, name), (), variables)
        reader = RequirementsReader(wanted, (), variables)
        for constrains, some in ((False, lines), (True, plan.constraints)):
            for line in some:
                reader.read_line(line, place, Path(os.sep), constrains)
    except (ConfigError, OSError):
        return None
    return unmet(wanted, python, installed)
