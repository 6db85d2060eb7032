"""The steps of a build, in order."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gridrun.agent.environment import conda, julia, venv
from gridrun.agent.environment.log import Steps, bash
from gridrun.agent.environment.prepared import Prepared
from gridrun.agent.environment.recipe import Recipe
from gridrun.agent.environment.workshop import Workshop
from gridrun.client.environment.installed import read_installed, versions

_Scan = dict[str, tuple[int, ...]]


def build(recipe: Recipe, folder: Path, steps: Steps) -> Prepared:
    """Build in an empty `folder`, which cannot be moved afterwards."""
    plan = recipe.plan
    shop = Workshop(recipe, folder, steps, Prepared(plan=plan, python=None))
    shop.code.mkdir()
    if recipe.needs_copy_of_code:
        recipe.restore_code(shop.code)
    before = _scan(shop.code)

    _isolate(shop)
    _run_actions(shop, "on_build_start", recipe.build_start)
    if plan.installer == "conda":
        program = conda.find_conda(shop.variables(), plan.dependency_file)
        conda.create_conda_environment(shop, program)
    if plan.installer == "julia":
        julia.instantiate(shop)
    elif plan.installer:
        venv.install_requirements(shop)
    _run_actions(shop, "on_build_end", recipe.build_end)

    keeps_files = recipe.uses_code or plan.installer == "julia"
    return replace(
        shop.prepared,
        packages=_packages(shop),
        built_files=_copy_changes(shop, before) if keeps_files else None,
        editable_roots=(str(shop.code),) if _imports_from_code(shop) else (),
    )


def _isolate(shop: Workshop) -> None:
    """Give each package manager somewhere of the build's own to install into."""
    recipe, plan = shop.recipe, shop.recipe.plan
    if recipe.has_actions and "CONDA_PREFIX" in recipe.variables:
        _divert_conda(shop)
    if _is_overlay(recipe):
        venv.create_venv(shop)
        venv.show_base_packages(shop)
        if recipe.has_actions or "pip" in plan.packages:
            venv.provide_pip(shop, visible="pip" in plan.packages)
    elif plan.installer == "pip":
        venv.create_venv(shop)
        if recipe.has_actions:
            venv.provide_pip(shop, visible=False)

    if plan.installer == "julia" or (plan.language == "julia" and recipe.has_actions):
        julia.use_project(shop)
    if plan.language == "r" and recipe.has_actions:
        (shop.folder / "r").mkdir()
        shop.put_first("R_LIBS", shop.folder / "r")


def _is_overlay(recipe: Recipe) -> bool:
    if recipe.plan.installer == "pip":
        return recipe.installs_over_base
    return recipe.has_actions and recipe.plan.python is not None


def _divert_conda(shop: Workshop) -> None:
    (shop.conda_for_actions / "conda-meta").mkdir(parents=True)
    (shop.conda_for_actions / "conda-meta" / "history").touch()
    shop.put_first("PATH", shop.conda_for_actions / "bin")


def _run_actions(shop: Workshop, stage: str, commands: Sequence[str]) -> None:
    start = shop.code / shop.recipe.start_folder
    for command in commands:
        start.mkdir(parents=True, exist_ok=True)
        variables = shop.variables() | {"PWD": str(start)}
        if shop.conda_for_actions.exists() and "CONDA_PREFIX" not in shop.prepared.settings:
            variables["CONDA_PREFIX"] = variables["CONDA_DEFAULT_ENV"] = str(shop.conda_for_actions)
        what = f"The {stage} action `{command.strip()}`"
        shop.steps.run(what, [bash(), "-e", "-c", command], cwd=start, env=variables)


def _site_folders(shop: Workshop) -> list[Path]:
    python = shop.prepared.python
    return sorted(Path(python).parent.parent.glob("lib/*/site-packages")) if python else []


def _packages(shop: Workshop) -> dict[str, str]:
    plan = shop.recipe.plan
    if plan.installer == "julia":
        return julia.julia_packages(shop)
    is_overlay = _is_overlay(shop.recipe) and shop.prepared.settings.get("VIRTUAL_ENV")
    packages = dict(plan.packages) if is_overlay else {}
    for record in shop.folder.glob("conda*/conda-meta/*-*-*.json"):
        name, version, _ = record.stem.rsplit("-", 2)
        packages[name] = version
    packages |= versions(read_installed(map(str, _site_folders(shop))))
    return dict(sorted(packages.items()))


def _imports_from_code(shop: Workshop) -> bool:
    """Whether anything was installed as editable from the build's copy of the code."""
    code = shop.code.resolve()
    folders = _site_folders(shop)
    projects = [each.editable_folder() for each in read_installed(map(str, folders)).values()]
    return any(project and project.is_relative_to(code) for project in projects) or any(
        os.fsencode(code) in pth.read_bytes() for folder in folders for pth in folder.glob("*.pth")
    )


def _scan(root: Path) -> _Scan:
    found: _Scan = {}
    for folder, inner, names in os.walk(root):
        inner[:] = [name for name in inner if name != "__pycache__"]
        for name in inner + names:
            path = os.path.join(folder, name)
            status = os.lstat(path)
            # The change time is the one that `cp -p` and `tar` cannot set back.
            found[os.path.relpath(path, root)] = (
                ()
                if name in inner and not os.path.islink(path)
                else (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            )
    return found


def _copy_changes(shop: Workshop, before: _Scan) -> Path | None:
    built = shop.folder / "built"
    for name, state in _scan(shop.code).items():
        if state == before.get(name):
            continue
        source, target = shop.code / name, built / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink():
            target.symlink_to(source.readlink())
        elif source.is_dir():
            target.mkdir(exist_ok=True)
        elif source.is_file():
            try:
                target.hardlink_to(source)  # Scripts get copies, so nothing writes to either.
            except OSError:
                shutil.copy2(source, target)
    return built if built.exists() else None
