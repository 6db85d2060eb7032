"""Gives a container the server's socket.

That one lies beside the server's keys, opens only to its user, and is made anew at each restart.
"""

import contextlib
import socket
import threading
from pathlib import Path

from gridrun.spec.host import short_socket_path
from gridrun.spec.units import MIB


def start_relay(own: Path, servers: Path) -> None:
    """It lasts as long as this process."""
    listener = socket.socket(socket.AF_UNIX)
    with short_socket_path(own) as path:
        listener.bind(path)
    own.chmod(0o666)
    listener.listen(128)

    def accept() -> None:
        while True:
            client = listener.accept()[0]
            threading.Thread(target=_join, args=(client, servers), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()


def _join(client: socket.socket, servers: Path) -> None:
    with client, socket.socket(socket.AF_UNIX) as server, contextlib.suppress(OSError):
        with short_socket_path(servers) as path:
            server.connect(path)
        asking = threading.Thread(target=_copy, args=(client, server), daemon=True)
        asking.start()
        _copy(server, client)
        with contextlib.suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)
        asking.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(MIB):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)
