"""One context of the user's kubeconfig, made to stand alone, so that a server can keep it."""

import base64
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gridrun.client.yaml_files import read_yaml
from gridrun.spec.errors import ConfigError, NotFound

_SECTIONS = {"contexts": "context", "clusters": "cluster", "users": "user"}
_FILES = ("certificate-authority", "client-certificate", "client-key")

# Each entry's content, and the folder from which its paths count.
_Entries = dict[str, dict[str, tuple[dict[str, Any], Path]]]


class Context(NamedTuple):
    name: str
    api_server: str
    namespace: str
    kubeconfig: str  # as JSON
    command: str | None  # that it runs to get a token


def read_context(name: str | None, file: Path | None, variables: Mapping[str, str]) -> Context:
    """As kubectl finds it: of several files, the first to give a thing wins."""
    listed = [Path(one) for one in variables.get("KUBECONFIG", "").split(os.pathsep) if one]
    paths = [file] if file else listed or [Path(os.path.expanduser("~/.kube/config"))]
    if not (present := [path for path in paths if file or os.path.exists(path)]):
        raise ConfigError(f"There is no kubeconfig at {paths[0]}. Give one with --kubeconfig.")
    entries, current = _merged(present)
    if not (name := name or current):
        raise ConfigError(f"{present[0]} has no current context. Give one with --context.")
    if name not in entries["contexts"]:
        known = ", ".join(sorted(entries["contexts"])) or "none"
        raise NotFound(f"There is no context {name!r} in {present[0]}. It has: {known}.")
    context = entries["contexts"][name][0]
    cluster, user = (_inlined(entries, kind, context, name) for kind in ("cluster", "user"))
    if not isinstance(server := cluster.get("server"), str):
        raise ConfigError(f"The cluster of the context {name} has no server. Mend the kubeconfig.")
    namespace = str(context.get("namespace") or "default")
    alone = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
    }
    command = user["exec"].get("command") if isinstance(user.get("exec"), dict) else None
    return Context(name, server, namespace, json.dumps(alone), command)


def _merged(paths: list[Path]) -> tuple[_Entries, str | None]:
    entries: _Entries = {section: {} for section in _SECTIONS}
    current = None
    for path in paths:
        document = read_yaml(path) or {}
        try:
            current = current or document.get("current-context")
            for section, key in _SECTIONS.items():
                for entry in document.get(section) or ():
                    content = dict(entry.get(key) or {})
                    entries[section].setdefault(str(entry["name"]), (content, path.parent))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ConfigError(
                f"{path} is no kubeconfig. `kubectl config view` shows one."
            ) from error
    return entries, str(current) if current else None


def _inlined(entries: _Entries, kind: str, context: Mapping[str, Any], name: str) -> dict[str, Any]:
    if (found := entries[f"{kind}s"].get(str(context.get(kind)))) is None:
        raise ConfigError(f"The context {name} names a {kind} that the kubeconfig lacks.")
    content, folder = found
    content = {key: value for key, value in content.items() if key != "extensions"}
    try:
        for key in _FILES:
            if (path := content.pop(key, None)) and f"{key}-data" not in content:
                data = (folder / str(path)).read_bytes()
                content[f"{key}-data"] = base64.b64encode(data).decode()
        if path := content.pop("tokenFile", None):
            content["token"] = (folder / str(path)).read_text(errors="replace").strip()
    except OSError as error:
        raise ConfigError(
            f"Cannot read {error.filename}, which the context {name} needs: {error.strerror}."
        ) from error
    return content
