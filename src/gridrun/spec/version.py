"""The versions that one part of an installation tells another."""

VERSION = "0.1.0"

# Of the messages between agent and server. It rises when an old agent would misread one.
AGENT_PROTOCOL = 1


def is_newer(version: str, other: str) -> bool:
    if version == other:
        return False
    from packaging.version import Version

    return Version(version) > Version(other)
