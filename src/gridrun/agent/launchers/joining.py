"""Brings one node together with its group."""

import contextlib
from collections.abc import Callable, Iterator

from gridrun.agent.launchers.group import Group
from gridrun.agent.launchers.plan import needs_group
from gridrun.spec.protocol import Assignment, Peer
from gridrun.spec.run import RunSpec

# A folder of that name without code, such as one of config files, has no origin.
_FINDS_PACKAGE = (
    "import importlib.util as u, sys; "
    "sys.exit(not getattr(u.find_spec(sys.argv[1]), 'origin', None))"
)


@contextlib.contextmanager
def joined(
    spec: RunSpec, assignment: Assignment, address: str, gather: Callable[[Peer], list[Peer]]
) -> Iterator[Group]:
    """Waits until all nodes are ready. No other agent takes this node's port during the block."""
    gpus = list(assignment.allocation.gpus)
    if not needs_group(spec):
        yield Group(peers=[Peer(address=address, port=0)], node=0)
        return
    from gridrun.agent.launchers.network import interface_of, reserved_port

    with reserved_port(address) as port:
        me = Peer(address=address, port=port, gpus=len(gpus))
        peers = gather(me) if assignment.nodes > 1 else [me]
        yield Group(peers=peers, node=assignment.node, gpus=gpus, interface=interface_of(address))


def package_probe(python: str, package: str) -> list[str]:
    """A command that succeeds if the package is there. It imports nothing of it."""
    return [python, "-c", _FINDS_PACKAGE, package]
