"""All followed files of one working folder."""

import os
import re
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

from gridrun.agent.metrics.curves import Curves
from gridrun.agent.metrics.files.followed import EventFile, Followed, StateFile, TextFile
from gridrun.agent.metrics.files.history import History
from gridrun.agent.metrics.files.outlet import Outlets
from gridrun.agent.metrics.files.paths import TRAINER_STATE
from gridrun.spec.event_files import is_event_file
from gridrun.spec.metrics import Source

_ALLOWANCE = 2 << 20
_COST_OF_A_LOOK = 16 << 10  # at a file that was not known, so that thousands are spread out
_DORMANT_AT_ONCE = 4


class Folder:
    def __init__(self, root: Path, curves: Mapping[Source, Curves]) -> None:
        self._outlets = Outlets(os.path.realpath(root), curves)
        self._history: History = {}
        self._files: dict[str, Followed] = {}
        self._awake: dict[str, Followed] = {}
        self._dormant: dict[str, Followed] = {}
        self._woken: set[str] = set()
        self._is_sorted = True

    def inherit(self, path: str, from_code: bool) -> None:
        self._file(path).inherit(from_code)

    def follow(self, path: str) -> None:
        if path not in self._awake:
            self._dormant.pop(path, None)
            self._awake[path] = self._file(path)
            self._woken.add(path)
            self._is_sorted = False

    def read(self, final: bool) -> bool:
        self._wake(final)
        if not self._is_sorted:
            self._awake = {path: self._awake[path] for path in sorted(self._awake, key=_in_order)}
            self._is_sorted = True
        allowance = _ALLOWANCE
        for path, file in list(self._awake.items()):
            allowance -= file.read(allowance, final)
            if path in self._woken:
                self._woken.remove(path)
                allowance -= _COST_OF_A_LOOK
            if file.is_dormant:
                self._dormant[path] = self._awake.pop(path)
            if allowance <= 0:
                return True
        return False

    def _wake(self, final: bool) -> None:
        """Files that are gone or no logs take turns to be looked at, and all are at the end."""
        for path in list(self._dormant if final else islice(self._dormant, _DORMANT_AT_ONCE)):
            if (file := self._dormant.pop(path)).has_changed():
                self._awake[path], self._is_sorted = file, False
            else:
                self._dormant[path] = file

    def _file(self, path: str) -> Followed:
        if path not in self._files:
            name = path.rpartition("/")[2]
            kind = EventFile if is_event_file(name) else TextFile
            made = StateFile if name == TRAINER_STATE else kind
            self._files[path] = made(path, self._outlets, self._history)
        return self._files[path]


def _in_order(path: str) -> str:
    """So that fold_2 comes before fold_10."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), path)
