"""Follows one file as it grows, or is written anew."""

import abc
import os
import stat
import sys

from gridrun.agent.metrics.files import events
from gridrun.agent.metrics.files.formats import LINES_TO_DECIDE, Format, TrainerState, format_of
from gridrun.agent.metrics.files.history import History, Place, StartedOver
from gridrun.agent.metrics.files.outlet import Outlet, Outlets
from gridrun.spec.metrics import Source

_SAMPLE = 512  # so many bytes at the start, and before the offset, show that a file has only grown
_BLOCK = 256 << 10  # no line of a log is longer
_LARGEST_STATE = 64 << 20


class NotALog(Exception):
    pass


class Followed(abc.ABC):
    _is_read_whole = False

    def __init__(self, path: str, outlets: Outlets, history: History) -> None:
        self.is_dormant = False  # it is gone, or no log
        self._path = path
        self._full_path = f"{outlets.root}/{path}"
        self._outlets = outlets
        self._outlet = Outlet(outlets, path)
        self._history = history
        self._from_code: bool | None = None  # None unless it is being inherited
        self._read_to_end: tuple[int, ...] = ()  # its size, time and inode then
        self._was_final = False
        self._offset = 0
        self._samples = (b"", b"")

    def inherit(self, from_code: bool) -> None:
        self._from_code = from_code
        self.read(sys.maxsize, final=True)
        self._from_code = None

    def has_changed(self) -> bool:
        try:
            return _state(os.stat(self._full_path)) != self._read_to_end
        except (OSError, ValueError):
            return False

    def read(self, allowance: int, final: bool) -> int:
        """Gives how many bytes it took. Less than `allowance` means that no more wait."""
        state: tuple[int, ...] = ()
        try:
            state = _state(status := os.stat(self._full_path))
            if state == self._read_to_end and (self._was_final or not final):
                return 0
            real = os.path.realpath(self._full_path)
            if not (stat.S_ISREG(status.st_mode) and real.startswith(f"{self._outlets.root}/")):
                raise NotALog
            file = os.open(real, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
            try:
                taken = self._read_open(file, status.st_size, allowance, final)
            finally:
                os.close(file)
            self.is_dormant = False
        except NotALog:
            self.is_dormant, taken = True, 0
        except (OSError, ValueError):  # the second is for a path that no file can have
            self.is_dormant = not state
            return 0
        self._read_to_end = state if taken < allowance or self._is_read_whole else ()
        self._was_final = final
        return taken

    def _read_open(self, file: int, size: int, allowance: int, final: bool) -> int:
        if self._sampled(file) != self._samples and not self._rewind(file, size):
            return 0
        try:
            return self._take(file, size, allowance, final)
        finally:
            self._samples = self._sampled(file)
            if len(self._samples[1]) < min(self._offset, _SAMPLE):  # it was cut meanwhile
                self._samples = (self._samples[0], b"?")

    def _sampled(self, file: int) -> tuple[bytes, bytes]:
        size = min(self._offset, _SAMPLE)
        return os.pread(file, size, 0), os.pread(file, size, self._offset - size)

    @abc.abstractmethod
    def _rewind(self, file: int, size: int) -> bool:
        """What was read has changed. False says to wait."""

    @abc.abstractmethod
    def _take(self, file: int, size: int, allowance: int, final: bool) -> int: ...


class EventFile(Followed):
    _events: events.Events | None = None

    def _rewind(self, file: int, size: int) -> bool:
        # Its first record has the time at which it was made.
        if self._samples[0].startswith(os.pread(file, min(40, self._offset), 0)):
            if size < self._offset:
                return False  # a longer copy is on its way
            self._outlet = Outlet(self._outlets, self._path)
        self._offset = 0
        return True

    def _take(self, file: int, size: int, allowance: int, final: bool) -> int:
        if self._from_code is not None:
            self._offset = size
            return 0
        self._events = self._events or events.Events()
        taken = 0
        while taken < allowance and self._offset < size:
            block = os.pread(file, events.BLOCK, self._offset)
            if not (reach := self._events.scan(block, size - self._offset)):
                break
            self._offset += reach
            taken += len(block)
        for points in self._events.take():
            self._outlet.give(Source.TENSORBOARD, points, {})
        return taken


class _OfRecords(Followed):
    """A file that may come again with its history at its start."""

    def _place_at_start(self) -> Place:
        return Place(self._history, self._outlet.split)

    def _give(self, form: Format, lines: list[str], place: Place) -> None:
        records = form.records(lines)
        if self._from_code is not None:
            place.inherit(form.marks(records), self._from_code)
            return
        for points in form.points(records[place.advance(form.marks(records)) :]):
            self._outlet.give(form.source, points, place.counts)


class TextFile(_OfRecords):
    _reading: tuple[Format, Place] | None = None
    _is_no_log = False

    def _rewind(self, file: int, size: int) -> bool:
        self._offset, self._reading, self._is_no_log = 0, None, False
        return True

    def _take(self, file: int, size: int, allowance: int, final: bool) -> int:
        if self._is_no_log:
            raise NotALog
        taken = 0
        while taken < allowance:
            block = os.pread(file, _BLOCK, self._offset)
            is_full = len(block) == _BLOCK
            whole = block if final and not is_full else block[: block.rfind(b"\n") + 1]
            lines = _text(whole).split("\n")
            if self._reading is None:
                if (form := format_of(self._path, lines)) is None:
                    if is_full or len(lines) > LINES_TO_DECIDE:
                        # That stands for as long as the file only grows.
                        self._offset, self._is_no_log = len(block), True
                        raise NotALog
                    break
                self._reading = (form, self._place_at_start())
            form, place = self._reading
            self._offset += len(whole) or (_BLOCK if is_full else 0)
            taken += len(block)
            try:
                self._give(form, lines, place)
                if not is_full:
                    if self._from_code is None:
                        place.reach_end(final=final)
                    return min(taken, allowance - 1)
            except StartedOver:
                self._rewind(file, size)
        return taken


class StateFile(_OfRecords):
    _is_read_whole = True

    def _rewind(self, file: int, size: int) -> bool:
        return True

    def _take(self, file: int, size: int, allowance: int, final: bool) -> int:
        if size > _LARGEST_STATE:
            raise NotALog
        whole = [_text(os.pread(file, size, 0))]
        try:
            self._give(TrainerState(), whole, place := self._place_at_start())
            if self._from_code is None:
                place.reach_end(final=final)
        except StartedOver:
            self._give(TrainerState(), whole, self._place_at_start())
        return size

    def _place_at_start(self) -> Place:
        return Place(self._history, Source.TRAINER_STATE)


def _state(status: os.stat_result) -> tuple[int, ...]:
    return status.st_size, status.st_mtime_ns, status.st_ino


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="replace")
