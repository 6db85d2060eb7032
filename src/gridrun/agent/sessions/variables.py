"""A script's variables, turned into those of somebody at work in another home folder."""

import os
import re
from collections.abc import Mapping

from gridrun.agent.sessions.furnished import commands_of, venv_of
from gridrun.agent.sessions.stage import Stage

# They describe the caller's terminal or notebook, or choose the caller's startup files.
_CALLERS = re.compile(
    r"PWD|OLDPWD|SHLVL|_|PS1|PROMPT_COMMAND|ZDOTDIR|COLUMNS|LINES|TMUX|TMUX_PANE|STY|WINDOW"
    r"|SSH_(TTY|CLIENT|CONNECTION)|TERM_PROGRAM.*|VSCODE_.*|JPY_.*|JUPYTERHUB_.*"
    r"|JUPYTER_(SERVER_.*|TOKEN.*|PORT|GATEWAY_.*)"
)
# They would send an install to another environment than the Session's.
_OTHER_PYTHON = re.compile(
    r"VIRTUAL_ENV(_PROMPT)?|_OLD_VIRTUAL_.*|PYTHONHOME|PYTHONUSERBASE|__PYVENV_LAUNCHER__"
    r"|PIP_(USER|TARGET|PREFIX|ROOT|PYTHON)|UV_(PYTHON|SYSTEM_PYTHON|PROJECT_ENVIRONMENT)"
)
# They stand for parts of a home folder. A cache such as HF_HOME is the user's to share.
_OF_A_HOME = re.compile(
    r"XDG_(CONFIG|DATA|STATE|CACHE)_HOME|HISTFILE|PYTHON_HISTORY|IPYTHONDIR|JUPYTER(LAB)?_.*DIR"
)
_PAGERS = ("PAGER", "GIT_PAGER")


def session_variables(
    env: Mapping[str, str], stage: Stage, *, outer_home: str, has_python: bool
) -> dict[str, str]:
    def is_left_out(name: str, value: str) -> bool:
        if _OF_A_HOME.fullmatch(name):
            return _is_within(value, outer_home) and not _is_within(value, stage.home)
        if name in _PAGERS:
            return value == "cat"  # which is for a script that nobody watches
        return bool(_CALLERS.fullmatch(name) or (has_python and _OTHER_PYTHON.fullmatch(name)))

    first = [str(venv_of(stage) / "bin")] if has_python else []
    entries = [*first, str(commands_of(stage)), *(env.get("PATH") or os.defpath).split(os.pathsep)]
    path = os.pathsep.join(dict.fromkeys(filter(None, entries)))
    return {
        **{name: value for name, value in env.items() if not is_left_out(name, value)},
        **({"VIRTUAL_ENV": str(venv_of(stage))} if has_python else {}),
        "HOME": stage.home,
        "PATH": path,
        "GRID_SESSION_PATH": path,
        "JUPYTER_RUNTIME_DIR": f"{stage.folder}/jupyter",  # it holds the kernels' keys
        # Else these would join the caller's own tmux or screen, outside the Session.
        "TMUX_TMPDIR": stage.folder,
        "SCREENDIR": f"{stage.folder}/screen",
    }


def _is_within(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))
