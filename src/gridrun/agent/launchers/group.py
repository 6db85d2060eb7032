"""A group as one of its nodes sees it, and the variables by which libraries find it. Pure."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from gridrun.spec.protocol import Peer


@dataclass(frozen=True, kw_only=True)
class Group:
    peers: Sequence[Peer]  # by node; just this one in a Run of one node
    node: int
    gpus: Sequence[str] = ()  # this node's
    interface: str | None = None  # the one that has this node's address

    @property
    def size(self) -> int:
        return len(self.peers)

    @property
    def leader(self) -> Peer:
        return self.peers[0]


def identity_variables(group: Group) -> dict[str, str]:
    """For the script and for actions."""
    return {
        "GRID_NODE_RANK": str(group.node),
        "GRID_NUM_NODES": str(group.size),
        "GRID_NODE_ADDRESSES": ",".join(peer.address for peer in group.peers),
    }


def meeting_variables(group: Group, processes: int) -> dict[str, str]:
    """Never LOCAL_RANK, with which Lightning would start no processes of its own."""
    common = {
        "MASTER_ADDR": group.leader.address,
        "MASTER_PORT": str(group.leader.port),
        "NODE_RANK": str(group.node),
    }
    return {
        **common,
        **{f"PET_{key}": value for key, value in common.items()},
        "PET_NNODES": str(group.size),
        "PET_NPROC_PER_NODE": str(processes),
        "PET_RDZV_ENDPOINT": _endpoint(group.leader),
        "PET_LOCAL_ADDR": group.peers[group.node].address,
        "PL_TRAINER_NUM_NODES": str(group.size),
    }


def default_variables(group: Group) -> dict[str, str]:
    """The user's own values come before these."""
    defaults = {}
    if group.interface:
        # Else they listen at what the host name resolves to, which peers may not reach.
        defaults = {"GLOO_SOCKET_IFNAME": group.interface, "TP_SOCKET_IFNAME": group.interface}
    if not group.gpus:
        # Else Accelerate and Trainer ignore the group, and each process trains alone.
        defaults["ACCELERATE_USE_CPU"] = "true"
    return defaults


def tf_config(group: Group) -> str:
    workers = [_endpoint(peer) for peer in group.peers]
    return json.dumps(
        {"cluster": {"worker": workers}, "task": {"type": "worker", "index": group.node}}
    )


def _endpoint(peer: Peer) -> str:
    return f"[{peer.address}]:{peer.port}" if ":" in peer.address else f"{peer.address}:{peer.port}"
