"""Tells the agent that the Session is in use."""

import contextlib
import time

from gridrun.agent.sessions.stage import Stage


class Use:
    def __init__(self, stage: Stage) -> None:
        self._file, self._next = stage.used, 0.0

    def __call__(self) -> None:
        if (now := time.monotonic()) >= self._next:
            self._next = now + 1
            with contextlib.suppress(OSError):
                self._file.touch()
