"""A Session's own virtual environment, which sees the prepared Python's packages under its own."""

import importlib.metadata
import os
import re
import shutil
import sys
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

from gridrun.agent.sessions.own_files import make_folder, write_if_other
from gridrun.agent.sessions.programs import uv
from gridrun.client.environment.interpreter import Interpreter
from gridrun.spec.errors import GridError

# The system's own tools are to go on running without the user's packages.
_SYSTEM = (Path("/usr/bin"), Path("/bin"))
_NAMED_PYTHON = re.compile(rb"""#!(?:/bin/sh\n'''exec' ["']?)? ?(/.*?)/python[\d.]*(?![\w./-])""")


def make(
    venv: Path,
    base: Interpreter,
    run: Callable[[Sequence[str]], int],
    say: Callable[[str], None],
) -> None:
    """Make it, or fit it to a Python that has moved. It needs no network, and loses no package."""
    version, real = base.markers["python_version"], os.path.realpath(base.executable)
    stamp, made_from = venv / "made-from", f"{real}\n{base.version}\n"
    is_whole = os.path.realpath(venv / "bin/python") == real and (venv / "pyvenv.cfg").is_file()
    if not (is_whole and stamp.is_file() and stamp.read_bytes() == os.fsencode(made_from)):
        make_folder(venv)
        for old in venv.glob("bin/python*"):
            if old.is_symlink():
                old.unlink()
        alone = ["--quiet", "--offline", "--no-config", "--no-cache", "--no-project"]
        argv = [uv(), "venv", *alone, "--allow-existing", "--python", real, str(venv)]
        if run(argv):
            raise GridError(f"uv could not make an environment from {real}.")
        write_if_other(stamp, made_from)
        _say_what_is_left_behind(venv, version, say)
    site = venv / f"lib/python{version}/site-packages"
    make_folder(site)
    # --system-site-packages would see the base Python's packages, not a virtual environment's.
    lines = [f"import site; site.addsitedir({folder!a})\n" for folder in base.site_folders]
    write_if_other(site / "zz_prepared_packages.pth", "".join(lines))
    if not any(Path(folder, "pip/__main__.py").exists() for folder in (str(site), *base.path)):
        _add_pip(site, Path(real).parent.parent, say)


def prefixes(base: Interpreter) -> list[Path]:
    """Each folder with a `bin` and a `share` that the packages were installed into."""
    sites = [Path(one) for one in base.path if one.endswith(("/site-packages", "/dist-packages"))]
    found = [Path(base.prefix), *(site.parent.parent.parent for site in sites)]
    return list(dict.fromkeys(found))


def commands(venv: Path, base: Interpreter) -> dict[str, list[str]]:
    """pip, and scripts such as torchrun, whose first line names the prepared Python."""
    python, folders = str(venv / "bin/python"), [prefix / "bin" for prefix in prefixes(base)]
    named = {*folders, Path(base.executable).parent, Path(base.executable).resolve().parent}
    found: dict[str, list[str]] = {}
    for folder in folders:
        for script in () if folder in _SYSTEM or not os.access(folder, os.R_OK) else _in(folder):
            if script.name not in found and _folder_of_its_python(script) in named:
                found[script.name] = [python, str(script)]
    pips = ("pip", "pip3", f"pip{base.markers['python_version']}")
    return found | {name: [python, "-m", "pip"] for name in pips}


def _in(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*") if os.path.isfile(path) and os.access(path, os.R_OK)]


def _folder_of_its_python(script: Path) -> Path | None:
    with open(script, "rb") as file:
        match = _NAMED_PYTHON.match(file.read(1024))
    return Path(os.fsdecode(match[1])) if match else None


def _add_pip(site: Path, prefix: Path, say: Callable[[str], None]) -> None:
    """pip is pure Python, so gridrun's can serve a Python that brings none."""
    for top, pattern in (
        (prefix, f"lib/{site.parent.name}/ensurepip/_bundled/pip-*.whl"),
        (prefix, "share/python-wheels/pip-*.whl"),  # Debian
        (Path(sys.base_prefix), "lib/python*/ensurepip/_bundled/pip-*.whl"),
    ):
        for wheel in top.glob(pattern):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(site, sorted(archive.namelist(), key=_is_pips_start))
            return
    try:
        files = [one for one in importlib.metadata.files("pip") or () if ".." not in one.parts]
    except importlib.metadata.PackageNotFoundError:
        say("The Session has no pip, since neither its Python nor gridrun's brings one.")
        return
    for file in sorted(files, key=lambda one: _is_pips_start(str(one))):
        if file.suffix != ".pyc" and os.path.isfile(file.locate()):  # the bundle has no tests
            (site / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file.locate(), site / file)


def _is_pips_start(name: str) -> bool:
    """That file goes last, so that a copy that was cut short is made again."""
    return name == "pip/__main__.py"


def _say_what_is_left_behind(venv: Path, version: str, say: Callable[[str], None]) -> None:
    for other in venv.glob("lib/python*"):
        records = other.glob("site-packages/*.dist-info") if other.name[6:] != version else ()
        if names := sorted({record.name.partition("-")[0] for record in records} - {"pip"}):
            say(
                f"The Session's Python is {version}, and cannot use what was installed for "
                f"{other.name[6:]}. To have it again: pip install {' '.join(names)}"
            )
