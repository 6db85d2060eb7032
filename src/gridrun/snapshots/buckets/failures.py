"""What went wrong with a request, and the words for it.

obstore's messages quote URLs and answers, which can hold a token or a key's id. Only the status
and the provider's error code are taken from them.
"""

import contextlib
import re
from collections.abc import Iterator

from gridrun.snapshots.buckets.address import BucketAddress, shown
from gridrun.snapshots.buckets.credentials import HOW_TO_GIVE, Credentials
from gridrun.snapshots.buckets.stores import endpoint_of
from gridrun.spec.errors import ConfigError, Forbidden, GridError, NotFound, Refused, Unavailable

_CLOSED = "the connection was refused"
_UNKNOWN_HOST = "its name is not known"
_UNTRUSTED = "its certificate is not trusted"
_CONNECTION_FAULTS = {
    r"connection ?refused": _CLOSED,
    r"dns error|name or service|nodename nor|name resolution": _UNKNOWN_HOST,
    r"certificate": _UNTRUSTED,
    r"timed ?out": "it did not answer in time",
}
_BAD_CREDENTIALS = ("ExpiredToken", "InvalidToken", "InvalidTokenId", "InvalidAccessKeyId")


class Failure(Exception):
    """`status` is HTTP's, or 0 if no whole answer came."""

    def __init__(self, status: int, code: str = "", *, detail: str = "") -> None:
        super().__init__(status, code, detail)
        self.status = status
        self.code = code
        self.detail = detail or f"it answered {status} {code}".strip()

    @classmethod
    def of_connection(cls, text: str) -> "Failure":
        known = (why for sign, why in _CONNECTION_FAULTS.items() if re.search(sign, text, re.I))
        return cls(0, detail=next(known, "the connection failed"))

    @property
    def passing(self) -> bool:
        """Whether the same request may work in a few seconds."""
        if self.status == 0:
            return self.detail not in (_CLOSED, _UNKNOWN_HOST, _UNTRUSTED)
        return self.status in (408, 429, 500, 502, 503, 504)

    @property
    def no_object(self) -> bool:
        return self.status == 404 and self.code not in ("NoSuchBucket", "ContainerNotFound")


def code_in(answer: str) -> str:
    match = re.search(r"<Code>(\w{1,64})</Code>", answer)
    return match[1] if match else ""


@contextlib.contextmanager
def as_failures() -> Iterator[None]:
    """Turn obstore's errors into a Failure, or a Refused for a name that it cannot take."""
    from obstore.exceptions import BaseError

    try:
        yield
    except (BaseError, FileNotFoundError) as error:
        text = str(error)
        if name := re.match(r'[^"]*Path "(.*?)"(?: contained|: Encountered)', text, re.S):
            raise Refused(
                f"The bucket has an object named {name[1]!r}, which cannot be read. "
                "Rename it, or choose a prefix without it."
            ) from None
        if status := re.search(r"status code: (\d{3})", text):
            raise Failure(int(status[1]), code_in(text)) from None
        if isinstance(error, FileNotFoundError):
            raise Failure(404) from None
        if "Received redirect" in text:
            raise Failure(301) from None
        if re.search(r"HTTP error|Error performing|request or response body", text):
            # Without the URL, in which a key could pass for a cause.
            raise Failure.of_connection(re.sub(r"https?://\S+", "", text)) from None
        raise Failure(200, detail="its answer was not understood") from None


def explained(failure: Failure, address: BucketAddress, credentials: Credentials) -> GridError:
    url, endpoint = shown(address.url), endpoint_of(address)
    if failure.status == 404:
        return NotFound(
            f"There is no bucket {address.scheme}://{address.bucket} at {endpoint}. "
            "Check its name and the endpoint."
        )
    if failure.status in (401, 403) or failure.code in _BAD_CREDENTIALS:
        return Forbidden(
            f"Access to {url} with {credentials.origin} was refused ({failure.detail}). "
            f"Give credentials that allow it in {HOW_TO_GIVE[address.scheme]}."
        )
    misplaced = failure.status in (301, 307) or failure.code == "AuthorizationHeaderMalformed"
    if misplaced and address.scheme == "s3":
        return ConfigError(f"{url} is in another region. Set AWS_REGION to the bucket's region.")
    if failure.status == 0 or failure.status >= 500 or failure.passing:
        return Unavailable(
            f"Cannot reach {url} at {endpoint}: {failure.detail}. "
            "Check the endpoint and the network, then try again."
        )
    return Refused(f"Cannot use {url} at {endpoint}: {failure.detail}. Check the endpoint.")
