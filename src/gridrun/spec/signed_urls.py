"""What a server and its clients agree on for reading packs straight from the bucket."""

import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

# On answers with a snapshot's bytes. Without it, a client never asks for a signed URL.
OFFER_HEADER = "X-Grid-Signed-Urls"


@dataclass(frozen=True, kw_only=True)
class SignedPack:
    url: str
    seconds: float  # after which a reader must ask again, or the snapshot may be collected
    size: int
    listing_hash: str


def is_loopback(url: str) -> bool:
    """Whether this names the machine of whoever uses it."""
    try:
        host = (urlsplit(url).hostname or "").removesuffix(".")
        if host == "localhost" or host.endswith(".localhost"):
            return True
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def suits(bucket: str, server: str) -> bool:
    """Whether one who reaches the server by this address may be sent to this bucket's.

    A loopback address would be the reader's own, and plain HTTP would undo the server's TLS.
    """
    if server.startswith("unix:") or is_loopback(server):
        return True
    is_weaker = server.startswith("https:") and not bucket.startswith("https:")
    return not (is_loopback(bucket) or is_weaker)
