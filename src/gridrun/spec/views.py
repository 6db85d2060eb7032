"""The JSON that the API and `grid -o json` give. Fields may be added, never changed."""

from typing import NotRequired, TypedDict

# A Run's JSON lists more Experiments than this only when all are asked for.
LISTED_EXPERIMENTS = 1000


class ExperimentView(TypedDict):
    name: str
    state: str
    reason: str | None
    exit_code: int | None
    attempts: int
    args: list[str]
    params: dict[str, str]
    metrics: dict[str, float | None]
    cost: float | None
    notes: list[str]
    started_at: str | None
    finished_at: str | None
    seconds: float | None
    last_line: NotRequired[str]


class CodeView(TypedDict):
    root: str
    start_folder: str
    repo: str | None
    commit: str | None
    dirty: bool


class EnvironmentView(TypedDict):
    python: str | None
    dependency_file: str | None
    built: bool
    variables: dict[str, str]
    packages: dict[str, str]


class ResourcesView(TypedDict):
    cpus: float
    gpus: float | None
    memory: int | None


class RunSummary(TypedDict):
    name: str
    state: str
    reason: str | None
    cost: float | None
    best: str | None
    counts: dict[str, int]
    command: list[str]
    cluster: str
    owner: str | None
    created_at: str | None
    finished_at: str | None
    seconds: float | None


class RunView(RunSummary):
    strategy: str
    seed: int | None
    resources: ResourcesView
    code: CodeView
    environment: EnvironmentView
    experiments: list[ExperimentView]
    truncated: bool


class RunChanges(TypedDict):
    """The Experiments that moved since a cursor, and those that are placed."""

    run: RunSummary
    cursor: int
    more: bool
    experiments: list[ExperimentView]


class LogPart(TypedDict):
    """One stream of one node of one Placement."""

    id: str
    attempt: int
    node: int
    stream: str
    size: int


class LogIndex(TypedDict):
    finished: bool
    reason: str | None
    parts: list[LogPart]


class ArtifactSet(TypedDict):
    """The newest stored artifacts of one Experiment."""

    experiment: str
    snapshot: str
    files: int
    bytes: int
    location: str
