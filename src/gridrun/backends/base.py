"""What the server asks of a backend. A backend only places agents; all else lives above it."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points

from gridrun.spec.errors import NotFound
from gridrun.spec.home import Home
from gridrun.spec.protocol import Launch
from gridrun.spec.run import Allocation, Needs


@dataclass(frozen=True, kw_only=True)
class BackendContext:
    home: Home
    on_change: Callable[[], None]  # to call, from any thread, when `observe` has news
    variables: Mapping[str, str]  # for the processes that it starts on this machine


@dataclass(frozen=True)
class Wait:
    reason: str
    lacks: frozenset[str]  # of "cpus", "memory" and "gpus", those that the end of our work frees


class Phase(enum.Enum):
    RUNNING = "running"
    ENDED = "ended"


@dataclass(frozen=True)
class Observation:
    phase: Phase
    reason: str | None = None  # why it ended, for when the agent did not say


class Backend(ABC):
    """`describe`, `resolve` and `forget` are called from any thread, the rest by the reconciler."""

    @abstractmethod
    def __init__(self, context: BackendContext) -> None: ...

    @abstractmethod
    def describe(self) -> str:
        """What the cluster has, in a line."""

    @abstractmethod
    def resolve(self, needs: Needs) -> Needs:
        """`needs` with this cluster's defaults. Raises Refused if they can never be met."""

    @abstractmethod
    def admit(self, needs: Needs, held: Sequence[Allocation], *, alone: bool) -> Allocation | Wait:
        """What an Experiment gets beside those that are placed. Changes nothing.

        `alone` says that its Run has no other.
        """

    @abstractmethod
    def launch(self, launch: Launch) -> None:
        """Have an agent start on a Placement. Launching it again does nothing."""

    @abstractmethod
    def observe(self) -> dict[str, Observation]:
        """Every Placement that was launched and not released, by an earlier server too.

        Once one is ENDED, none of its processes is left.
        """

    @abstractmethod
    def kill(self, placement: str) -> None:
        """End a Placement without asking its agent. Harmless if it is over or unknown."""

    @abstractmethod
    def release(self, placement: str) -> None:
        """The server is done with this Placement, so `observe` can leave it out."""

    @abstractmethod
    def forget(self, run: str) -> None:
        """The Run is deleted: remove what was kept for it."""

    @abstractmethod
    def close(self) -> None:
        """The server is stopping. What runs goes on."""


def load_backend(kind: str, context: BackendContext) -> Backend:
    for entry in entry_points(group="gridrun.backends", name=kind):
        backend: Backend = entry.load()(context)
        return backend
    raise NotFound(f"No backend named {kind!r} is installed. Install gridrun again.")
