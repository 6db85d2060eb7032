"""Keeps the Session's Python first on PATH in shells whose system files set PATH anew."""

import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from gridrun.agent.sessions.furnished import OURS
from gridrun.agent.sessions.own_files import write_if_other

_SCRIPT = f"{OURS}/shell.sh"
_LINE = f'[ ! -r "$HOME/{_SCRIPT}" ] || . "$HOME/{_SCRIPT}"  # the Session\'s PATH\n'

# For sh, bash and zsh alike. It holds no value, since the home folder is stored.
_RESTORE_PATH = f"""\
# gridrun writes this file at each start. Your own settings go in ~/.bashrc and the like.
_grid_path() {{
    case ":$PATH:" in
        ":${{GRID_SESSION_PATH%%:*}}:"*) return ;;
        # Somebody has activated another environment, and started this shell from it.
        *":$HOME/{OURS}/bin:"*) [ "${{VIRTUAL_ENV-}}" = "$HOME/{OURS}/python" ] || return 0 ;;
    esac
    set -- "$GRID_SESSION_PATH" "$PATH:"
    while [ -n "$2" ]; do
        case ":$1:" in
            *":${{2%%:*}}:"*) set -- "$1" "${{2#*:}}" ;;
            *) set -- "$1:${{2%%:*}}" "${{2#*:}}" ;;
        esac
    done
    export PATH="$1"
}}
[ -z "${{GRID_SESSION_PATH-}}" ] || _grid_path
unset -f _grid_path
"""
# What follows the line in a new file.
_STARTUP_FILES = {
    ".profile": "",
    ".bash_profile": (
        "[ ! -r ~/.profile ] || . ~/.profile\n[[ $- != *i* || ! -r ~/.bashrc ]] || . ~/.bashrc\n"
    ),
    ".bashrc": "PS1='${GRID_SESSION_NAME}:\\w\\$ '\n",
    ".zshenv": "",
    ".zprofile": "",
    ".zshrc": 'PROMPT="${GRID_SESSION_NAME}:%~%# "\n',
}


def hook(home: Path, say: Callable[[str], None]) -> None:
    """Give each startup file our line, first, so that the user's own lines have the last word."""
    write_if_other(home / _SCRIPT, _RESTORE_PATH)
    for name, rest in _STARTUP_FILES.items():
        file = home / name
        if not os.path.lexists(file):
            file.write_text(_LINE + rest)
        elif not file.is_file() or _SCRIPT.encode() in (theirs := file.read_bytes()):
            continue
        elif file.is_symlink():  # maybe into a repository, or out of this home
            say(
                f"~/{name} is a link, and stays as it is. For the Session's PATH, add: {_LINE[:-1]}"
            )
        else:
            (draft := home / OURS / "draft").write_bytes(_LINE.encode() + theirs)
            shutil.copymode(file, draft)
            draft.replace(file)


def choose(env: Mapping[str, str]) -> str:
    """The user's, unless this machine lacks it or it lets nobody in."""
    for name in (env.get("SHELL", ""), "bash", "/bin/bash", "sh"):
        is_shell = os.path.basename(name) not in ("", "nologin", "false")
        if is_shell and (found := shutil.which(name, path=env["PATH"])):
            return found
    return "/bin/sh"
