"""Disk space set aside for the database. Even stopping or deleting a Run must write to it."""

import contextlib
import errno
import os
from pathlib import Path

from gridrun.spec.units import MIB

_SIZE = 32 * MIB
_PORTION = 2 * MIB


class Reserve:
    def __init__(self, path: Path) -> None:
        self._path = path

    def give_if_needed(self) -> None:
        """A portion at a time, since a script that goes on writing takes each one at once."""
        with contextlib.suppress(OSError):
            if _free(self._path.parent) < _PORTION // 2:
                os.truncate(self._path, max(0, self._path.stat().st_size - _PORTION))

    def refill(self) -> None:
        noise = os.urandom(MIB)  # zeros would take no room where the file system compresses
        with contextlib.suppress(OSError), open(self._path, "ab") as file:
            while file.tell() < _SIZE and _free(self._path.parent) > 2 * _SIZE:
                file.write(noise)


def leave_room(folder: Path) -> None:
    """Raise as a full disk would, while what is left is the database's."""
    if _free(folder) < 2 * _PORTION:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _free(folder: Path) -> int:
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize
