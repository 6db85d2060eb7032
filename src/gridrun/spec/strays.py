"""Finds a Placement's processes by their environment, where no parent is left to say."""

import contextlib
import os

import psutil

from gridrun.spec.protocol import PLACEMENT_VARIABLE


def find_strays(placement: str) -> list[psutil.Process]:
    strays = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if (
                process.environ().get(PLACEMENT_VARIABLE) == placement
                and process.pid != os.getpid()
            ):
                strays.append(process)
    return strays


def kill_strays(placement: str) -> bool:
    """True if there was any, in which case it is worth looking again."""
    strays = find_strays(placement)
    for process in strays:
        with contextlib.suppress(psutil.Error):
            process.kill()
    return bool(strays)
