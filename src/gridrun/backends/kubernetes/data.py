"""Adds a Run's Datastores to its pod."""

from gridrun.backends.base import Work
from gridrun.backends.kubernetes import names, scheduling
from gridrun.backends.kubernetes.api import Object
from gridrun.backends.kubernetes.security import confined
from gridrun.spec import container
from gridrun.spec.kubernetes import KubernetesSettings

# The sidecar's exit status where another pod might do better.
TRY_AGAIN = 75


def attach(pod: Object, work: Work, settings: KubernetesSettings) -> None:
    """Changes `pod`, a pod's spec whose only container is the user's."""
    if not work.spec.datastores:
        return
    main = pod["containers"][0]
    pod["initContainers"].append(
        {
            "name": names.DATA,
            "image": settings.agent_image,
            "command": ["python", "-m", "gridrun.agent.data_pod"],
            "restartPolicy": "Always",
            "env": [one for one in main["env"] if one["name"] == container.NODE_VARIABLE],
            "resources": scheduling.helper_resources(settings),
            "securityContext": confined(),
            "volumeMounts": [
                {"name": names.LAUNCHES, "mountPath": container.LAUNCHES, "readOnly": True}
            ],
        }
    )
