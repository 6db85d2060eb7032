"""Passes a browser's requests and WebSockets on to a Session's JupyterLab."""

import asyncio
import contextlib
import socket
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import h11
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket
from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException
from websockets.typing import Subprotocol

from gridrun.server.sessions.tunnels import CUT, Line, Tunnels, until_one_ends
from gridrun.spec.errors import Unavailable
from gridrun.spec.units import KIB, MIB

Headers = Sequence[tuple[bytes, bytes]]

_BLOCK = 256 * KIB
_LARGEST_MESSAGE = 256 * MIB  # a cell's output
_KEPT_CONNECTIONS = 8
_OF_ONE_HOP = (b"connection", b"keep-alive", b"upgrade", b"te", b"trailer", b"expect")
_NO_ANSWER = "JupyterLab does not answer. `grid session logs NAME` may say why."


class _Upstream(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    http: h11.Connection

    async def send(self, event: h11.Event) -> None:
        self.writer.write(self.http.send(event) or b"")
        await self.writer.drain()

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.reader.read(_BLOCK))
        return event


class Forwarder:
    def __init__(self, tunnels: Tunnels) -> None:
        self._tunnels = tunnels
        # A new connection costs a round trip to the Session's machine, and a page makes hundreds.
        self._idle = weakref.WeakKeyDictionary[Line, list[_Upstream]]()

    async def request(
        self, line: Line, scope: Scope, headers: Headers, receive: Receive, send: Send
    ) -> None:
        upstream, idle = await self._connection(line), self._idle.setdefault(line, [])
        has_begun = False

        async def answer() -> None:
            nonlocal has_begun
            while not isinstance(event := await upstream.receive(), h11.EndOfMessage):
                if isinstance(event, h11.Response):
                    kept, has_begun = [pair for pair in event.headers if _may_return(*pair)], True
                    start = {"status": event.status_code, "headers": kept}
                    await send({"type": "http.response.start", **start})
                elif isinstance(event, h11.Data):
                    await send(
                        {"type": "http.response.body", "body": bytes(event.data), "more_body": True}
                    )
                elif not isinstance(event, h11.InformationalResponse):
                    raise ConnectionResetError
            await send({"type": "http.response.body"})

        async def browser_leaves() -> None:
            """To send to one that has left is no error, so an answer would be read to its end."""
            await receive()

        try:
            passed = [pair for pair in headers if pair[0] not in _OF_ONE_HOP]
            await upstream.send(
                h11.Request(method=scope["method"], target=_target(scope), headers=passed)
            )
            has_more = True
            while has_more:
                if (message := await receive())["type"] != "http.request":
                    return  # half of an upload must not pass for all of it
                if body := message.get("body"):
                    await upstream.send(h11.Data(body))
                has_more = message.get("more_body", False)
            await upstream.send(h11.EndOfMessage())
            await until_one_ends(answer(), browser_leaves())
        except (OSError, RuntimeError, h11.ProtocolError) as error:
            if not has_begun:
                raise Unavailable(_NO_ANSWER) from error
        finally:
            is_done = set(upstream.http.states.values()) == {h11.DONE}
            if is_done and len(idle) < _KEPT_CONNECTIONS:
                upstream.http.start_next_cycle()
                idle.append(upstream)
            else:
                upstream.writer.close()

    async def websocket(self, line: Line, browser: WebSocket, headers: Headers) -> None:
        scope, text = browser.scope, [(k.decode(), v.decode("latin-1")) for k, v in headers]
        own = ("host", "connection", "upgrade", "sec-websocket")
        end: socket.socket = await self._tunnels.call(line, "jupyter")
        try:
            jupyter = await connect(
                f"ws://{browser.headers['host']}{_target(scope).decode('latin-1')}",
                sock=end,
                additional_headers=[pair for pair in text if not pair[0].startswith(own)],
                subprotocols=[Subprotocol(one) for one in scope["subprotocols"]] or None,
                user_agent_header=None,
                compression=None,
                max_size=_LARGEST_MESSAGE,
                max_queue=2,
                open_timeout=120,  # it answers once a kernel has started
                ping_interval=None,
            )
        except (OSError, ValueError, WebSocketException) as error:
            end.close()
            raise Unavailable(_NO_ANSWER) from error

        async def inwards() -> None:
            while (message := await browser.receive())["type"] == "websocket.receive":
                is_text = message.get("text") is not None
                await jupyter.send(message["text" if is_text else "bytes"])

        async def outwards() -> None:
            async for data in jupyter:
                await (
                    browser.send_text(data) if isinstance(data, str) else browser.send_bytes(data)
                )
            await browser.close()

        async with jupyter:
            with contextlib.suppress(*CUT, WebSocketException):
                await browser.accept(jupyter.subprotocol)
                await until_one_ends(inwards(), outwards())

    async def _connection(self, line: Line) -> _Upstream:
        idle = self._idle.get(line, [])
        while idle:
            if not (upstream := idle.pop()).reader.at_eof():
                return upstream
            upstream.writer.close()
        end = await self._tunnels.call(line, "jupyter")
        streams = await asyncio.open_unix_connection(sock=end, limit=_BLOCK)
        return _Upstream(*streams, h11.Connection(h11.CLIENT))


def _target(scope: Scope) -> bytes:
    query: bytes = scope["query_string"]
    return bytes(scope["raw_path"]) + (b"?" + query if query else b"")


def _may_return(name: bytes, value: bytes) -> bool:
    """A notebook sets no cookie of ours, and none for other hosts."""
    if name == b"set-cookie":
        lower = value.lower().replace(b" ", b"")
        return not (b";domain=" in lower or lower.startswith((b"grid-", b"__host-grid-")))
    return name not in (*_OF_ONE_HOP, b"transfer-encoding", b"date", b"strict-transport-security")
