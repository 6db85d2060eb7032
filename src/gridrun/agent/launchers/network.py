"""Where a node listens for its peers."""

import contextlib
import random
import socket
from collections.abc import Iterator

from gridrun.spec.errors import GridError

# Below those that a kernel gives to outgoing connections, and below torchrun's usual ones.
_PORTS = range(20000, 29400)
_TRIES = 200


@contextlib.contextmanager
def reserved_port(address: str) -> Iterator[int]:
    """A free TCP port. The UDP port of that number is held, which keeps other agents off it."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    for port in random.sample(_PORTS, _TRIES):
        with socket.socket(family, socket.SOCK_DGRAM) as held:
            try:
                held.bind(("", port))
                with socket.socket(family) as probe:
                    probe.bind(("", port))
            except OSError:
                continue
            yield port
            return
    raise GridError(f"no port from {_PORTS[0]} to {_PORTS[-1]} is free for the group to meet at")


def interface_of(address: str) -> str | None:
    import psutil

    with contextlib.suppress(OSError):
        for name, addresses in psutil.net_if_addrs().items():
            if any(one.address.partition("%")[0] == address for one in addresses):
                return name
    return None
