"""The agent's side of a pod's Datastore sidecar."""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator

from gridrun.spec import data_sidecar
from gridrun.spec.data_sidecar import Word
from gridrun.spec.errors import GridError
from gridrun.spec.wire import decode

_LOST = "The sidecar that holds the Datastores has ended."


def receive_data(say: Callable[[str], None], tick: Callable[[], None]) -> None:
    """Returns when all is mounted, or if there is no sidecar. Its later notices are said too."""
    if not os.path.isdir(data_sidecar.SHARED):
        return
    words = _words()
    for word in words:
        if word.failure:
            raise GridError(word.failure)
        if not word.notice:
            break
        say(word.notice)
    else:
        # That is no fault of the Run's. The backend will say why, and end the pod.
        say(_LOST)
        while True:
            time.sleep(0.2)
            tick()

    def relay() -> None:
        for word in words:
            say(word.notice)
        say(_LOST)

    threading.Thread(target=relay, name="sidecar", daemon=True).start()


def _words() -> Iterator[Word]:
    with socket.socket(socket.AF_UNIX) as sidecar, contextlib.suppress(ConnectionError):
        sidecar.connect(data_sidecar.SOCKET)
        with open("/proc/self/ns/mnt", "rb") as namespace:
            socket.send_fds(sidecar, [b"\0"], [namespace.fileno()])
        for line in sidecar.makefile("rb"):
            if line.endswith(b"\n"):
                yield decode(line, Word)
