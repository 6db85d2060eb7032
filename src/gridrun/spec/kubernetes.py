"""The settings of a Kubernetes cluster. They are stored as JSON: a new one needs a default."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


def _setting(default: object, metavar: str | None, help: str = "") -> Any:
    """It is a flag too, unless `metavar` is None. With FILE, the flag names a file of the value."""
    facts = {"metavar": metavar, "help": help}
    if isinstance(default, type):
        factory: Callable[[], object] = default
        return dataclasses.field(default_factory=factory, metadata=facts)
    return dataclasses.field(default=default, metadata=facts)


@dataclass(frozen=True, kw_only=True)
class KubernetesSettings:
    # The cluster's secret is a kubeconfig of one context, as JSON, that names no file. With no
    # secret and no api_server, the server uses the service account of its own pod.
    api_server: str = _setting("", None)
    namespace: str = _setting("", "NAME", "Where Jobs go. [default: the context's]")
    agent_image: str = _setting("", "IMAGE", "The image built from deploy/, for the agent.")
    server_url: str = _setting("", "URL", "Where pods reach the server. [default: its --url]")
    server_ca: str = _setting("", "FILE", "An authority that pods should trust for the server.")
    teams: list[str] = _setting(list, "TEAM", "A team that may use it. [default: all]")
    team_namespaces: dict[str, str] = _setting(dict, "TEAM=NAME", "A team's own namespace.")
    service_account: str = _setting("", "NAME", "The service account of pods.")
    pull_secrets: list[str] = _setting(list, "NAME", "A Secret with which to pull images.")
    pod_template: dict[str, Any] = _setting(dict, "FILE", "A YAML pod that every pod starts from.")
    queue: str = _setting("", "NAME", "Kueue's local queue for Jobs.")
    spot_selector: dict[str, str] = _setting(
        dict, "LABEL=VALUE", "What marks spot nodes. [default: the clouds' own labels]"
    )
    instance_types: list[dict[str, Any]] = _setting(
        list, "FILE", "A YAML list of types that the cluster can add, though it has none now."
    )
    images: dict[str, str] = _setting(
        dict, "FRAMEWORK=IMAGE", "The image for a --framework, or with `default`, for none."
    )
    registry: str = _setting("", "HOST/PATH", "Where images built from Dockerfiles go.")
    registry_secret: str = _setting("", "NAME", "A Secret with which to push there.")
    builder_image: str = _setting("", "IMAGE", "What builds them.")
    cache_path: str = _setting(
        "/var/lib/gridrun", "PATH|none", "A folder of each node, for Datastores and environments."
    )
    cache_limit: str = _setting("", "SIZE", "For a node's Datastores. [default: half of its room]")
    fuse: bool = _setting(False, "on|off", "Allow a privileged sidecar, for lazy mounts.")
    limits: bool = _setting(False, "on|off", "Give every pod limits, as some quotas demand.")
    max_pending: int = _setting(16, "N", "How many like pods of a user may wait for nodes at once.")
    gather_timeout: str = _setting("10m", "TIME", "How long a group waits for its last node.")
