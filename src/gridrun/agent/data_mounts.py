"""From a privileged sidecar, mounts Datastores straight into the user's container.

A mount that is passed on through a volume also lies on the node. If the sidecar is killed, it stays
there, and the kubelet cannot remove the pod. These lie in the one container, and end with it.
"""

import fcntl
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from gridrun.agent import fuse_mount
from gridrun.agent import mount_calls as calls
from gridrun.spec import container
from gridrun.spec.errors import GridError
from gridrun.spec.run import Mount, RunSpec
from gridrun.spec.terminal_text import last_line
from gridrun.spec.wire import decode, to_json

_NS_GET_USERNS = 0xB701


@dataclass(frozen=True, kw_only=True)
class _Plan:
    namespace: int
    channel: int  # takes the FUSE descriptor of each lazy source, in turn
    lazy: list[str]
    sources: dict[str, str]  # by their places in the container
    inner: list[str]  # the container's other mounts that lie in those places


def mount_in(
    namespace: int,
    spec: RunSpec,
    mounts: Sequence[Mount],
    servers: Mapping[str, Callable[[int], None]],
) -> None:
    """A child makes the mounts: it must have one thread, and their server must not touch them."""
    places = container.places_of(spec)
    place_of = dict(zip((one.path for one in spec.datastores), places.datastores, strict=True))
    sources = {place_of[one.path]: one.source for one in mounts}
    others = filter(None, (*places.mounts, places.scratch, places.workdir))
    inner = [path for path in others if path.startswith(tuple(f"{at}/" for at in sources))]
    ours, theirs = socket.socketpair()
    plan = _Plan(
        namespace=namespace,
        channel=theirs.fileno(),
        lazy=list(servers),
        sources=sources,
        inner=inner,
    )
    command = [sys.executable, "-m", __name__, to_json(plan)]
    with theirs:
        passed = (namespace, plan.channel)
        child = subprocess.Popen(command, pass_fds=passed, stderr=subprocess.PIPE)
    with ours:
        for serve in servers.values():
            for device in socket.recv_fds(ours, 1, 1)[1]:
                serve(device)
    complaint = child.communicate()[1]
    if child.returncode:
        raise GridError(f"its Datastores cannot be mounted: {last_line(complaint)}")


def _mount(plan: _Plan) -> None:
    # The owner of a namespace could make its mounts writable.
    owner = os.fstat(fcntl.ioctl(plan.namespace, _NS_GET_USERNS))
    if not os.path.samestat(owner, os.stat("/proc/self/ns/user")):
        raise OSError("the container has a user namespace of its own")
    calls.unshare(calls.CLONE_NEWNS)
    calls.mount("/", calls.MS_REC | calls.MS_PRIVATE)
    channel = socket.socket(fileno=plan.channel)

    def hand_over(device: int) -> None:
        socket.send_fds(channel, [b"\0"], [device])

    for source in plan.lazy:
        fuse_mount.mount(source, hand_over)
    for source in set(plan.sources.values()).difference(plan.lazy):
        calls.attach(calls.copy_tree(source), source)
        calls.remount_read_only(source)
    trees = {place: calls.copy_tree(source) for place, source in plan.sources.items()}
    # From here on, paths are the user's, so nothing may be imported or loaded.
    sys.meta_path.clear()
    calls.join(plan.namespace, calls.CLONE_NEWNS)
    trees |= {place: calls.copy_tree(place) for place in plan.inner}
    for place, tree in sorted(trees.items()):
        try:
            calls.attach(tree, place)
        except OSError as error:
            raise OSError(f"nothing can be mounted at {place} ({error.strerror})") from None


def _main() -> None:
    status = 1
    try:
        _mount(decode(sys.argv[1], _Plan))
        status = 0
    except OSError as error:
        os.write(2, os.fsencode(error.strerror or str(error)))
    finally:
        os._exit(status)


if __name__ == "__main__":
    _main()
