"""Paces what strangers can make the server ask of the provider.

Only the provider can tell a made-up code from a real one. So each address has one request under
way, addresses take turns, and a failure keeps its place for a while. Nobody is banned.
"""

import asyncio
import contextlib
import ipaddress
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from starlette.concurrency import run_in_threadpool

from gridrun.spec.errors import GridError, Throttled

T = TypeVar("T")

_AT_ONCE = 4
_LONGEST_LINE = 20
_MOST_LINES = 1000
_PAUSE_SECONDS = 0.5


@dataclass
class _Line:
    front: asyncio.Lock = field(default_factory=asyncio.Lock)
    length: int = 0


class Turns:
    def __init__(self) -> None:
        self._places = asyncio.Semaphore(_AT_ONCE)
        self._lines: dict[str, _Line] = {}

    async def take(self, address: str, work: Callable[[], T]) -> T:
        """Does `work` in a thread."""
        origin = _origin(address)
        line = self._lines.get(origin) or _Line()
        if line.length >= _LONGEST_LINE or (not line.length and len(self._lines) >= _MOST_LINES):
            raise Throttled("Too many sign-ons are under way. Load this page again in a moment.")
        self._lines[origin] = line
        line.length += 1
        try:
            async with line.front, self._places:
                try:
                    return await run_in_threadpool(work)
                except GridError:
                    await asyncio.sleep(_PAUSE_SECONDS)
                    raise
        finally:
            line.length -= 1
            if not line.length:
                del self._lines[origin]


def _origin(address: str) -> str:
    """One IPv6 machine has a whole /64."""
    with contextlib.suppress(ValueError):
        six = ipaddress.IPv6Address(address)
        return str(six.ipv4_mapped or six.packed[:8].hex())
    return address
