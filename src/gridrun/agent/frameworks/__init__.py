"""Resuming for unmodified Lightning and Hugging Face Trainer scripts.

Everything under startup/ runs in the script's own Python (3.8 or later), and imports nothing of
gridrun or its dependencies.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from gridrun.spec.errors import InvalidInput
from gridrun.spec.units import parse_duration

_STARTUP_FOLDER = os.path.join(os.path.dirname(__file__), "startup")
_INTERVAL = "GRID_CHECKPOINT_INTERVAL"
_SWITCH = "GRID_RESUME_HOOKS"


def with_resume_hooks(
    env: Mapping[str, str], *, working_root: Path, attempt: int
) -> dict[str, str]:
    """`env`, and what makes a script save and resume. `attempt` counts from 1. No I/O.

    Raises InvalidInput if a variable that steers the hooks is malformed.
    """
    switch = env.get(_SWITCH) or "on"
    if switch not in ("on", "off"):
        raise InvalidInput(f"{_SWITCH} is {switch!r}. Set it to on or off.")
    if switch == "off":
        return dict(env)
    seconds = parse_duration(env.get(_INTERVAL) or "5m", _INTERVAL)
    return {
        **env,
        "PYTHONPATH": os.pathsep.join(filter(None, (_STARTUP_FOLDER, env.get("PYTHONPATH")))),
        "GRID_RESUME_ROOT": str(working_root),
        "GRID_RESUME_ATTEMPT": str(attempt),
        "GRID_RESUME_SECONDS": str(seconds),
    }
