"""Keeps a flood of requests from becoming a flood of log lines."""

import logging
import threading
from collections import Counter
from collections.abc import Hashable

_log = logging.getLogger(__name__)


class Allowance:
    """In each period, `each` lines for one source and `total` for all. Then it counts the rest."""

    def __init__(self, what: str, *, each: int, total: int, seconds: float = 60) -> None:
        self._what, self._each, self._total, self._seconds = what, each, total, seconds
        self._lock = threading.Lock()
        self._written: Counter[Hashable] = Counter()
        self._count = self._left_out = 0

    def allows(self, source: Hashable) -> bool:
        with self._lock:
            if self._written[source] >= self._each or self._count >= self._total:
                self._left_out += 1
                return False
            if not self._count:
                timer = threading.Timer(self._seconds, self._end_period)
                timer.daemon = True
                timer.start()
            self._written[source] += 1
            self._count += 1
            return True

    def _end_period(self) -> None:
        with self._lock:
            left_out = self._left_out
            self._written, self._count, self._left_out = Counter(), 0, 0
        if left_out:
            fields = {"left_out": left_out}
            _log.warning("More %s were not logged", self._what, extra={"fields": fields})
