"""Build obstore's client for a bucket.

obstore fills every setting that it is not given from os.environ, and asks a metadata address when
it finds no credentials. So each setting that says where, or as whom, is given here.
"""

import os
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from gridrun.snapshots.buckets.address import BucketAddress
from gridrun.snapshots.buckets.credentials import Credentials
from gridrun.spec.errors import ConfigError

if TYPE_CHECKING:
    from obstore.store import ObjectStore

DEFAULT_REGION = "us-east-1"
SILENCE_SECONDS = 30
# These outrank a credentials file, and no setting turns them off.
_GOOGLE_OVERRIDES = ("GOOGLE_SERVICE_ACCOUNT", "GOOGLE_BEARER_TOKEN")


def endpoint_of(address: BucketAddress) -> str:
    if address.endpoint:
        return address.endpoint
    if address.scheme == "gs":
        return "https://storage.googleapis.com"
    if address.scheme == "az":
        return f"https://{address.account}.blob.core.windows.net"
    region = address.region or DEFAULT_REGION
    return f"https://s3.{region}.amazonaws.com" + (".cn" if region.startswith("cn-") else "")


def open_store(address: BucketAddress, credentials: Credentials) -> "ObjectStore":
    """A client for the whole bucket. It makes no request until it is used."""
    from obstore.store import AzureStore, GCSStore, S3Store

    endpoint = endpoint_of(address)
    settings: dict[str, Any] = {
        "skip_signature": credentials.kind == "anonymous",
        "client_options": {
            "allow_http": endpoint.startswith("http://"),
            "connect_timeout": timedelta(seconds=5),
            "read_timeout": timedelta(seconds=SILENCE_SECONDS),
            "timeout": timedelta(hours=1),
        },
        "retry_config": {"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
    }
    if credentials.kind == "secret":
        settings["credential_provider"] = lambda: {**credentials.values, "expires_at": None}
    elif credentials.kind == "anonymous":
        # Unused, but it takes the place of the provider that would ask a metadata address.
        blank = {"access_key_id": "", "secret_access_key": "", "token": "", "expires_at": None}
        settings["credential_provider"] = lambda: blank
    elif credentials.kind == "file":
        _refuse_google_overrides(credentials)
        settings.update(credentials.values)

    if address.scheme == "gs":
        return GCSStore(address.bucket, base_url=endpoint, **settings)
    settings["endpoint"] = endpoint
    if address.scheme == "az":
        settings.update(account_name=address.account, use_emulator=False)
        return AzureStore(address.bucket, **settings)
    settings.update(
        aws_endpoint_url_s3=endpoint,
        region=address.region or DEFAULT_REGION,
        virtual_hosted_style_request=False,
        s3_express=False,
        request_payer=False,
        # Not every server that speaks S3 has the bulk call.
        disable_bulk_delete=True,
    )
    return S3Store(address.bucket, **settings)


def _refuse_google_overrides(credentials: Credentials) -> None:
    for name in os.environ:
        if name.startswith(_GOOGLE_OVERRIDES) and not name.endswith("EMAIL"):
            raise ConfigError(f"{name} would be used in place of {credentials.origin}. Unset it.")
