"""Decisions about the nodes of one Experiment, and about groups that compete. Pure."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gridrun.backends.base import Observation, Phase
from gridrun.spec.protocol import Outcome
from gridrun.spec.states import State

# A node that failed only for want of a peer stops the others this much later, so that the peer,
# which may be on its way out, can still give its own reason.
ECHO_SECONDS = 10.0
# A scheduler places a group's nodes one by one, so each is half placed for a moment.
SETTLING_SECONDS = 5.0


@dataclass(frozen=True, kw_only=True)
class NodeEnd:
    """Stored as JSON until its group has ended."""

    node: int
    outcome: Outcome
    at: float  # when its trouble began
    seconds: float = 0
    notes: tuple[str, ...] = ()


def first_cause(ends: Sequence[NodeEnd]) -> Outcome:
    """The group's outcome: that of the node that failed first by itself, not for want of a peer."""

    def order(end: NodeEnd) -> tuple[bool, bool, float, int]:
        is_echo = end.outcome.is_echo
        return is_echo, is_echo and end.outcome.state == State.CANCELLED, end.at, end.node

    if not (troubled := [end for end in ends if end.outcome.state != State.SUCCEEDED]):
        return ends[0].outcome
    first = min(troubled, key=order)
    if first.outcome.state == State.CANCELLED:
        return first.outcome
    return dataclasses.replace(first.outcome, reason=f"node {first.node}: {first.outcome.reason}")


def all_notes(ends: Sequence[NodeEnd]) -> list[str]:
    """Each once, with its node unless all have it."""
    everybodys = set.intersection(*(set(end.notes) for end in ends))
    notes = (
        note if note in everybodys else f"Node {end.node}: {note}"
        for end in ends
        for note in end.notes
    )
    return list(dict.fromkeys(notes))


def is_half_placed(nodes: Mapping[int, Observation]) -> bool:
    return len({node.phase == Phase.WAITING for node in nodes.values()}) == 2


def must_give_way(half_placed: Sequence[tuple[str, float]]) -> list[str]:
    """Of (Placement, seconds half placed), oldest first: all but one, or they might deadlock."""
    return [placement for placement, seconds in half_placed[1:] if seconds >= SETTLING_SECONDS]


def why_pending(nodes: Mapping[int, Observation]) -> str | None:
    """What the nodes that are furthest behind wait for, if the backend says."""
    for phase in (Phase.WAITING, Phase.STARTING):
        if behind := sorted(number for number, node in nodes.items() if node.phase == phase):
            reason = next(filter(None, (nodes[number].reason for number in behind)), None)
            return reason and (f"{named(behind)}: {reason}" if len(nodes) > 1 else reason)
    return None


def named(numbers: Sequence[int]) -> str:
    if len(numbers) == 1:
        return f"node {numbers[0]}"
    if len(numbers) > 8:
        return f"nodes {', '.join(map(str, numbers[:6]))} and {len(numbers) - 6} more"
    return f"nodes {', '.join(map(str, numbers[:-1]))} and {numbers[-1]}"
