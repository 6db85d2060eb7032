"""How much of a large file is news. A new checkpoint is all news; a long log only at its end."""

import contextlib
import io
import os
from pathlib import Path
from typing import NamedTuple

from gridrun.agent.open_files import OpenFiles
from gridrun.agent.workspace import Signature, signature
from gridrun.snapshots.packs import PIECE_SIZE
from gridrun.spec.units import KIB

_END_SIZE = 4 * KIB


class _Seen(NamedTuple):
    signature: Signature
    size: int
    end: bytes | None  # None if it was being written


class LargeFiles:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._seen: dict[str, _Seen] = {}

    def note(self, path: str, status: os.stat_result, *, is_whole: bool) -> None:
        """A sync has dealt with this file."""
        self._seen.pop(path, None)
        if status.st_size >= PIECE_SIZE:
            with contextlib.suppress(OSError), self._opened(path) as file:
                end = _end(file.fileno(), status.st_size) if is_whole else None
                self._seen[path] = _Seen(signature(status), status.st_size, end)

    def new_bytes(self, path: str, status: os.stat_result) -> int:
        if (seen := self._seen.get(path)) is None:
            return status.st_size
        growth = max(0, status.st_size - seen.size)
        with contextlib.suppress(OSError), self._opened(path) as file:
            if seen.end is None:
                if not OpenFiles().is_closed(str(self._root / path), file.fileno()):
                    return growth
            elif seen.signature == signature(status) or (
                growth and seen.end == _end(file.fileno(), seen.size)
            ):
                return growth
        return status.st_size

    def _opened(self, path: str) -> io.FileIO:
        # O_NONBLOCK, because a FIFO may have taken the file's place since it was listed.
        return io.FileIO(os.open(self._root / path, os.O_RDONLY | os.O_NONBLOCK))


def _end(descriptor: int, size: int) -> bytes:
    return os.pread(descriptor, _END_SIZE, size - _END_SIZE)
