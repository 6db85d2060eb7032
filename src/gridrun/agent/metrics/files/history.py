"""Knows records again, where a file is written anew or another starts with the same ones."""

import operator
from array import array
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field


@dataclass(eq=False)
class _Version:
    """The records that some file has held, from its start, each as a hash."""

    marks: "array[int]"
    is_from_code: bool = False
    counts: dict[str, int] = field(default_factory=dict)


# By subject and first record.
History = dict[Hashable, list[_Version]]


class StartedOver(Exception):
    """The records that were passed over are the script's own, so the file is to be read again."""


class Place:
    """How far one file has been read. Only files with the same `subject` are compared."""

    def __init__(self, history: History, subject: Hashable) -> None:
        self._history = history
        self._subject = subject
        self._versions: list[_Version] = []
        self._version = _Version(array("q"))
        self._count = 0

    @property
    def counts(self) -> dict[str, int]:
        """How many points each name has had, in all files that hold these same records."""
        return self._version.counts

    def inherit(self, marks: Sequence[int], from_code: bool) -> None:
        if marks:
            new = array("q", marks)
            known = self._match(new)
            self._record(new, known)
            if known < len(new) or not from_code:
                self._version.is_from_code = from_code

    def advance(self, marks: Sequence[int]) -> int:
        """Go past the file's next records. Gives how many of them, from the first, are known."""
        if not marks:
            return 0
        new = array("q", marks)
        if (known := self._match(new)) < len(new):
            if self._count + known < len(self._version.marks):
                self._disown_code()
            self._version.is_from_code = False
        self._record(new, known)
        return known

    def reach_end(self, *, final: bool) -> None:
        if final or self._count < len(self._version.marks):
            self._disown_code()

    def _disown_code(self) -> None:
        if self._version.is_from_code:
            self._versions[:] = [other for other in self._versions if not other.is_from_code]
            raise StartedOver

    def _match(self, new: "array[int]") -> int:
        """Move to the version that agrees for longest."""
        if not (at := self._count):
            self._versions = self._history.setdefault((self._subject, new[0]), [])
        known = _in_common(self._version.marks, at, new)
        for other in self._versions:
            shared = 0 if known == len(new) else _in_common(other.marks, at, new)
            if shared > known and other.marks[:at] == self._version.marks[:at]:
                self._version, known = other, shared
        return known

    def _record(self, new: "array[int]", known: int) -> None:
        agreed = self._count + known
        if known < len(new) and not 0 < agreed == len(self._version.marks):
            self._version = _Version(self._version.marks[:agreed])
            self._versions.append(self._version)
            # A file whose last record is replaced again and again would fill the memory.
            del self._versions[:-16]
        self._version.marks.extend(new[known:])
        self._count += len(new)


def _in_common(marks: "array[int]", at: int, new: "array[int]") -> int:
    old = marks[at : at + len(new)]
    if old == new[: len(old)]:
        return len(old)
    return operator.indexOf(map(operator.eq, old, new), False)
