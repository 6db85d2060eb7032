"""gridrun's Python SDK. `__all__` is all that is public; every module below is private."""

import importlib

# Spelt out, as `typing` would be the slowest import of an agent's supervisor.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridrun.client.sdk.artifacts import Artifact, download_artifacts, list_artifacts
    from gridrun.client.sdk.clusters import get_instance_types, list_clusters
    from gridrun.client.sdk.datastores import Datastore, list_datastores
    from gridrun.client.sdk.experiments import Experiment
    from gridrun.client.sdk.runs import Run, list_runs
    from gridrun.client.sdk.sessions import Session, list_sessions
    from gridrun.client.sdk.settings import Actions, Resources, ScratchSpace
    from gridrun.client.sdk.signing_in import login
    from gridrun.spec.errors import GridError
    from gridrun.spec.version import VERSION as __version__

__all__ = [
    "Actions",
    "Artifact",
    "Datastore",
    "Experiment",
    "GridError",
    "Resources",
    "Run",
    "ScratchSpace",
    "Session",
    "__version__",
    "download_artifacts",
    "get_instance_types",
    "list_artifacts",
    "list_clusters",
    "list_datastores",
    "list_runs",
    "list_sessions",
    "login",
]

_MODULES = {
    "client.sdk.artifacts": ("Artifact", "download_artifacts", "list_artifacts"),
    "client.sdk.clusters": ("get_instance_types", "list_clusters"),
    "client.sdk.datastores": ("Datastore", "list_datastores"),
    "client.sdk.experiments": ("Experiment",),
    "client.sdk.runs": ("Run", "list_runs"),
    "client.sdk.sessions": ("Session", "list_sessions"),
    "client.sdk.settings": ("Actions", "Resources", "ScratchSpace"),
    "client.sdk.signing_in": ("login",),
    "spec.errors": ("GridError",),
}


def __getattr__(name: str) -> object:
    if name == "__version__":
        return importlib.import_module("gridrun.spec.version").VERSION
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"gridrun.{module}"), name)
    raise AttributeError(f"module 'gridrun' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
