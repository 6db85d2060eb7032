"""The cluster that this machine's commands mean, for each server."""

import contextlib
import json
import os

from gridrun.client import remote
from gridrun.spec.home import Home
from gridrun.spec.host import write_private
from gridrun.spec.wire import encode

_FORMAT = 1


def current() -> str | None:
    """None leaves it to the server."""
    if named := os.environ.get("GRID_CLUSTER"):
        return named
    contexts = _all()
    return contexts.get(_server()) if contexts else None


def choose(name: str | None) -> None:
    home = Home.from_environment()
    contexts = {server: one for server, one in (_all() | {_server(): name}).items() if one}
    home.folder(home.cluster_contexts.parent.name)
    write_private(home.cluster_contexts, encode({"format": _FORMAT, "contexts": contexts}))


def _all() -> dict[str, str]:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return dict(json.loads(Home.from_environment().cluster_contexts.read_bytes())["contexts"])
    return {}


def _server() -> str:
    login = remote.chosen()
    return login.url.rstrip("/") if login else ""
