"""What a container may do."""

from gridrun.backends.kubernetes.api import Object


def confined(*capabilities: str) -> Object:
    """A security context with no way to more than these capabilities."""
    return {
        "privileged": False,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"], "add": list(capabilities)},
    }
