"""The gateway's requests, with the test as the browser and as JupyterLab."""

import asyncio
import socket
from unittest.mock import AsyncMock, Mock

import pytest

from gridrun.server.sessions.forwarding import Forwarder

SCOPE = {"method": "PUT", "raw_path": b"/file", "query_string": b""}
HEADERS = [(b"host", b"session"), (b"transfer-encoding", b"chunked")]


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_browser_that_leaves_ends_its_request_and_completes_no_upload(is_whole):
    ours, jupyter = socket.socketpair()
    part = {"type": "http.request", "body": b"part", "more_body": not is_whole}
    browser = AsyncMock(side_effect=[part, {"type": "http.disconnect"}])

    async def ask():
        forwarder = Forwarder(Mock(call=AsyncMock(return_value=ours)))
        await asyncio.wait_for(forwarder.request(Mock(), SCOPE, HEADERS, browser, AsyncMock()), 20)

    with jupyter, jupyter.makefile("rb") as heard:
        asyncio.run(ask())
        assert heard.read().endswith(b"part\r\n0\r\n\r\n" if is_whole else b"part\r\n")
