"""Make virtual environments and install into them, with uv."""

import os
import re
import shlex
from pathlib import Path
from urllib.parse import unquote_to_bytes

from gridrun.agent.environment.pip_settings import index_settings
from gridrun.agent.environment.shell import BuildFailed
from gridrun.agent.environment.workshop import Workshop
from gridrun.spec.environment import TREE

# Lines of a requirements file that uv takes only as arguments, or has no use for.
_AS_ARGUMENTS = {
    "--pre": "--prerelease=allow",
    "--require-hashes": "--require-hashes",
    "--trusted-host": "--allow-insecure-host=",
    "--prefer-binary": "",
    "--use-feature": "",
}


def create_venv(shop: Workshop) -> None:
    """An empty one, from the caller's Python unless the project needs another version."""
    plan, venv = shop.recipe.plan, shop.folder / "venv"
    python = plan.python_request or plan.python
    shop.run(
        "Creating a virtual environment" + (f" with Python {python}" if python else ""),
        [_uv(), "venv", "--quiet", "--no-project", *(["--python", python] if python else []), venv],
    )
    shop.use_python(venv)
    shop.set(VIRTUAL_ENV=str(venv))
    shop.put_first("PATH", venv / "bin")


def show_callers_packages(shop: Workshop) -> None:
    """Make the environment an overlay: it sees the caller's packages, and installs hide them."""
    plan, venv = shop.recipe.plan, shop.folder / "venv"
    # --system-site-packages would see the base Python's packages, not a virtual environment's.
    lines = [f"import site; site.addsitedir({folder!a})\n" for folder in plan.site_folders]
    (_site_folder(venv) / "zz_callers_packages.pth").write_text("".join(lines))

    # A script such as torchrun or pip names the caller's Python in its first line.
    for script in Path(plan.python or "").parent.iterdir():
        if not os.path.lexists(venv / "bin" / script.name) and _runs_python(script, script.parent):
            _write_launcher(venv, script.name, str(script))


def provide_pip(shop: Workshop, *, visible: bool) -> None:
    """Make `pip` mean this environment's. Otherwise an action would find the caller's on PATH."""
    venv = shop.folder / "venv"
    if not visible:
        site = _site_folder(venv)
        base = (venv / "bin" / "python").resolve().parent.parent
        bundled = [
            *base.glob(f"lib/{site.parent.name}/ensurepip/_bundled/pip-*.whl"),
            *base.glob("share/python-wheels/pip-*.whl"),  # Debian
        ]
        source = ["--no-index", str(bundled[0])] if bundled else ["pip"]
        try:
            _uv_install(shop, "Installing pip", ["--quiet", *source], offline=bool(bundled))
        except BuildFailed:
            shop.steps.say("Going on without pip, which the actions may not need.")
    for name in ("pip", "pip3", _site_folder(venv).parent.name.replace("python", "pip")):
        _write_launcher(venv, name, "-m", "pip")


def install_requirements(shop: Workshop) -> None:
    plan = shop.recipe.plan
    arguments: list[str] = []
    lines = []
    for line in plan.requirements:
        option, _, value = line.partition(" ")
        if option not in _AS_ARGUMENTS:
            lines.append(line)
        elif argument := _AS_ARGUMENTS[option]:
            arguments.append(argument + value)
    for option, content in (("--requirement", lines), ("--constraint", plan.constraints)):
        if content:
            path = shop.folder / f"{option[2:]}s.txt"
            path.write_text("".join(f"{_located(line, shop)}\n" for line in content), "utf-8")
            arguments += [option, _relative(path, shop)]
    if "pyproject.toml" in plan.files:
        shop.write_carried_files()
        arguments += ["--requirement", "pyproject.toml"]
    if "--requirement" in arguments:
        _uv_install(shop, f"Installing {plan.dependency_file}", arguments)


def _uv_install(shop: Workshop, what: str, arguments: list[str], *, offline: bool = False) -> None:
    plan, variables = shop.recipe.plan, shop.variables()
    if not offline:
        settings = index_settings(shop.recipe.variables, plan.python)
        variables |= settings.variables
        if any(line.startswith("--index-url") for line in plan.requirements):
            # The file wins in pip, and the variable in uv.
            variables.pop("UV_INDEX_URL", None)
            variables.pop("UV_DEFAULT_INDEX", None)
        if "pyproject.toml" not in plan.files:
            # Look in every index, as pip does: files that add PyTorch's index count on it.
            variables.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")
        arguments = [*arguments, *(["--no-index"] if settings.no_index else [])]
    argv = [_uv(), "pip", "install", "--python", str(shop.prepared.python), *arguments]
    shop.run(what, argv, variables)


def _relative(path: Path, shop: Workshop) -> str:
    """uv splits the value of --constraint at spaces, which the cache's path may have."""
    return os.path.relpath(path, shop.project)


def _located(line: str, shop: Workshop) -> str:
    def address(match: re.Match[str]) -> str:
        relative = os.fsdecode(unquote_to_bytes(match[1]))
        # The snapshot may have left it out, as it often does a folder of wheels.
        trees = (str(shop.code), *shop.recipe.plan.roots[:1])
        choices = [Path(tree, relative) for tree in trees]
        if not shop.recipe.uses_code:
            choices.reverse()
        return next((path for path in choices if path.exists()), choices[0]).as_uri()

    return re.sub(re.escape(TREE) + r"([^\s\[]*)", address, line)


def _uv() -> str:
    import uv

    return uv.find_uv_bin()


def _site_folder(venv: Path) -> Path:
    return next(venv.glob("lib/*/site-packages"))


def _runs_python(script: Path, folder: Path) -> bool:
    try:
        if not script.is_file():
            return False
        with open(script, "rb") as file:
            head = file.read(1024).split(b"\n")
    except OSError:
        return False
    # For a path that is long or has spaces, installers write a /bin/sh line, then this one.
    line = head[1] if head[1:] and head[1].startswith(b"'''exec'") else head[0]
    return head[0].startswith(b"#!") and os.fsencode(folder / "python") in line


def _write_launcher(venv: Path, name: str, *arguments: str) -> None:
    command = shlex.join([str(venv / "bin" / "python"), *arguments])
    launcher = venv / "bin" / name
    launcher.unlink(missing_ok=True)  # It may be a hard link into uv's cache.
    launcher.write_bytes(os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n'))
    launcher.chmod(0o755)
