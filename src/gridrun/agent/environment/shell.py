"""What a build needs from the agent, and how it fails."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from gridrun.spec.errors import GridError


class BuildFailed(GridError):
    """The message is the Experiment's reason: the step that failed, and its telling line."""


class BuildShell(Protocol):
    """`run` and `pause` raise the agent's own exception when the Experiment is stopped."""

    def run(self, argv: Sequence[str], *, cwd: Path, env: Mapping[str, str], copy: Path) -> int:
        """Run a command, and add its output, less secrets, to the build log and to `copy`.

        Raise OSError if it cannot start.
        """

    def say(self, line: str) -> None:
        """Add a line to the build log."""

    def pause(self, seconds: float) -> None:
        """Sleep."""
