"""What ssh runs in place of a TCP connection."""

import contextlib
import os
import select
import socket
import threading

from gridrun.spec.units import KIB

_BLOCK = 256 * KIB


def relay(peer: socket.socket) -> None:
    """Join standard input and output to `peer`, until it ends."""

    def outwards() -> None:
        with contextlib.suppress(OSError):
            while data := read_input(_BLOCK):
                peer.sendall(data)
        with contextlib.suppress(OSError):
            peer.shutdown(socket.SHUT_WR)

    threading.Thread(target=outwards, daemon=True).start()
    with contextlib.suppress(OSError):
        while data := peer.recv(_BLOCK):
            write_all(1, data)


# These two take no lock of Python's, so a thread that waits in one does not hold up the exit. And
# they wait also where another program has made the descriptor non-blocking.


def read_input(size: int) -> bytes:
    while True:
        try:
            return os.read(0, size)
        except BlockingIOError:
            select.select([0], [], [])


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
