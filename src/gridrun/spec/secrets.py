"""Secrets and credentials: what may be stored, and what may be shown of it."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from gridrun.spec.errors import InvalidInput
from gridrun.spec.units import format_size

Noun = Literal["secret", "credential"]
Kind = Literal["aws", "gcp", "azure", "git"]

SHORTEST_MASKED = 6
LARGEST_VALUE = 64 * 1024  # Linux takes no variable above twice this

# The fields that a credential may have, and the sets of them that are enough.
FIELDS: dict[str, tuple[str, ...]] = {
    "aws": ("access_key_id", "secret_access_key", "session_token", "region", "endpoint"),
    "gcp": ("key", "access_token"),
    "azure": ("connection_string", "account", "account_key", "sas_token", "endpoint"),
    "git": ("url", "username", "token"),
}
_ENOUGH: dict[str, list[tuple[str, ...]]] = {
    "aws": [("access_key_id", "secret_access_key")],
    "gcp": [("key",), ("access_token",)],
    "azure": [("connection_string",), ("account", "account_key"), ("account", "sas_token")],
    "git": [("url", "username", "token")],
}
SHOWN_FIELDS = ("url", "region", "endpoint", "account")

# A credential unsets those of its cloud that it has no value for, lest two identities be mixed.
IDENTITY_VARIABLES = {
    "aws": ("AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN", "AWS_PROFILE", "AWS_DEFAULT_PROFILE"),
    "gcp": ("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_OAUTH_ACCESS_TOKEN"),
    "azure": (
        "AZURE_STORAGE_CONNECTION_STRING",
        "AZURE_STORAGE_ACCOUNT_KEY",
        "AZURE_STORAGE_ACCESS_KEY",
        "AZURE_STORAGE_KEY",
        "AZURE_STORAGE_SAS_TOKEN",
        "AZURE_STORAGE_SAS_KEY",
    ),
}

# All that a shared server takes to follow a bucket with, by a credential's field.
GOOGLE_KEY = "GRID_GOOGLE_KEY"  # the content of the key's file
FOLLOWING_VARIABLES = {
    "access_key_id": "AWS_ACCESS_KEY_ID",
    "secret_access_key": "AWS_SECRET_ACCESS_KEY",
    "session_token": "AWS_SESSION_TOKEN",
    "region": "AWS_REGION",
    "key": GOOGLE_KEY,
    "access_token": "GOOGLE_OAUTH_ACCESS_TOKEN",
    "account": "AZURE_STORAGE_ACCOUNT_NAME",
    "account_key": "AZURE_STORAGE_ACCOUNT_KEY",
    "sas_token": "AZURE_STORAGE_SAS_TOKEN",
}

_HOST = r"([a-z0-9][a-z0-9.-]*|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?"
_GIT_URL = re.compile(rf"(https?)://{_HOST}((?:/(?:[\w.~+=,-]|%20)+)*)/?", re.ASCII | re.IGNORECASE)
_ENDPOINT = re.compile(rf"https?://{_HOST}(/[\w./~-]*)?", re.ASCII | re.IGNORECASE)
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


@dataclass(frozen=True, kw_only=True)
class NewSecret:
    value: str = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class NewCredential:
    kind: Kind
    values: dict[str, str] = field(repr=False)


class SecretView(TypedDict):
    name: str
    team: bool  # the whole team's, and not the caller's own
    updated_at: str | None
    updated_by: str


class CredentialView(SecretView):
    kind: str
    details: dict[str, str]


def check_stored_name(noun: Noun, name: str) -> str:
    if noun == "secret" and not re.fullmatch(r"[A-Za-z_]\w{0,127}", name, re.ASCII):
        # Not quoted, since NAME=VALUE is one way to get here.
        raise InvalidInput(
            "A secret's name is that of its variable, such as WANDB_API_KEY. Use up to 128 "
            "letters, digits and underscores, with no digit first, and give the value apart."
        )
    if noun == "credential" and not re.fullmatch(r"[A-Za-z][\w.-]{0,62}", name, re.ASCII):
        raise InvalidInput(
            "A credential's name starts with a letter, and has at most 63 letters, digits, dots, "
            "dashes and underscores. Choose another."
        )
    return name


def check_value(value: str, what: str) -> str:
    if not value:
        raise InvalidInput(f"{what} is empty. Give it a value.")
    if re.search(r"[\x00\ud800-\udfff]", value):
        raise InvalidInput(f"{what} is not UTF-8 text without NUL. Encode it, say with base64.")
    if len(value.encode()) > LARGEST_VALUE:
        raise InvalidInput(f"{what} is larger than {format_size(LARGEST_VALUE)}. Use a Datastore.")
    return value


def checked_credential(new: NewCredential) -> dict[str, str]:
    """Its values, as they are stored. No error quotes one."""
    values, ways = dict(new.values), _ENOUGH[new.kind]
    if not set(values) <= set(FIELDS[new.kind]):
        known = ", ".join(FIELDS[new.kind])
        raise InvalidInput(f"A credential of the kind {new.kind} takes only these: {known}.")
    if sum(set(way) <= set(values) for way in ways) != 1:
        needed = ", or else ".join(" and ".join(way) for way in ways)
        raise InvalidInput(f"A credential of the kind {new.kind} needs {needed}.")
    for name, value in values.items():
        check_value(value, f"The credential's {name}")
        if name != "key" and not (value.isascii() and value.isprintable()):
            raise InvalidInput(f"The credential's {name} is not one line of ASCII. Copy it again.")
        if name in SHOWN_FIELDS and len(value) > 1000:
            raise InvalidInput(f"The credential's {name} has over 1,000 characters. Shorten it.")
    for name in ("region", "account"):
        if not re.fullmatch(r"[\w-]+", values.get(name, "-")):
            raise InvalidInput(f"The credential's {name} is not a single word. Correct it.")
    if "endpoint" in values and not _ENDPOINT.fullmatch(values["endpoint"]):
        raise InvalidInput("Write the endpoint as https://HOST[:PORT][/PATH], with no password.")
    if "key" in values:
        google_key(values["key"])
    if new.kind == "git":
        if ":" in values["username"]:
            raise InvalidInput("A git user name cannot hold a colon. Give the token apart.")
        if (url := plain_git_url(values["url"])) is None:
            raise InvalidInput(
                "Write the URL as https://HOST[/PATH], without a user, a password or a query. "
                "http:// is for this machine alone."
            )
        values["url"] = url.removesuffix(".git") if url.count("/") > 2 else url
    return values


def google_key(text: str) -> dict[str, str]:
    """The fields of a key file that hold text."""
    try:
        key = json.loads(text)
        json.dumps(key, ensure_ascii=False).encode()  # fails on an escape that is no character
        if key["type"] in ("service_account", "authorized_user"):
            return {name: value for name, value in key.items() if isinstance(value, str)}
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise InvalidInput(
        "The key is neither a service account's nor a gcloud login. Give the whole JSON file."
    )


def plain_git_url(text: str) -> str | None:
    """The URL in its one spelling. None unless a token may be sent there."""
    if (match := _GIT_URL.fullmatch(text)) is None:
        return None
    scheme, host, path = match[1].lower(), match[2].lower(), match[4]
    usual = 443 if scheme == "https" else 80
    port = int(match[3] or usual)
    if {".", ".."} & set(path.split("/")) or not 0 < port < 65536:
        return None
    if scheme == "http" and host not in _LOOPBACK:
        return None
    return f"{scheme}://{host}{'' if port == usual else f':{port}'}{path}"


def spellings(prefix: str) -> tuple[str, ...]:
    """A prefix may be one repository, which answers to two names."""
    return (prefix, f"{prefix}.git") if prefix.count("/") > 2 else (prefix,)


def git_credential_for(url: str, known: Sequence[CredentialView]) -> CredentialView | None:
    """That with the longest prefix of a plain `url`; among equals, a person's own."""
    covering = [
        one
        for one in known
        if one["kind"] == "git"
        and any(f"{url}/".startswith(f"{prefix}/") for prefix in spellings(one["details"]["url"]))
    ]
    return min(covering, key=lambda one: (-len(one["details"]["url"]), one["team"]), default=None)


def git_settings(pairs: Sequence[tuple[str, str]], earlier: Mapping[str, str]) -> dict[str, str]:
    """Variables that configure git, after the settings that the variables `earlier` hold."""
    count = earlier.get("GIT_CONFIG_COUNT", "")
    first = int(count) if count.isdecimal() else 0
    variables = {"GIT_CONFIG_COUNT": str(first + len(pairs))}
    for number, (key, value) in enumerate(pairs, first):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables
