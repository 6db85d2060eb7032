"""Makes a home folder fit to work in. It runs at every start, and writes only what differs."""

import os
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from gridrun.agent.sessions import own_python, shells
from gridrun.agent.sessions.furnished import OURS, Furnished, commands_of, venv_of
from gridrun.agent.sessions.own_files import make_folder, write_if_other
from gridrun.agent.sessions.programs import grid_command
from gridrun.agent.sessions.stage import Stage
from gridrun.agent.sessions.variables import session_variables
from gridrun.client.environment.interpreter import inspect_python
from gridrun.spec.errors import GridError
from gridrun.spec.host import remove_tree

_JUPYTER = "Library/Jupyter" if sys.platform == "darwin" else ".local/share/jupyter"
_INDEX_SETTINGS = {
    "pip/pip.conf": (".config/pip/pip.conf", ".pip/pip.conf"),
    "uv/uv.toml": (".config/uv/uv.toml",),
}


def furnish(
    stage: Stage,
    *,
    python: str | None,
    env: dict[str, str],
    datastores: str | None,
    run: Callable[[Sequence[str], Mapping[str, str]], int],
    say: Callable[[str], None],
) -> dict[str, str]:
    """The user's variables. What cannot be done is said, since only a Session that starts can be
    mended by its owner.
    """
    outer_home = os.path.expanduser("~")
    commands = {"grid": grid_command()}
    folders = [f"{outer_home}/{_JUPYTER}"]
    version = ""
    # With the HOME that a script would have, under which `pip install --user` has put packages.
    base = inspect_python(python, Path("/"), env | {"HOME": outer_home}) if python else None
    if python and not base:
        say(f"The Session has no Python of its own, since {python} does not start.")
    try:
        make_folder(Path(stage.home, OURS))
        if base:
            plain = {key: value for key, value in env.items() if not key.startswith("UV_")}
            own_python.make(venv_of(stage), base, lambda argv: run(argv, plain), say)
            commands = own_python.commands(venv_of(stage), base) | commands
            prefixes = (venv_of(stage), *own_python.prefixes(base))
            folders[:0] = (f"{prefix}/share/jupyter" for prefix in prefixes)
            version = base.markers["python_version"]
    except (OSError, GridError) as error:
        say(f"The Session has no Python of its own: {error}")
    steps: list[Callable[[], None]] = [
        lambda: _write_commands(commands_of(stage), commands),
        lambda: shells.hook(Path(stage.home), say),
        lambda: _link_datastores(Path(stage.home, "datastores"), datastores, say),
    ]
    for step in steps:
        try:
            step()
        except OSError as error:
            say(f"Cannot write {error.filename or stage.home}: {error.strerror}.")
    own = str(venv_of(stage) / "bin/python") if version else None
    Furnished(python=own, version=version, jupyter_folders=tuple(folders)).write(stage)
    variables = session_variables(env, stage, outer_home=outer_home, has_python=bool(own))
    return variables | {"SHELL": shells.choose(variables)} | _index_settings(stage, outer_home, env)


def _write_commands(folder: Path, commands: Mapping[str, Sequence[str]]) -> None:
    make_folder(folder)
    for name in set(os.listdir(folder)) - commands.keys():
        remove_tree(folder / name)
    for name, argv in commands.items():
        write_if_other(folder / name, f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n', 0o755)


def _link_datastores(link: Path, target: str | None, say: Callable[[str], None]) -> None:
    if link.is_symlink():
        if os.readlink(link) == target or (not target and link.exists()):
            return
        link.unlink()
    if target and link.exists():
        say(f"~/datastores is a folder or file of yours, so the Datastores are only at {target}.")
    elif target:
        link.symlink_to(target)


def _index_settings(stage: Stage, outer_home: str, env: Mapping[str, str]) -> dict[str, str]:
    """Keep pip and uv on the index that built the environment. Its password stays out of home."""
    top = Path(stage.folder, "config")
    for name, places in _INDEX_SETTINGS.items():
        for source in (Path(outer_home, place) for place in places):
            if os.path.isfile(source) and not (top / name).is_symlink():
                (top / name).parent.mkdir(parents=True, exist_ok=True)
                (top / name).symlink_to(source)
    others = env.get("XDG_CONFIG_DIRS") or "/etc/xdg"
    return {"XDG_CONFIG_DIRS": f"{others}:{top}"} if top.exists() else {}
