"""Gives the Session's Python an ipykernel, and leaves its packages as they are."""

import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path

from gridrun.agent.bundle.requirements import DEBUGGER, with_dependencies
from gridrun.agent.environment.pip_settings import index_settings
from gridrun.agent.sessions.furnished import OURS, Furnished
from gridrun.agent.sessions.programs import uv
from gridrun.agent.sessions.stage import Stage
from gridrun.spec.errors import GridError
from gridrun.spec.host import remove_tree
from gridrun.spec.terminal_text import last_line

LAUNCHER = Path(__file__).parent / "startup" / "kernel.py"


def provide_ipykernel(stage: Stage, furnished: Furnished, way: Path) -> None:
    """Write into `way` where the launcher finds one that works, or raise GridError."""
    python, draft = str(furnished.python), way.with_suffix(".draft")
    installed = Path(stage.home, OURS, "kernel", furnished.version)

    def works(folder: Path) -> bool:
        # Last, so that the user's versions win, unless ipykernel cannot work with those.
        for is_first in (False, True):
            draft.write_text(json.dumps({"folder": str(folder), "is_first": is_first}))
            if not (done := _run([python, str(LAUNCHER), str(draft)], {})).returncode:
                draft.replace(way)
                return True
            failures.append(last_line(done.stdout))
        return False

    failures: list[str] = []
    is_our_version = furnished.version == "{}.{}".format(*sys.version_info)
    if is_our_version and works(_lent(Path(stage.folder, "lent"))):
        return
    if works(installed):  # which may not be there, if the user's Python has its own
        return
    _install(python, installed)
    if not works(installed):
        raise GridError(f"ipykernel does not start in the Session's Python: {failures[-1]}")


def _lent(folder: Path) -> Path:
    """Links to what ipykernel needs, so that a notebook sees no other package of gridrun's."""
    remove_tree(folder)
    folder.mkdir()
    for name in with_dependencies(["ipykernel"], without=DEBUGGER):
        package = importlib.metadata.distribution(name)
        for top in {file.parts[0] for file in package.files or ()} - {"..", "__pycache__"}:
            if not (folder / top).is_symlink():
                (folder / top).symlink_to(str(package.locate_file(top)))
    return folder


def _install(python: str, target: Path) -> None:
    settings, draft = index_settings(os.environ, python), target.with_name("draft")
    remove_tree(draft)
    argv = [uv(), "pip", "install", "--no-cache", "--python", python, "--target", str(draft)]
    argv += ["--no-index"] if settings.no_index else []
    # Look in every index, as pip does.
    strategy = {"UV_INDEX_STRATEGY": os.environ.get("UV_INDEX_STRATEGY", "unsafe-best-match")}
    if (done := _run([*argv, "ipykernel"], settings.variables | strategy)).returncode:
        print(done.stdout.decode(errors="replace"), flush=True)
        raise GridError(
            "The Session's Python needs ipykernel, and installing it failed; the Session's log "
            "says why. Run `pip install ipykernel` in a terminal, or use an image that has it."
        )
    for name in DEBUGGER:
        for path in draft.glob(f"{name}*"):
            remove_tree(path)
    remove_tree(target)
    draft.rename(target)


def _run(argv: list[str], variables: dict[str, str]) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(
        argv, env=os.environ | variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
