"""The S3 requests that obstore cannot make.

Its listing drops the slash of a folder marker and ends at the first name that it dislikes. It
cannot ask for a name with a line break, and it does not find out a bucket's region.
"""

import contextlib
import hashlib
import hmac
import http.client
import re
import urllib.request
from collections.abc import Mapping
from datetime import UTC, datetime
from email.message import Message
from email.utils import parsedate_to_datetime
from urllib.parse import quote, unquote_plus, urlsplit
from xml.etree import ElementTree

from gridrun.snapshots.buckets.address import BucketAddress, ObjectInfo
from gridrun.snapshots.buckets.credentials import Credentials
from gridrun.snapshots.buckets.failures import Failure, code_in
from gridrun.snapshots.buckets.objects import object_info
from gridrun.snapshots.buckets.stores import DEFAULT_REGION, SILENCE_SECONDS, endpoint_of

_PAYLOAD = "UNSIGNED-PAYLOAD"


class S3Requests:
    """Every method raises Failure. Keys are whole, from the root of the bucket."""

    def __init__(self, address: BucketAddress, credentials: Credentials) -> None:
        self._bucket_url = f"{endpoint_of(address)}/{address.bucket}"
        self._region = address.region or DEFAULT_REGION
        self._keys = credentials.values
        # With no handler for errors, no redirect carries the signature to another host.
        self._opener = urllib.request.OpenerDirector()
        self._opener.add_handler(urllib.request.ProxyHandler())
        self._opener.add_handler(urllib.request.HTTPHandler())
        self._opener.add_handler(urllib.request.HTTPSHandler())

    def page(self, prefix: str, token: str | None) -> tuple[list[ObjectInfo], str | None]:
        """Up to 1,000 objects, and the token for the next page if there is one."""
        query = {"list-type": "2", "encoding-type": "url", "prefix": prefix}
        if token:
            query["continuation-token"] = token
        _, body = self._send("GET", "", query, {})
        try:
            return _parse_page(body)
        except (ElementTree.ParseError, ValueError, KeyError):
            raise Failure(200, detail="its answer is not an S3 listing") from None

    def head(self, key: str) -> ObjectInfo:
        headers, _ = self._send("HEAD", key, {}, {})
        modified = parsedate_to_datetime(headers["Last-Modified"])
        return object_info(key, int(headers["Content-Length"]), modified, headers["ETag"])

    def get(self, key: str, span: tuple[int, int] | None) -> tuple[str, bytes]:
        """The ETag and the bytes."""
        wanted = {"range": f"bytes={span[0]}-{span[1] - 1}"} if span else {}
        headers, body = self._send("GET", key, {}, wanted)
        if span and "Content-Range" not in headers:
            body = body[span[0] : span[1]]
        return headers.get("ETag", "").strip('"'), body

    def region(self) -> str | None:
        """The bucket's region, which S3 tells even to those whom it refuses."""
        request = urllib.request.Request(self._bucket_url, method="HEAD")
        with (
            contextlib.suppress(OSError, http.client.HTTPException),
            self._opener.open(request, timeout=SILENCE_SECONDS) as answer,
        ):
            region: str = answer.headers.get("x-amz-bucket-region", "")
            if re.fullmatch(r"[a-z0-9-]+", region):
                return region
        return None

    def _send(
        self, method: str, key: str, query: Mapping[str, str], headers: dict[str, str]
    ) -> tuple[Message, bytes]:
        url = f"{self._bucket_url}/{quote(key)}" if key else self._bucket_url
        if query:
            url += "?" + "&".join(f"{name}={quote(query[name], safe='')}" for name in sorted(query))
        if self._keys:
            headers = sign(method, url, headers, self._keys, self._region, datetime.now(UTC))
        request = urllib.request.Request(url, method=method, headers=headers)
        try:
            with self._opener.open(request, timeout=SILENCE_SECONDS) as answer:
                body = answer.read()
        except (OSError, http.client.HTTPException) as error:
            raise Failure.of_connection(str(error)) from None
        if answer.status >= 300:
            raise Failure(answer.status, code_in(body.decode(errors="replace")))
        return answer.headers, body


def sign(
    method: str,
    url: str,
    headers: Mapping[str, str],
    keys: Mapping[str, str],
    region: str,
    now: datetime,
) -> dict[str, str]:
    """`headers` with AWS Signature Version 4, for a URL whose query is sorted."""
    parts = urlsplit(url)
    stamp = now.strftime("%Y%m%dT%H%M%SZ")
    signed = {
        **headers,
        "host": parts.netloc,
        "x-amz-content-sha256": _PAYLOAD,
        "x-amz-date": stamp,
    }
    if "token" in keys:
        signed["x-amz-security-token"] = keys["token"]
    names = ";".join(sorted(signed))
    lines = "".join(f"{name}:{signed[name]}\n" for name in sorted(signed))
    request = "\n".join([method, parts.path, parts.query, lines, names, _PAYLOAD])
    scope = f"{stamp[:8]}/{region}/s3/aws4_request"
    text = f"AWS4-HMAC-SHA256\n{stamp}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    digest = f"AWS4{keys['secret_access_key']}".encode()
    for step in [*scope.split("/"), text]:
        digest = hmac.digest(digest, step.encode(), "sha256")
    signed["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={keys['access_key_id']}/{scope}, "
        f"SignedHeaders={names}, Signature={digest.hex()}"
    )
    return signed


def _parse_page(body: bytes) -> tuple[list[ObjectInfo], str | None]:
    root = ElementTree.fromstring(body)
    token = root.findtext("{*}NextContinuationToken")
    truncated = root.findtext("{*}IsTruncated") == "true"
    if not root.tag.endswith("ListBucketResult") or (truncated and not token):
        raise ValueError
    encoded = root.findtext("{*}EncodingType") == "url"
    objects = []
    for entry in root.iterfind("{*}Contents"):
        fields = {child.tag.rpartition("}")[2]: child.text or "" for child in entry}
        key = unquote_plus(fields["Key"], errors="surrogateescape") if encoded else fields["Key"]
        modified = datetime.fromisoformat(fields["LastModified"])
        objects.append(object_info(key, int(fields["Size"]), modified, fields.get("ETag")))
    return objects, token if truncated else None
