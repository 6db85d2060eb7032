"""A byte stream to the server, as a WebSocket, so that it passes the proxies that requests pass."""

import contextlib
import logging
import socket
import threading

from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from gridrun.client.http import Http, refusal
from gridrun.spec.errors import Unreachable
from gridrun.spec.units import KIB, MIB

_BLOCK = 256 * KIB
_SILENT = logging.Logger(__name__, logging.CRITICAL + 1)  # a cut connection is no news


def open_websocket(http: Http, path: str) -> ClientConnection:
    """One try. Raises the server's error, or Unreachable."""
    connection, url, headers = http.connected(path)
    try:
        return connect(
            url,
            sock=connection,
            additional_headers=headers,
            compression=None,
            max_size=MIB,
            open_timeout=60,
            # A reader that is slow holds up the pongs too.
            ping_timeout=None,
            logger=_SILENT,
        ).__enter__()  # websockets 17 warns of one that is used unentered
    except InvalidStatus as error:
        connection.close()
        raise refusal(
            http.address, error.response.status_code, bytes(error.response.body)
        ) from None
    except (OSError, WebSocketException) as error:
        connection.close()
        raise Unreachable(f"Cannot reach the server at {http.address}: {error}.") from error


def splice(far: ClientConnection, near: socket.socket) -> None:
    """Carry bytes both ways until either side ends, and close both."""

    def inwards() -> None:
        with contextlib.suppress(OSError, WebSocketException):
            while True:
                near.sendall(far.recv(decode=False))
        with contextlib.suppress(OSError):
            near.shutdown(socket.SHUT_RDWR)

    with near:
        (reader := threading.Thread(target=inwards, daemon=True)).start()
        with contextlib.suppress(OSError, WebSocketException):
            while data := near.recv(_BLOCK):
                far.send(data)
        far.close()
        reader.join()
