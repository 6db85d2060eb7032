"""What the event loop knows: who waits for a Run to finish, and when the server was last used."""

import asyncio
import contextlib
import time
from collections.abc import Iterator


class Activity:
    def __init__(self) -> None:
        self.closing = False
        self._requests = 0
        self._last_used = time.monotonic()
        self._waiters: set[asyncio.Future[None]] = set()

    @contextlib.contextmanager
    def request(self) -> Iterator[None]:
        self._requests += 1
        try:
            yield
        finally:
            self._requests -= 1
            self.touch()

    def touch(self) -> None:
        self._last_used = time.monotonic()

    def idle_seconds(self) -> float:
        return 0 if self._requests else time.monotonic() - self._last_used

    @contextlib.contextmanager
    def next_finish(self) -> Iterator[asyncio.Future[None]]:
        """A future that is done when any Run finishes."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.add(waiter)
        try:
            yield waiter
        finally:
            self._waiters.discard(waiter)

    def announce_finish(self) -> None:
        while self._waiters:
            self._waiters.pop().set_result(None)
