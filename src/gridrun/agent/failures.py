"""From a failed command's exit and log to its reason, with advice where there is any."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

from gridrun.agent.diagnosis import explain_exit, uncaught_error, worker_exit_code
from gridrun.agent.launchers.endings import as_of_the_worker, is_echo
from gridrun.agent.supervised import Exit
from gridrun.agent.workspace import Workspace
from gridrun.spec.container import WORK
from gridrun.spec.left_out import advice_for_failure
from gridrun.spec.remote_advice import for_portable_run
from gridrun.spec.run import RunSpec
from gridrun.spec.units import MIB

_NEARLY_FULL = 4 * MIB


class Failure(NamedTuple):
    reason: str
    exit_code: int  # under a launcher, that of the worker
    is_echo: bool


def read_failure(
    ended: Exit, tail: bytes, spec: RunSpec, workspace: Workspace, disk: Path
) -> Failure:
    status, own = as_of_the_worker(ended.status, _shortened(tail, workspace))
    reason = explain_exit(
        exit_code=status if status > 0 else None,
        signal=-status if status < 0 else None,
        log_tail=own,
    )
    exit_code = (status == 1 and worker_exit_code(own)) or Exit(status).code
    advice = advice_for_failure(
        tail.decode(errors="replace"),
        spec.code.left_out,
        root=spec.code.root,
        start_folder=spec.code.start_folder,
        working_root=str(workspace.root),
    )
    if advice and spec.environment.portable:
        advice = for_portable_run(advice)
    if shutil.disk_usage(disk).free < _NEARLY_FULL:
        whose = "its container" if disk == Path(WORK) else "GRID_HOME"
        advice = f"The disk of {whose} is full, so the log may lack its end."
    advised = f"{reason.rstrip('.')}. {advice}" if advice else reason
    return Failure(advised, exit_code, spec.needs.nodes > 1 and is_echo(reason, tail))


def error_so_far(tail: bytes, workspace: Workspace) -> Failure | None:
    """Of a command that has raised and not yet exited, as when it hangs on its way out."""
    reason = uncaught_error(as_of_the_worker(1, _shortened(tail, workspace))[1])
    return Failure(reason, 1, is_echo(reason, tail)) if reason else None


def _shortened(tail: bytes, workspace: Workspace) -> bytes:
    return tail.replace(os.fsencode(workspace.start) + b"/", b"")
