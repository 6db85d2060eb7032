"""Tells reads that go through a snapshot in order from shuffled ones, and says what comes next."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from gridrun.snapshots.entries import Entry
from gridrun.snapshots.lazy.tree import Tree
from gridrun.snapshots.lazy.units import SPAN, Unit, units_of
from gridrun.spec.units import MIB

# A shuffle goes on with one of the remembered streams by chance, but hardly this often in a row.
_FILES_IN_A_ROW = 6
_BYTES_IN_A_ROW = 2 * MIB
_MAX_STREAMS = 64
_MAX_UNITS = 64
_MAX_FILES = 16384


class _Stream(NamedTuple):
    files: int = 0
    bytes: int = 0  # of the present file
    planned_in: object = None  # the unit that it was in when it last looked ahead


class ReadAhead:
    def __init__(self, tree: Tree, window: int) -> None:
        self._tree, self._window = tree, window
        self._streams: dict[tuple[bytes, int], _Stream] = {}  # by the read that would go on

    def after(self, entry: Entry, offset: int, size: int) -> list[Unit]:
        """Note a read. Gives the units to fetch for its reader, which are mostly none."""
        files, run, planned_in = self._streams.pop((entry.path, offset), _Stream())
        run += size
        crosses_files = files >= _FILES_IN_A_ROW
        place = entry.pack or (entry.path, offset // SPAN)
        units: list[Unit] = []
        # A packed file is a small part of its pack, however long the run inside it.
        if place != planned_in and (crosses_files or (run >= _BYTES_IN_A_ROW and not entry.pack)):
            planned_in = place
            later = self._tree.files_after(entry.path) if crosses_files else ()
            units = self._within_window(entry, offset, later)
        if offset + size < entry.size:
            self._streams[entry.path, offset + size] = _Stream(files, run, planned_in)
        elif following := next(self._tree.files_after(entry.path), None):
            self._streams[following.path, 0] = _Stream(files + 1, 0, planned_in)
        if len(self._streams) > _MAX_STREAMS:
            del self._streams[next(iter(self._streams))]
        return units

    def _within_window(self, entry: Entry, offset: int, later: Iterable[Entry]) -> list[Unit]:
        by_pack = itertools.groupby(
            itertools.islice(later, _MAX_FILES), lambda file: file.pack or file.path
        )
        of_later = (unit for _, files in by_pack for unit in units_of(next(files)))
        units: dict[str, Unit] = {}
        left = self._window
        for unit in itertools.chain(units_of(entry, offset), of_later):
            if unit.name not in units:
                left -= unit.size
                if units and (left < 0 or len(units) >= _MAX_UNITS):
                    break
                units[unit.name] = unit
        return list(units.values())
