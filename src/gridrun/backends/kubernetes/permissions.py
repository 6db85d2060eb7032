"""All that the server must be allowed on a cluster, and the checks that ask for it."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from gridrun.backends.kubernetes.api import Api, dig
from gridrun.spec.clusters import Check

# The first with a sidecar container, and with a Job whose pods fail one by one.
OLDEST_VERSION = (1, 29)


class Permission(NamedTuple):
    group: str
    resource: str
    verbs: tuple[str, ...]
    is_cluster_wide: bool = False


PERMISSIONS = (
    Permission("batch", "jobs", ("create", "delete", "list", "watch")),
    Permission("", "pods", ("delete", "list", "watch")),
    Permission("", "secrets", ("create",)),
    Permission("", "events", ("list", "watch")),
    Permission("", "nodes", ("list", "watch"), is_cluster_wide=True),
)


def check_version(api: Api) -> Check:
    version = str(api.send("GET", "/version").get("gitVersion"))
    found = re.match(r"v(\d+)\.(\d+)", version)
    detail = f"Kubernetes {version} answers at {api.address}."
    if found and (int(found[1]), int(found[2])) < OLDEST_VERSION:
        needed = ".".join(map(str, OLDEST_VERSION))
        return {"name": "api", "status": "failed", "detail": f"{detail} Upgrade it to {needed}."}
    return {"name": "api", "status": "ok", "detail": detail}


def check_namespace(api: Api, namespace: str) -> Check:
    name = f"namespace {namespace}"
    if lacking := _lacking(api, (p for p in PERMISSIONS if not p.is_cluster_wide), namespace):
        detail = f"In the {name}, the server may not {lacking}. Give its account a Role for that."
        return {"name": name, "status": "failed", "detail": detail}
    return {"name": name, "status": "ok", "detail": "The server may do all that it needs."}


def check_nodes(api: Api) -> Check:
    if lacking := _lacking(api, (p for p in PERMISSIONS if p.is_cluster_wide), None):
        detail = (
            f"The server may not {lacking}, so it knows only the machines of --instance_types. "
            "Give its account a ClusterRole for that."
        )
        return {"name": "nodes", "status": "warning", "detail": detail}
    return {"name": "nodes", "status": "ok", "detail": "The server may see the nodes."}


def _lacking(api: Api, permissions: Iterable[Permission], namespace: str | None) -> str:
    def is_allowed(one: Permission, verb: str) -> bool:
        asked = {"group": one.group, "resource": one.resource, "verb": verb, "namespace": namespace}
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        answer = api.send("POST", path, {"spec": {"resourceAttributes": asked}})
        return bool(dig(answer, "status", "allowed"))

    denied = {
        one.resource: [verb for verb in one.verbs if not is_allowed(one, verb)]
        for one in permissions
    }
    return "; ".join(f"{', '.join(verbs)} {what}" for what, verbs in denied.items() if verbs)
