"""What our objects and their parts are called."""

import re

PREFIX = "grid-"

# Labels. The server sees only objects that have its cluster's mark.
MARK = "gridrun/cluster"
PLACEMENT = "gridrun/placement"
INDEX = "batch.kubernetes.io/job-completion-index"  # an annotation
QUEUE = "kueue.x-k8s.io/queue-name"

# Containers, beside template.MAIN.
INSTALLER = "grid-agent"
DATA = "grid-data"

# Volumes.
LAUNCHES = "grid-launch"
NODE_CACHE = "grid-node"  # this cluster's folder on the node, or one of the pod's own


def job_name(experiment: str, placement: str) -> str:
    """Short enough for the host name JOB-INDEX, and for a pod's name to start with it."""
    room = 50 - len(PREFIX) - len(placement)
    stem, _, number = re.sub(r"[^a-z0-9]+", "-", experiment.lower()).rpartition("-")
    return f"{PREFIX}{stem[: max(1, room - len(number) - 2)]}-{number}-{placement}"


def label_value(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "-", text)[:63].strip("-_.")
