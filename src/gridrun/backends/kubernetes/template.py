"""An operator's pod template, and how it joins the pod that we render."""

from collections.abc import Mapping
from typing import Any

from gridrun.backends.kubernetes.api import Object, dig
from gridrun.spec.errors import InvalidInput

MAIN = "main"

_OURS_IN_THE_POD = ("restartPolicy", "nodeName", "hostname", "terminationGracePeriodSeconds")
_OURS_IN_MAIN = ("image", "command", "args")
# In these, the template's list takes the place of ours.
_WHOLE_LISTS = ("add", "drop")
_OBJECTS = (
    ("metadata",),
    ("metadata", "labels"),
    ("metadata", "annotations"),
    ("spec",),
    ("spec", "nodeSelector"),
    ("spec", "affinity"),
    ("spec", "securityContext"),
)
_LISTS = ("containers", "initContainers", "tolerations", "volumes", "imagePullSecrets")


def check(template: Mapping[str, Any], *, uses_node_cache: bool) -> None:
    def refuse(fault: str) -> InvalidInput:
        return InvalidInput(f"The pod template {fault}.")

    if unknown := template.keys() - {"apiVersion", "kind", "metadata", "spec"}:
        raise refuse(f"has the key {min(unknown)[:80]!r}. Write a pod, with `metadata` and `spec`")
    for keys in _OBJECTS:
        if not isinstance(dig(template, *keys), dict | None):
            raise refuse(f"must have keys and values at {'.'.join(keys)}")
    spec = template.get("spec") or {}
    for key in _LISTS:
        items = spec.get(key) or []
        if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
            raise refuse(f"must have a list of objects at spec.{key}")
    if any(one.get("name") != MAIN for one in spec.get("containers") or ()):
        raise refuse(
            f"may have only the container `{MAIN}`, since another would keep the pod alive. "
            "Put a sidecar in initContainers, with `restartPolicy: Always`"
        )
    main: Object = next(iter(spec.get("containers") or ()), {})
    ours = [key for key in _OURS_IN_THE_POD if key in spec]
    if ours := ours + [key for key in _OURS_IN_MAIN if key in main]:
        raise refuse(f"sets {ours[0]}, which gridrun must set. Leave it out")
    if uses_node_cache and dig(spec, "securityContext", "runAsNonRoot"):
        raise refuse("forbids root, whom a node's cache needs. Give --cache_path none")


def applied(pod: Object, template: Mapping[str, Any]) -> Object:
    """The template's single values win, and its lists are added to ours."""
    spec = dict(template.get("spec") or {})
    for_main: Object = next(iter(spec.pop("containers", None) or ()), {})
    metadata = {key: dig(template, "metadata", key) or {} for key in ("labels", "annotations")}
    merged: Object = _merged(pod, {"metadata": metadata, "spec": spec})
    merged["metadata"]["labels"] |= pod["metadata"]["labels"]
    merged["spec"]["containers"] = [_merged(pod["spec"]["containers"][0], for_main)]
    return merged


def _merged(ours: Any, theirs: Any, key: str = "") -> Any:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours | {name: _merged(ours.get(name), one, name) for name, one in theirs.items()}
    if not (isinstance(ours, list) and isinstance(theirs, list)) or key in _WHOLE_LISTS:
        return ours if theirs is None else theirs
    if key == "nodeSelectorTerms":  # a node needs to meet only one term, so each must have both
        return [_merged(our, their) for our in ours for their in theirs]
    return ours + theirs
