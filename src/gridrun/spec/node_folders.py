"""Where each node's artifacts lie below their Experiment, in downloads, lists and links."""

import re

from gridrun.spec.views import ArtifactSet

# Some file systems ignore case.
_IN_A_NODE_FOLDER = re.compile(r"node-[0-9]+(/|\Z)", re.IGNORECASE)


def node_folder(one: ArtifactSet, path: str) -> str:
    """Empty for node 0, unless the path could be taken for another node's."""
    is_group = one.get("nodes", 1) > 1  # which an older server does not say
    if one["node"] or (is_group and _IN_A_NODE_FOLDER.match(path)):
        return f"node-{one['node']:d}"
    return ""


def shown_path(one: ArtifactSet, path: str) -> str:
    return f"{folder}/{path}" if (folder := node_folder(one, path)) else path
