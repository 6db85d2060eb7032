"""Bounds a request's head in size and time, and its trailers in size. uvicorn does neither."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from gridrun.spec.units import KIB

_LARGEST_HEAD = 64 * KIB
_HEAD_SECONDS = 30


class BoundedHeads(HttpToolsProtocol):
    _head_size: int | None = 0  # None while a body is read
    _since_body = 0  # bytes that were no part of the body, such as trailers
    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_clock()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_clock()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._head_size is None:
            self._since_body += len(data)
            super().data_received(data)
            if self._since_body > _LARGEST_HEAD:
                self.transport.close()
            return
        self._start_clock()
        room = _LARGEST_HEAD - self._head_size
        self._head_size += len(data)
        # The same read may bring a body, which does not count.
        super().data_received(data[:room])
        if len(data) > room and not self.transport.is_closing():
            if self._head_size is not None and self._head_size > _LARGEST_HEAD:
                self.send_400_response("The request's headers are too large.")
            else:
                self.data_received(data[room:])

    def on_headers_complete(self) -> None:
        self._head_size = None
        self._stop_clock()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._since_body = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_size = self._since_body = 0
        super().on_message_complete()

    def _start_clock(self) -> None:
        self._deadline = self._deadline or self.loop.call_later(_HEAD_SECONDS, self.transport.close)

    def _stop_clock(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None
