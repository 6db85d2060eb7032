"""Reads the metric files that a script writes. Readers are imported once there is such a file."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from gridrun.agent.metrics.files.paths import may_hold_metrics

if TYPE_CHECKING:
    from gridrun.agent.metrics.curves import Curves
    from gridrun.agent.metrics.files.folder import Folder
    from gridrun.spec.metrics import Source

__all__ = ["FileReaders", "may_hold_metrics"]


class FileReaders:
    """Paths are relative to `root`. No file's content or state makes a method raise."""

    def __init__(self, root: Path, curves: "Mapping[Source, Curves]") -> None:
        self._root = root
        self._curves = curves
        self._folder: Folder | None = None

    def inherit(self, path: str, *, from_code: bool = False) -> None:
        """Before the script starts: what the file holds is history, and is not given.

        A seeded script writes the very records that a trial on the user's machine left among the
        code. So history `from_code` counts only for a file that holds all of it, and then more.
        """
        if may_hold_metrics(path):
            self._opened().inherit(path, from_code)

    def follow(self, path: str) -> None:
        """The script has written this file. May be said any number of times."""
        if may_hold_metrics(path):
            self._opened().follow(path)

    def read(self, *, final: bool = False) -> bool:
        """Take a few MiB of what is new, and say whether more waits.

        With `final` the script has ended, so a last line needs no newline.
        """
        return self._folder is not None and self._folder.read(final)

    def _opened(self) -> "Folder":
        if self._folder is None:
            from gridrun.agent.metrics.files.folder import Folder

            self._folder = Folder(self._root, self._curves)
        return self._folder
