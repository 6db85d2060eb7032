"""What a server and an agent say to each other. AGENT_PROTOCOL is its version."""

from dataclasses import dataclass, field
from typing import Literal

from gridrun.spec.run import Allocation, RunSpec
from gridrun.spec.states import State

Stream = Literal["build", "run"]

# Why an Attempt failed, where another might not: by its own doing, or by its machine's.
Cause = Literal["script", "preempted", "lost"]

# In the environment of all that a Placement starts, so that a process that got away can be found.
PLACEMENT_VARIABLE = "GRID_PLACEMENT_ID"


@dataclass(frozen=True, kw_only=True)
class Launch:
    """All that a backend hands to an agent."""

    placement: str
    run: str
    server: str  # a URL, or `unix:PATH`
    token: str
    cloud: str | None = None  # "aws" or "gcp", if the machine can get that cloud's spot notices
    metadata_address: str | None = None  # where, if not at the cloud's usual address


@dataclass(frozen=True, kw_only=True)
class Claim:
    protocol: int
    agent: str  # the first agent to claim a node has it; any other is refused
    machine: str | None = None
    knows_run: bool = False  # it has the Briefing from an earlier Placement
    is_built: bool = False  # and its environment too


@dataclass(frozen=True, kw_only=True)
class Briefing:
    """What all Experiments of a Run share."""

    run_name: str
    owner: str
    team: str
    spec: RunSpec
    variables: dict[str, str]
    masked: list[str] = field(default_factory=list)  # values to hide in all output
    files: dict[str, str] = field(default_factory=dict)  # content, by the variable for its path


@dataclass(frozen=True, kw_only=True)
class Assignment:
    experiment_id: str
    experiment_name: str
    attempt: int
    args: list[str]
    allocation: Allocation
    heartbeat_seconds: float
    briefing: Briefing | None = None
    resume_from: str | None = None  # a sync of an earlier Attempt
    resumed_attempt: int | None = None
    seconds_used: float = 0  # of --max_time
    round: int = 0  # how often the Run was retried by hand; a failed build is tried once in each


@dataclass(frozen=True, kw_only=True)
class Orders:
    """The answer to a heartbeat."""

    stop: bool = False
    preempt: bool = False


@dataclass(frozen=True, kw_only=True)
class Built:
    packages: dict[str, str] | None = None


@dataclass(frozen=True, kw_only=True)
class LogTail:
    """The last bytes of a log ride with the final report, which saves a request."""

    stream: Stream
    offset: int
    base64: str


@dataclass(frozen=True, kw_only=True)
class Outcome:
    state: State
    reason: str | None = None
    exit_code: int | None = None
    cause: Cause | None = None


@dataclass(frozen=True, kw_only=True)
class Report:
    outcome: Outcome
    artifacts: str | None = None  # a snapshot that is stored and is no sync yet
    resumable: bool = True  # false if a kill may have cut off a file of it
    damaged_sync: str | None = None  # the one that it could not go on from
    seconds: float = 0
    notes: list[str] = field(default_factory=list)
    logs: list[LogTail] = field(default_factory=list)
