"""Keeps a line to the server open, and joins each call on it to one of the Session's services."""

import contextlib
import socket
import threading

from websockets.exceptions import WebSocketException

from gridrun.agent.sessions.stage import Stage
from gridrun.client.http import Http
from gridrun.client.websocket import open_websocket, splice
from gridrun.spec.errors import GridError
from gridrun.spec.host import write_private
from gridrun.spec.sessions import Call
from gridrun.spec.wire import decode

_TUNNEL = "/internal/v1/agent/tunnel"
_LONGEST_PAUSE = 2.0


def hold_tunnel(http: Http, stage: Stage, over: threading.Event) -> None:
    pause = 0.0
    while not over.wait(pause):
        pause = min(_LONGEST_PAUSE, 2 * pause + 0.05)
        failures = contextlib.suppress(GridError, OSError, WebSocketException)
        with failures, open_websocket(http, _TUNNEL) as line:
            pause = 0.05
            while not over.is_set():
                with contextlib.suppress(TimeoutError):
                    call = decode(line.recv(timeout=0.1), Call)
                    threading.Thread(target=_answer, args=(http, stage, call), daemon=True).start()


def _answer(http: Http, stage: Stage, call: Call) -> None:
    """Where the service does not listen, the caller sees its connection end at once."""
    with contextlib.suppress(GridError), socket.socket(socket.AF_UNIX) as near:
        far = open_websocket(http, f"{_TUNNEL}/{call.id}")
        with contextlib.suppress(OSError):
            if call.service == "ssh":
                write_private(
                    stage.authorized_keys,
                    "".join(f"{key}\n" for key in call.authorized_keys).encode(),
                )
            near.connect(str(stage.socket(call.service)))
        splice(far, near)
