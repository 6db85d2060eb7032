"""A Run as it is submitted and stored. These values are stored: a new field needs a default."""

import math
from dataclasses import dataclass, field

from gridrun.spec.datastores import Attachment
from gridrun.spec.environment import EnvironmentPlan
from gridrun.spec.errors import InvalidInput
from gridrun.spec.left_out import LeftOut
from gridrun.spec.units import count, format_size

LOCAL = "local"
DEFAULT_GRACE = 30.0
LONGEST_GRACE = 86400
MOST_RETRIES = 1000

# What runs a script, by its ending in lower case.
INTERPRETERS = {".py": "python", ".sh": "bash", ".jl": "julia", ".r": "Rscript"}

# How many folders above the working folder are the Experiment's own.
PRIVATE_PARENTS = 2


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What each Experiment asks of its machine."""

    cpus: float = 1  # 0 is the whole machine
    gpus: float | None = None  # None leaves it to the cluster
    memory: int | None = None
    scratch: int | None = None
    visible_gpus: str | None = None  # the caller's CUDA_VISIBLE_DEVICES

    def check(self) -> None:
        for flag, amount in (("--cpus", self.cpus), ("--gpus", self.gpus or 0)):
            if not math.isfinite(amount) or not (amount == 0 or 0.01 <= amount <= 1e6):
                raise InvalidInput(f"{flag} is {amount:g}. Give 0, or a number from 0.01 up.")
        if self.gpus and self.gpus > 1 and self.gpus % 1:
            raise InvalidInput(
                f"--gpus is {self.gpus:g}, but only a single GPU can be shared. "
                "Give a whole number, or a fraction below 1."
            )
        if self.memory is not None and self.memory <= 0:
            raise InvalidInput("--memory is 0. Give a size such as 16G, or leave it out.")

    def __str__(self) -> str:
        parts = [count(self.cpus, "CPU") if self.cpus else "every CPU"]
        if self.gpus is not None:
            parts.append(count(self.gpus, "GPU") if self.gpus else "no GPU")
        if self.memory:
            parts.append(f"{format_size(self.memory)} of memory")
        return ", ".join(parts)


@dataclass(frozen=True, kw_only=True)
class Allocation:
    """What a Placement holds of its machine."""

    cpus: float
    threads: int
    memory: int = 0
    gpus: dict[str, float] = field(default_factory=dict)  # the share of each, by id
    instance_type: str = LOCAL


@dataclass(frozen=True, kw_only=True)
class Mount:
    source: str  # absolute
    path: str  # absolute, or relative to the folder where the script starts
    read_only: bool = False


@dataclass(frozen=True, kw_only=True)
class Code:
    snapshot: str
    digest: str  # of the content, whatever its times
    root: str  # where the tree was on the caller's machine
    start_folder: str = ""
    repo: str | None = None
    commit: str | None = None
    dirty: bool = False
    left_out: list[LeftOut] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Search:
    strategy: str
    num_trials: int | None = None
    seed: int | None = None
    max_parallel: int | None = None


@dataclass(frozen=True, kw_only=True)
class ActionLists:
    build_start: tuple[str, ...] = ()
    build_end: tuple[str, ...] = ()
    experiment_start: tuple[str, ...] = ()
    experiment_end: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Recovery:
    auto_resume: bool = False
    resume_args: tuple[str, ...] = ()
    retries: int = 0
    max_time: float | None = None  # seconds for each Experiment, over all its Attempts

    @property
    def restores(self) -> bool:
        """Whether an Attempt gets the last one's files. Else it starts clean."""
        return self.auto_resume or bool(self.resume_args)


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    format: int = 1
    script: str
    args: list[str]  # with the sweeps as typed
    search: Search
    needs: Needs
    code: Code
    environment: EnvironmentPlan
    cluster: str = LOCAL
    actions: ActionLists = ActionLists()
    env: dict[str, str | None] = field(default_factory=dict)  # None is forwarded, and secret
    secrets: tuple[str, ...] = ()  # by name; an Attempt gets the values as they are then
    credentials: tuple[str, ...] = ()
    mounts: list[Mount] = field(default_factory=list)
    datastores: list[Attachment] = field(default_factory=list)
    scratch_path: str | None = None
    grace: float = DEFAULT_GRACE
    recovery: Recovery = Recovery()
    umask: int = 0o022
    limits: dict[str, int] = field(default_factory=dict)  # the caller's, as `ulimit` sets them

    @property
    def builds(self) -> bool:
        actions = self.actions
        return bool(self.environment.needs_build or actions.build_start or actions.build_end)


@dataclass(frozen=True, kw_only=True)
class Submission:
    id: str  # chosen by the client, so that sending it twice makes one Run
    name: str | None
    name_stem: str
    spec: RunSpec
    variables: dict[str, str]  # the caller's; they never enter the database
