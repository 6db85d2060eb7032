"""Asks something that may hang, on behalf of callers that must not."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from gridrun.spec.errors import GridError

T = TypeVar("T")

_log = logging.getLogger(__name__)

WAIT_SECONDS = 3.0


class Probe(Generic[T]):
    """However many ask, `look` runs once at a time, in a thread that is not of the requests' pool.

    A result serves for `keep` seconds. While a look lasts, the last result stands for `patience`.
    """

    def __init__(
        self, name: str, look: Callable[[], T], *, keep: float, patience: float = WAIT_SECONDS
    ) -> None:
        self._name, self._look, self._keep, self._patience = name, look, keep, patience
        self._value: T | None = None
        self._good_until = self._began_at = 0.0
        self._looking: asyncio.Event | None = None
        self._has_failed = False

    async def value(self) -> T | None:
        """None if the look failed or hangs. Takes at most WAIT_SECONDS."""
        if self._looking is None and time.monotonic() >= self._good_until:
            self._looking, self._began_at = asyncio.Event(), time.monotonic()
            loop = asyncio.get_running_loop()
            threading.Thread(target=self._run, args=[loop], name="probe", daemon=True).start()
        if (looking := self._looking) is not None:
            left = self._began_at + WAIT_SECONDS - time.monotonic()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(looking.wait(), max(left, 0))
            # The loop's timers may fire a little early.
            waited = max(time.monotonic() - self._began_at, WAIT_SECONDS)
            if not looking.is_set() and waited >= self._patience:
                self._note(None, TimeoutError("It gives no answer."))
        return self._value

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        value, failure = None, None
        try:
            value = self._look()
        except Exception as error:
            failure = error
        with contextlib.suppress(RuntimeError):  # the server has stopped meanwhile
            loop.call_soon_threadsafe(self._end, value, failure)

    def _end(self, value: T | None, failure: Exception | None) -> None:
        self._note(value, failure)
        keep = self._keep if failure is None else min(self._keep, 1)
        self._good_until = time.monotonic() + keep
        if self._looking is not None:
            self._looking.set()
            self._looking = None

    def _note(self, value: T | None, failure: Exception | None) -> None:
        if failure is not None and not self._has_failed:
            fault = None if isinstance(failure, GridError | OSError) else failure
            _log.warning("The check %s fails: %s", self._name, failure, exc_info=fault)
        elif failure is None and self._has_failed:
            _log.info("The check %s passes again", self._name)
        self._value, self._has_failed = value, failure is not None
