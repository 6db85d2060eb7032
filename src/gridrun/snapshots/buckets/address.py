"""Where a prefix is, without the secrets that open it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlsplit

from gridrun.snapshots.buckets.settings import aws_profile, azure_connection, first_set
from gridrun.spec.errors import InvalidInput

_SCHEMES = ("s3", "gs", "az")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


@dataclass(frozen=True, kw_only=True)
class BucketAddress:
    """Stored as JSON: it holds no secret, and a new field needs a default."""

    url: str
    endpoint: str | None = None
    region: str | None = None
    account: str | None = None

    @property
    def scheme(self) -> str:
        return self.url.partition("://")[0]

    @property
    def bucket(self) -> str:
        return self.url.split("/")[2]

    @property
    def prefix(self) -> str:
        return "/".join(self.url.split("/")[3:])

    def url_of(self, key: str) -> str:
        return f"{self.url}/{key}" if key else self.url


class ObjectInfo(NamedTuple):
    """`key` is relative to the prefix. `etag` has no quotes."""

    key: str
    size: int
    mtime_ns: int
    etag: str


def is_bucket_url(text: str) -> bool:
    scheme, separator, _ = text.partition("://")
    return bool(separator) and scheme.lower() in _SCHEMES


def locate(url: str, variables: Mapping[str, str], *, endpoint: str | None = None) -> BucketAddress:
    """Settle what `url` means, with no request. Its path is literal: `%20` is three characters."""
    url = _normalised(url)
    if url.startswith("s3"):
        return _locate_s3(url, variables, endpoint)
    if url.startswith("az"):
        return _locate_azure(url, variables, endpoint)
    emulator = variables.get("STORAGE_EMULATOR_HOST")
    if emulator and "://" not in emulator:
        emulator = f"http://{emulator}"
    return BucketAddress(url=url, endpoint=_checked_endpoint(endpoint or emulator))


def path_fault(path: str) -> str | None:
    """Why no tree of files can hold an object of this name, if none can."""
    parts = path.split("/")
    if "" in parts:
        return "its name has an empty part"
    if "." in parts or ".." in parts:
        return "its name has a part that is `.` or `..`"
    if re.search(r"[\x00\ud800-\udfff]", path):
        return "its name is not UTF-8 text"
    return None


def has_control_character(path: str) -> bool:
    """obstore refuses such a name."""
    return _CONTROL.search(path) is not None


def shown(text: str) -> str:
    """`text` on one line, for a message."""
    return text if text.isprintable() else repr(text)


def _normalised(url: str) -> str:
    if not is_bucket_url(url):
        raise InvalidInput("A bucket's URL starts with s3://, gs:// or az://.")
    scheme, _, rest = url.partition("://")
    scheme = scheme.lower()
    bucket, _, prefix = rest.partition("/")
    # The URL is not quoted, since a password in it is one way to get here.
    if not re.fullmatch(r"[A-Za-z0-9$][A-Za-z0-9._-]{0,254}", bucket):
        raise InvalidInput(
            f"The URL names no valid bucket. Write {scheme}://BUCKET/PREFIX, "
            "and give credentials and an endpoint apart from it."
        )
    prefix = prefix.rstrip("/")
    if prefix and (fault := path_fault(prefix)):
        raise InvalidInput(f"Cannot use {shown(url)}: {fault}.")
    return f"{scheme}://{bucket}/{prefix}".removesuffix("/")


def _locate_s3(url: str, variables: Mapping[str, str], endpoint: str | None) -> BucketAddress:
    profile = aws_profile(variables) or {}
    endpoint = (
        endpoint
        or first_set(variables, "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
        or profile.get("endpoint_url")
    )
    region = first_set(variables, "AWS_REGION", "AWS_DEFAULT_REGION") or profile.get("region")
    if region and not re.fullmatch(r"[\w-]+", region, re.ASCII):
        raise InvalidInput(f"{region!r} is no region. Set AWS_REGION to one such as us-east-1.")
    return BucketAddress(url=url, endpoint=_checked_endpoint(endpoint), region=region or None)


def _locate_azure(url: str, variables: Mapping[str, str], endpoint: str | None) -> BucketAddress:
    connection = azure_connection(variables)
    account = connection.get("accountname") or first_set(
        variables, "AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"
    )
    endpoint = endpoint or connection.get("blobendpoint") or variables.get("AZURE_STORAGE_ENDPOINT")
    if not endpoint and account and (suffix := connection.get("endpointsuffix")):
        endpoint = f"https://{account}.blob.{suffix}"
    endpoint = _checked_endpoint(endpoint)
    if not account and endpoint:
        # An emulator has the account in the path, and the service has it in the host name.
        parts = urlsplit(endpoint)
        account = parts.path.strip("/") or parts.netloc.partition(".")[0]
    if not account or not account.isalnum():
        raise InvalidInput(
            f"{shown(url)} needs the name of its storage account. "
            "Set AZURE_STORAGE_ACCOUNT_NAME or AZURE_STORAGE_CONNECTION_STRING."
        )
    return BucketAddress(url=url, endpoint=endpoint, account=account)


def _checked_endpoint(endpoint: str | None) -> str | None:
    if not endpoint:
        return None
    host = r"([\w.-]+|\[[0-9a-fA-F:]+\])"
    match = re.fullmatch(rf"https?://{host}(?::(\d+))?(/[\w./~-]*)?", endpoint, re.ASCII)
    if not match or int(match[2] or 0) > 65535:
        raise InvalidInput(
            "The bucket's endpoint is malformed. "
            "Write it as https://HOST[:PORT][/PATH], with no password or query."
        )
    return endpoint.rstrip("/")
