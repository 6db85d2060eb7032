"""Connections into Sessions. An agent keeps one line open, and dials anew for each call on it.

So nothing is multiplexed, and a slow reader holds up no other connection. For the event loop.
"""

import asyncio
import contextlib
import secrets
import socket
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass

from starlette.websockets import WebSocket, WebSocketDisconnect

from gridrun.spec.errors import NotFound, Unavailable
from gridrun.spec.sessions import Call, Service
from gridrun.spec.units import KIB
from gridrun.spec.wire import to_json

# What Starlette and uvicorn raise for a WebSocket that has ended.
CUT = (WebSocketDisconnect, OSError, RuntimeError)

_BLOCK = 256 * KIB
_LINE_SECONDS = 5  # an agent dials again within this, as after a restart of the server
_ANSWER_SECONDS = 30
_RECHECK_SECONDS = 5


@dataclass(frozen=True, eq=False)
class Line:
    placement: str
    owner: str
    websocket: WebSocket


class Tunnels:
    def __init__(self) -> None:
        self._lines: dict[str, Line] = {}  # by the Session's label
        self._calls: dict[str, tuple[str, asyncio.Future[socket.socket]]] = {}

    @contextlib.contextmanager
    def holding(self, label: str, line: Line) -> Iterator[None]:
        self._lines[label] = line
        try:
            yield
        finally:
            if self._lines.get(label) is line:
                del self._lines[label]

    async def line_to(self, label: str) -> Line:
        for _ in range(_LINE_SECONDS * 20):
            if line := self._lines.get(label):
                return line
            await asyncio.sleep(0.05)
        raise Unavailable("The Session is paused, or its machine is out of reach.")

    async def call(self, line: Line, service: Service, keys: Sequence[str] = ()) -> socket.socket:
        """A socket that leads to that service."""
        call = Call(id=secrets.token_hex(12), service=service, authorized_keys=list(keys))
        answer: asyncio.Future[socket.socket] = asyncio.get_running_loop().create_future()
        self._calls[call.id] = (line.placement, answer)
        try:
            await line.websocket.send_text(to_json(call))
            return await asyncio.wait_for(answer, _ANSWER_SECONDS)
        except CUT as error:
            raise Unavailable("The Session's machine does not answer.") from error
        finally:
            del self._calls[call.id]

    def answer(self, call: str, placement: str) -> socket.socket:
        """The other end of what `call` gives."""
        called, answer = self._calls.get(call, (None, None))
        if called != placement or answer is None or answer.done():
            raise NotFound("Nobody waits for this connection.")
        ours, theirs = socket.socketpair()
        for end in (ours, theirs):
            end.setblocking(False)
        answer.set_result(theirs)
        return ours


async def splice(websocket: WebSocket, end: socket.socket) -> None:
    """Accepts the WebSocket, and carries bytes both ways until either side ends."""
    reader, writer = await asyncio.open_unix_connection(sock=end, limit=_BLOCK)

    async def inwards() -> None:
        while (message := await websocket.receive())["type"] == "websocket.receive":
            # What the other end has sent is still to be passed on, though it reads no more.
            with contextlib.suppress(OSError, RuntimeError):
                writer.write(message.get("bytes") or b"")
                await writer.drain()

    async def outwards() -> None:
        while data := await reader.read(_BLOCK):
            await websocket.send_bytes(data)
        await websocket.close()

    with contextlib.closing(writer), contextlib.suppress(*CUT):
        await websocket.accept()
        await until_one_ends(inwards(), outwards())


async def while_true(holds: Callable[[], Awaitable[bool]]) -> None:
    """A connection may outlast the right to it by days, unless that is asked again."""
    while True:
        await asyncio.sleep(_RECHECK_SECONDS)
        if not await holds():
            return


async def until_one_ends(*work: Awaitable[None]) -> None:
    tasks = [asyncio.ensure_future(one) for one in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    done.pop().result()
