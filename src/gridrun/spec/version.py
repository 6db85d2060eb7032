"""The versions that one part of an installation tells another."""

VERSION = "0.1.0"

# Of the messages between agent and server. It rises when an old agent would misread one.
AGENT_PROTOCOL = 1

# Of the private routes that clients use. It rises when they change so that one side would misread
# the other. An added route or field needs no rise: a server says when it lacks one.
CLIENT_PROTOCOL = 1
OLDEST_CLIENT_PROTOCOL = 1  # that this server still speaks

# On requests, the client's VERSION and CLIENT_PROTOCOL. On answers, the server's VERSION.
VERSION_HEADER = "Grid-Version"
PROTOCOL_HEADER = "Grid-Protocol"


def is_newer(version: str, other: str) -> bool:
    if version == other:
        return False
    from packaging.version import Version

    try:
        return Version(version) > Version(other)
    except ValueError:
        return False
