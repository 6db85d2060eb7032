"""Sees in the log that a launcher has lost a worker, up to 30 s before the launcher exits."""

import time
from collections.abc import Callable

from gridrun.agent.launchers.endings import is_ending_workers
from gridrun.agent.reporting import Spool

_OVERLAP = 200  # a line may have been half written at the last look
_LAUNCHER_PATIENCE = 35.0


class WorkerWatch:
    """For a launcher that restarts no worker. `on_failure` is called once at most."""

    def __init__(self, log: Spool, on_failure: Callable[[], None]) -> None:
        self._log = log
        self._on_failure = on_failure
        self._start = self._seen = log.size
        self._failed_at: float | None = None

    @property
    def is_winding_up(self) -> bool:
        """It is about to end by itself, and only then says which worker failed and how."""
        failed_at = self._failed_at
        return failed_at is not None and time.monotonic() < failed_at + _LAUNCHER_PATIENCE

    def look(self) -> None:
        if self._failed_at is not None or (size := self._log.size) == self._seen:
            return
        news = self._log.tail(max(self._start, self._seen - _OVERLAP))
        self._seen = size
        if is_ending_workers(news):
            self._failed_at = time.monotonic()
            self._on_failure()
