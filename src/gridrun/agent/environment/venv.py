"""Make virtual environments and install into them, with uv."""

import os
import re
import shlex
import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from urllib.parse import unquote_to_bytes

from gridrun.agent.environment.pip_settings import index_settings
from gridrun.agent.environment.shell import BuildFailed
from gridrun.agent.environment.workshop import Workshop
from gridrun.spec.container import AGENT
from gridrun.spec.environment import TREE, VARIABLE

# Lines of a requirements file that uv takes only as arguments, or has no use for.
_AS_ARGUMENTS = {
    "--pre": "--prerelease=allow",
    "--require-hashes": "--require-hashes",
    "--trusted-host": "--allow-insecure-host=",
    "--prefer-binary": "",
    "--use-feature": "",
}


def create_venv(shop: Workshop) -> None:
    """An empty one, from the base Python unless the project needs another version."""
    plan, venv = shop.recipe.plan, shop.folder / "venv"
    python = plan.python_request or plan.python
    shop.run(
        "Creating a virtual environment" + (f" with Python {python}" if python else ""),
        [_uv(), "venv", "--quiet", "--no-project", *(["--python", python] if python else []), venv],
    )
    shop.use_python(venv)
    shop.set(VIRTUAL_ENV=str(venv))
    shop.put_first("PATH", venv / "bin")


def show_base_packages(shop: Workshop) -> None:
    """Make the environment an overlay: it sees the base's packages, and installs hide them."""
    plan, venv = shop.recipe.plan, shop.folder / "venv"
    # --system-site-packages would see the base Python's packages, not a virtual environment's.
    lines = [f"import site; site.addsitedir({folder!a})\n" for folder in plan.site_folders]
    (_site_folder(venv) / "zz_callers_packages.pth").write_text("".join(lines))

    # A script such as torchrun or pip names the base Python in its first line. In an image it may
    # lie in /usr/local/bin, with that Python in /usr/bin.
    python = Path(plan.python or "")
    on_path = map(Path, os.get_exec_path(shop.recipe.variables) if plan.portable else ())
    taken = set(os.listdir(venv / "bin"))
    for folder in filter(Path.is_absolute, (*on_path, python.parent)):
        for script in folder.glob("*") if os.access(folder, os.R_OK) else ():
            if script.name not in taken and _runs_python(script, python):
                _write_launcher(venv, script.name, str(script))
            taken.add(script.name)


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
        # An image's Python may bring none. pip is pure Python, so the agent's own can serve.
        bundled += Path(sys.base_prefix).glob("lib/python*/ensurepip/_bundled/pip-*.whl")
        for source in (*(["--no-index", str(wheel)] for wheel in bundled[:1]), ["pip"]):
            with suppress(BuildFailed):
                _uv_install(shop, "Installing pip", ["--quiet", *source], offline=source != ["pip"])
                break
        else:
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
            arguments.append(argument + _expanded(value, shop))
    written = []
    for option, content in (("--requirement", lines), ("--constraint", plan.constraints)):
        if content:
            written.append(path := shop.folder / f"{option[2:]}s.txt")
            text = "".join(f"{_located(line, shop)}\n" for line in content)
            path.write_text(_expanded(text, shop), "utf-8", "surrogateescape")
            arguments += [option, _relative(path, shop)]
    if "pyproject.toml" in plan.files:
        shop.write_carried_files()
        arguments += ["--requirement", "pyproject.toml"]
    if "--requirement" in arguments:
        with _base_in_sight(shop):
            _uv_install(shop, f"Installing {plan.dependency_file}", arguments)
    for path in written if plan.portable else ():
        path.unlink()  # It may hold secrets. A build that fails is removed whole.


def _base_in_sight(shop: Workshop) -> AbstractContextManager[None]:
    if not shop.recipe.installs_over_base:
        return nullcontext()
    from gridrun.agent.environment.stand_ins import stand_ins

    return stand_ins(_site_folder(shop.folder / "venv"), shop.recipe.base)


def _expanded(text: str, shop: Workshop) -> str:
    """A portable plan may have a variable anywhere in a line, and uv expands them only in URLs."""
    plan, variables = shop.recipe.plan, shop.recipe.variables

    def value(match: re.Match[str]) -> str:
        if match[1] not in variables:
            raise BuildFailed(
                f"{plan.dependency_file} names {match[0]}, which is not set on this cluster. "
                f"Pass --env {match[1]} or --secret {match[1]}."
            )
        return variables[match[1]].strip()

    return VARIABLE.sub(value, text) if plan.portable else text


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
    if sys.executable.startswith(f"{AGENT}/"):
        return f"{AGENT}/bin/uv"
    import uv

    return uv.find_uv_bin()


def _site_folder(venv: Path) -> Path:
    return next(venv.glob("lib/*/site-packages"))


def _runs_python(script: Path, python: Path) -> bool:
    try:
        if not script.is_file():
            return False
        with open(script, "rb") as file:
            head = file.read(1024).split(b"\n")
    except OSError:
        return False
    # For a path that is long or has spaces, installers write a /bin/sh line, then this one.
    line = head[1] if head[1:] and head[1].startswith(b"'''exec'") else head[0]
    named = re.search(re.escape(os.fsencode(python.parent / "python")) + rb"[\w.]*", line)
    is_same = named and os.path.realpath(os.fsdecode(named[0])) == os.path.realpath(python)
    return head[0].startswith(b"#!") and bool(is_same)


def _write_launcher(venv: Path, name: str, *arguments: str) -> None:
    command = shlex.join([str(venv / "bin" / "python"), *arguments])
    launcher = venv / "bin" / name
    launcher.unlink(missing_ok=True)  # It may be a hard link into uv's cache.
    launcher.write_bytes(os.fsencode(f'#!/bin/sh\nexec {command} "$@"\n'))
    launcher.chmod(0o755)
