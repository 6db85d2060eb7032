"""Which files a script is still writing. Such a file may lie still for long, and look finished."""

import contextlib
import functools
import os
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from gridrun.snapshots.writers import has_writer

if TYPE_CHECKING:
    import psutil

# Any start of these is sound, however they were opened.
_LOG_NAME = re.compile(r".*\.(log|out|err|wandb)|events\.out\.tfevents\..*", re.DOTALL)


class OpenFiles:
    """For one sync. The costly list of what this process's descendants have open is made once.

    A file in `cut_off` counts as open for good, unless it was changed after the time given there.
    """

    def __init__(self, cut_off: Mapping[str, int] = {}) -> None:
        self._cut_off = cut_off

    def is_closed(self, path: str, descriptor: int) -> bool:
        """Whether nobody has it open for writing at this instant."""
        if path in self._cut_off and os.fstat(descriptor).st_ctime_ns <= self._cut_off[path]:
            return False
        is_open = has_writer(descriptor)
        return path not in self._modes if is_open is None else not is_open

    def is_log(self, path: str) -> bool:
        """Whether it is only ever added to."""
        return _is_log(path, self._modes.get(path, ["w"]))

    @functools.cached_property
    def _modes(self) -> dict[str, list[str]]:
        import psutil

        return _write_modes(psutil.Process().children(recursive=True))


def at_risk(deaf: "Iterable[psutil.Process]", hearing: "Iterable[psutil.Process]") -> list[str]:
    """The files that the sudden end of the `deaf` would cut off."""
    looked_after = _write_modes(hearing)
    return [
        path
        for path, modes in _write_modes(deaf).items()
        if path not in looked_after and not _is_log(path, modes)
    ]


def _is_log(path: str, modes: Iterable[str]) -> bool:
    named = _LOG_NAME.fullmatch(os.path.basename(path))
    return bool(named) or all(mode.startswith("a") for mode in modes)


def _write_modes(processes: "Iterable[psutil.Process]") -> dict[str, list[str]]:
    import psutil

    modes: dict[str, list[str]] = {}
    for process in processes:
        with contextlib.suppress(psutil.Error, OSError):
            for file in process.open_files():
                if (mode := getattr(file, "mode", "w")) != "r":  # macOS does not say
                    modes.setdefault(file.path, []).append(mode)
    return modes
