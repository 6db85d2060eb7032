"""The files of other nodes in a resumed working folder: which come, and that they stay theirs."""

import dataclasses
import os
import stat
from collections.abc import Iterable, Iterator

from gridrun.agent.workspace import Changes, signature
from gridrun.snapshots.entries import Entry, Kind


class Union:
    """Is offered each node's entries, lowest node first. Pure."""

    def __init__(self) -> None:
        self._is_folder: dict[str, bool] = {}

    def winners(self, entries: Iterable[Entry]) -> list[Entry]:
        """Those that no lower node stands in the way of. A deletion is only its own node's."""
        won = []
        for entry in entries:
            if entry.kind == Kind.DELETED or entry.name in self._is_folder:
                continue
            folders = list(folders_above(entry.name))
            if all(self._is_folder.get(folder, True) for folder in folders):
                self._is_folder.update(dict.fromkeys(folders, True))
                self._is_folder[entry.name] = entry.kind == Kind.FOLDER
                won.append(entry)
        return won


class Loans:
    """What differs between a folder with just this node's files, and with all nodes'. Pure.

    A borrowed path becomes this node's once it is changed. Until then, what this node had in its
    place is `covered`, and stays in its syncs.
    """

    def __init__(self, own: Changes, united: Changes) -> None:
        before = {path: signature(status) for path, status in own.written.items()}
        after = {path: signature(status) for path, status in united.written.items()}
        self._borrowed = {path: now for path, now in after.items() if before.get(path) != now}
        self._deleted_by_others = united.deleted - own.deleted
        self._deleted_here = own.deleted - united.deleted
        self.covered = {path for path, was in before.items() if after.get(path) != was}

    def without(self, changes: Changes) -> Changes:
        """This node's own part of the changes, as they are now."""
        written = changes.written
        self._borrowed = {
            path: lent
            for path, lent in self._borrowed.items()
            if path in written and signature(written[path]) == lent
        }
        own = {path: status for path, status in written.items() if path not in self._borrowed}
        for folder in {above for path in own for above in folders_above(path)}:
            if self._borrowed.pop(folder, None):
                own[folder] = written[folder]
        self.covered = {path for path in self.covered if path not in own and self._is_hidden(path)}
        deleted = {
            path
            for path in changes.deleted
            if not (path in self._deleted_by_others and self._is_hidden(path))
        }
        deleted |= self._deleted_here & self._borrowed.keys()
        return dataclasses.replace(changes, written=own, deleted=deleted - self.covered)

    def _is_hidden(self, path: str) -> bool:
        above = (self._borrowed.get(folder) for folder in folders_above(path))
        return path in self._borrowed or any(one and not stat.S_ISDIR(one[0]) for one in above)


def folders_above(path: str) -> Iterator[str]:
    while path := os.path.dirname(path):
        yield path
