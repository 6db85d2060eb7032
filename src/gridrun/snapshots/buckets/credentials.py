"""Which credentials a set of variables gives. Nothing here reads os.environ or the network."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from gridrun.snapshots.buckets.settings import (
    aws_profile,
    aws_profile_name,
    azure_connection,
    first_set,
    settings_file,
)
from gridrun.spec.errors import ConfigError

CLOUD_IDENTITY = "GRID_CLOUD_IDENTITY"
HOW_TO_GIVE = {
    "s3": "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS",
    "az": "AZURE_STORAGE_CONNECTION_STRING, AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN",
}
PATH_VARIABLES = (
    "HOME",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
)
_AZURE_KEYS = ("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_ACCESS_KEY", "AZURE_STORAGE_KEY")
_AZURE_TOKENS = ("AZURE_STORAGE_SAS_TOKEN", "AZURE_STORAGE_SAS_KEY")
_NEEDED = (
    CLOUD_IDENTITY,
    *PATH_VARIABLES,
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AZURE_STORAGE_ACCOUNT_NAME",
    "AZURE_STORAGE_ACCOUNT",
    "AWS_PROFILE",
    "AWS_DEFAULT_PROFILE",
    "GOOGLE_OAUTH_ACCESS_TOKEN",
    "AZURE_STORAGE_CONNECTION_STRING",
    *_AZURE_KEYS,
    *_AZURE_TOKENS,
)
_INDIRECT_PROFILES = (
    "role_arn",
    "sso_session",
    "sso_start_url",
    "credential_process",
    "login_session",
)


@dataclass(frozen=True)
class Credentials:
    """`origin` says in words where they came from. `values` go by obstore's names."""

    kind: Literal["anonymous", "machine", "secret", "file"]
    origin: str
    values: Mapping[str, str] = field(default_factory=dict, repr=False)


def credentials_of(variables: Mapping[str, str]) -> dict[str, str]:
    """The variables that a Bucket reads. HOME is one, since the providers' files lie there."""
    return {name: variables[name] for name in _NEEDED if variables.get(name)}


def choose_credentials(scheme: str, variables: Mapping[str, str]) -> Credentials:
    if given := {"s3": _aws, "gs": _google, "az": _azure}[scheme](variables):
        return given
    if variables.get(CLOUD_IDENTITY) == "1":
        return Credentials("machine", "this machine's cloud identity")
    return Credentials("anonymous", "no credentials")


def _aws(variables: Mapping[str, str]) -> Credentials | None:
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    if first_set(variables, *names[:2]):
        return _aws_keys("the key in AWS_ACCESS_KEY_ID", variables, names)
    name = aws_profile_name(variables)
    profile = aws_profile(variables)
    if profile is None and name != "default":
        raise ConfigError(
            f"The AWS profile {name!r} is in neither ~/.aws/credentials nor ~/.aws/config. "
            "Correct or unset AWS_PROFILE."
        )
    profile = profile or {}
    if indirect := next((key for key in _INDIRECT_PROFILES if key in profile), None):
        raise ConfigError(
            f"The AWS profile {name!r} uses {indirect}, and only static keys are supported. "
            'Run `eval "$(aws configure export-credentials --format env)"` first, '
            "or set AWS_CONFIG_FILE=/dev/null for a public bucket."
        )
    in_file = tuple(name.lower() for name in names)
    if first_set(profile, *in_file[:2]):
        return _aws_keys(f"the AWS profile {name!r}", profile, in_file)
    return None


def _aws_keys(origin: str, source: Mapping[str, str], names: tuple[str, ...]) -> Credentials:
    key, secret, token = (source.get(name, "").strip() for name in names)
    if not (key and secret):
        raise ConfigError(f"Only one of {names[0]} and {names[1]} is set. Set both or neither.")
    values = {"access_key_id": key, "secret_access_key": secret}
    return _secret(origin, **values, **({"token": token} if token else {}))


def _google(variables: Mapping[str, str]) -> Credentials | None:
    if token := variables.get("GOOGLE_OAUTH_ACCESS_TOKEN"):
        return _secret("the token in GOOGLE_OAUTH_ACCESS_TOKEN", token=token.strip())
    variable = "GOOGLE_APPLICATION_CREDENTIALS"
    path = settings_file(variables, variable, ".config/gcloud/application_default_credentials.json")
    if path is None or not (variables.get(variable) or os.path.exists(path)):
        return None
    try:
        kind = json.loads(path.read_bytes())["type"]
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Correct {variable}.") from None
    except (ValueError, KeyError, TypeError):
        kind = None
    if kind not in ("service_account", "authorized_user"):
        raise ConfigError(
            f"{path} holds neither a service account's key nor a gcloud login. "
            f"Point {variable} at one, or set GOOGLE_OAUTH_ACCESS_TOKEN."
        )
    return Credentials("file", f"the credentials in {path}", {"application_credentials": str(path)})


def _azure(variables: Mapping[str, str]) -> Credentials | None:
    connection = azure_connection(variables)
    if key := connection.get("accountkey"):
        return _secret("the key in AZURE_STORAGE_CONNECTION_STRING", access_key=key)
    if token := connection.get("sharedaccesssignature"):
        return _secret("the token in AZURE_STORAGE_CONNECTION_STRING", sas_token=token.lstrip("?"))
    for name in _AZURE_KEYS:
        if key := variables.get(name):
            return _secret(f"the key in {name}", access_key=key.strip())
    for name in _AZURE_TOKENS:
        if token := variables.get(name):
            return _secret(f"the token in {name}", sas_token=token.strip().lstrip("?"))
    return None


def _secret(origin: str, **values: str) -> Credentials:
    # obstore panics on a value that no HTTP header can carry.
    if not all(value.isascii() and value.isprintable() for value in values.values()):
        raise ConfigError(f"There is a line break or a non-ASCII character in {origin}. Remove it.")
    key = values.get("access_key", "")
    if len(key) % 4 or not re.fullmatch(r"[A-Za-z0-9+/]*={0,2}", key):
        raise ConfigError(f"Cannot use {origin}: it is not base64. Copy the whole key again.")
    return Credentials("secret", origin, values)
