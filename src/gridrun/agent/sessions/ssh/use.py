"""Tells work from the chatter of a connection that is merely open."""

import time
from collections.abc import Callable

_STRETCH = 30.0


class Meter:
    """Calls `on_use` each time that `least` bytes have passed within half a minute."""

    def __init__(
        self, least: int, on_use: Callable[[], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._least, self._on_use, self._clock = least, on_use, clock
        self._since, self._count = clock(), 0

    def add(self, size: int) -> None:
        if (now := self._clock()) - self._since > _STRETCH:
            self._since, self._count = now, 0
        self._count += size
        if self._count >= self._least:
            self._since, self._count = now, 0
            self._on_use()
