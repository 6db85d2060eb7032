"""Instantiate a Julia project."""

import os
import shutil
import tomllib
from dataclasses import replace

from gridrun.agent.environment.shell import BuildFailed
from gridrun.agent.environment.workshop import Workshop


def use_project(shop: Workshop) -> None:
    """Activate the Run's own project, so that `Pkg.add` in an action leaves the caller's alone."""
    if shop.recipe.plan.installer != "julia":
        project = shop.folder / "project"
        project.mkdir(exist_ok=True)
        (project / "Project.toml").touch()
    else:
        shop.write_carried_files()
        project = shop.project
        if project.is_relative_to(shop.code):
            project = project.relative_to(shop.code)
    shop.prepared = replace(shop.prepared, julia_project=str(project))


def instantiate(shop: Workshop) -> None:
    name = shop.recipe.plan.dependency_file
    julia = shutil.which("julia", path=shop.variables().get("PATH", os.defpath))
    if julia is None:
        raise BuildFailed(
            f"{name} needs julia, which is not on PATH. Install it, or pass --dependency_file none."
        )
    command = "using Pkg; Pkg.instantiate()"
    shop.run(f"Installing {name}", [julia, "--startup-file=no", "--color=no", "-e", command])


def julia_packages(shop: Workshop) -> dict[str, str]:
    project = shop.code / (shop.prepared.julia_project or "")
    packages = {}
    for path in sorted(project.glob("*Manifest*.toml"), reverse=True):
        manifest = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        for name, records in manifest.get("deps", manifest).items():
            if isinstance(records, list) and "version" in records[0]:
                packages[name] = records[0]["version"]
    return packages
