"""`delay.py DESCRIPTOR PORT SECONDS` relays HTTP/1.1 to a loopback port, and delays each request.

It accepts on the listening socket that it inherits. Bodies pass by splice(2) and never enter
Python, and each connection has its own threads, so delays overlap.
"""

import contextlib
import fcntl
import os
import socket
import sys
import threading
import time
from collections.abc import Callable

_METHODS = (b"GET /", b"PUT /", b"HEAD /", b"POST /", b"DELETE /")
_PIPE_SIZE = 2**20


def main() -> None:
    listener = socket.socket(fileno=int(sys.argv[1]))
    port, seconds = int(sys.argv[2]), float(sys.argv[3])
    while True:
        threading.Thread(target=relay, args=(listener.accept()[0], port, seconds)).start()


def relay(client: socket.socket, port: int, seconds: float) -> None:
    answered = True

    def before_sending_on() -> None:
        # After "100 Continue" comes a body, which is no new request.
        nonlocal answered
        start = client.recv(8, socket.MSG_PEEK)
        was_answered, answered = answered, False
        if was_answered and start.startswith(_METHODS):
            time.sleep(seconds)

    def before_answering() -> None:
        nonlocal answered
        service.recv(1, socket.MSG_PEEK)
        answered = True

    with client, socket.create_connection(("127.0.0.1", port)) as service:
        for end in (client, service):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answers = threading.Thread(target=pump, args=(service, client, before_answering))
        answers.start()
        pump(client, service, before_sending_on)
        answers.join()


def pump(source: socket.socket, sink: socket.socket, before_each: Callable[[], None]) -> None:
    outlet, inlet = os.pipe()
    with contextlib.suppress(PermissionError):  # an ordinary user's pipes have a total limit
        fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
    with contextlib.suppress(OSError):
        while True:
            before_each()
            if not (left := os.splice(source.fileno(), inlet, _PIPE_SIZE)):
                break
            while left:
                left -= os.splice(outlet, sink.fileno(), left)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
    os.close(outlet)
    os.close(inlet)


if __name__ == "__main__":
    main()
