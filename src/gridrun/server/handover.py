"""The secrets and credentials that a Run asked for, as its Attempts get them."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import sqlalchemy as sa

from gridrun.server.installation import Installation
from gridrun.server.secrets import MOST_STORED, values_of
from gridrun.spec.errors import Refused
from gridrun.spec.run import RunSpec
from gridrun.spec.secrets import (
    IDENTITY_VARIABLES,
    SHOWN_FIELDS,
    git_settings,
    google_key,
    spellings,
)
from gridrun.spec.units import MIB, format_size

_LARGEST_TOTAL = MIB // 2  # a process's arguments and variables share 1 or 2 MiB
_GOOGLE_FILE = "GOOGLE_APPLICATION_CREDENTIALS"
# By kind and field. Libraries differ in the names that they read.
_VARIABLES: dict[str, dict[str, tuple[str, ...]]] = {
    "aws": {
        "access_key_id": ("AWS_ACCESS_KEY_ID",),
        "secret_access_key": ("AWS_SECRET_ACCESS_KEY",),
        "session_token": ("AWS_SESSION_TOKEN",),
        "region": ("AWS_REGION", "AWS_DEFAULT_REGION"),
        "endpoint": ("AWS_ENDPOINT_URL",),
    },
    "gcp": {"key": (_GOOGLE_FILE,), "access_token": ("GOOGLE_OAUTH_ACCESS_TOKEN",)},
    "azure": {
        "connection_string": ("AZURE_STORAGE_CONNECTION_STRING",),
        "account": ("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"),
        "account_key": ("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY"),
        "sas_token": ("AZURE_STORAGE_SAS_TOKEN",),
        "endpoint": ("AZURE_STORAGE_ENDPOINT",),
    },
}
# Unlike a header, a helper is asked anew after a redirect, so the token stays with its prefix.
_GIT_HELPER = (
    """!f() {{ test "$1" != get || printf 'username=%s\\npassword=%s\\n' "${0}" "${1}"; }}; f"""
)


@dataclass(frozen=True)
class Handed:
    variables: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    masked: list[str] = field(default_factory=list)


def hand_over(
    site: Installation, conn: sa.Connection, team: str, owner: str, spec: RunSpec
) -> Handed:
    """Raises NotFound, Damaged or Refused, in words that can be an Experiment's reason."""
    if len(spec.secrets) + len(spec.credentials) > MOST_STORED:
        raise Refused(f"A Run takes at most {MOST_STORED} secrets and credentials. Name fewer.")
    secrets = {
        name: values_of(site, conn, team, owner, "secret", name)["value"] for name in spec.secrets
    }
    credentials = {
        name: values_of(site, conn, team, owner, "credential", name) for name in spec.credentials
    }
    return _combined(secrets, credentials, tuple(spec.env))


def basic_authorization(values: Mapping[str, str]) -> str:
    """A git credential as HTTP carries it."""
    return base64.b64encode(f"{values['username']}:{values['token']}".encode()).decode()


def _combined(
    secrets: Mapping[str, str], credentials: Mapping[str, Mapping[str, str]], env: Sequence[str]
) -> Handed:
    setters = dict.fromkeys(env, "--env")
    handed = Handed(masked=list(secrets.values()))

    def reserve(what: str, setter: str) -> None:
        if setters.setdefault(what, setter) != setter:
            raise Refused(f"Both {setters[what]} and {setter} set {what}. Leave one of them out.")

    def give(variables: Mapping[str, str], setter: str) -> None:
        for variable in variables:
            reserve(variable, setter)
        handed.variables.update(variables)

    for name, value in secrets.items():
        give({name: value}, f"--secret {name}")
    for name, values in credentials.items():
        setter, kind = f"--credential {name}", values["kind"]
        handed.masked.extend(_to_mask(values))
        if kind == "git":
            reserve(f"the token for {values['url']}", setter)
            continue
        names = _VARIABLES[kind]
        give({one: values[key] for key in names if key in values for one in names[key]}, setter)
        reserve(f"the {kind} identity", setter)
        if "key" in values:
            handed.files[_GOOGLE_FILE] = handed.variables.pop(_GOOGLE_FILE)
        handed.variables.update({one: "" for one in IDENTITY_VARIABLES[kind] if one not in setters})
    if for_git := [values for values in credentials.values() if values["kind"] == "git"]:
        give(_git_variables(for_git), "a git credential")
    if sum(len(value.encode()) for value in handed.variables.values()) > _LARGEST_TOTAL:
        raise Refused(f"The Run's secrets exceed {format_size(_LARGEST_TOTAL)}. Name fewer.")
    return handed


def _git_variables(credentials: Sequence[Mapping[str, str]]) -> dict[str, str]:
    variables: dict[str, str] = {}
    settings = []
    for number, values in enumerate(sorted(credentials, key=lambda one: len(one["url"]))):
        user, token = f"GIT_CREDENTIAL_USER_{number}", f"GIT_CREDENTIAL_TOKEN_{number}"
        variables |= {user: values["username"], token: values["token"]}
        for prefix in spellings(values["url"]):
            # An empty helper drops those before it: a shorter prefix's, and any that would store.
            key = f"credential.{prefix}.helper"
            settings += [(key, ""), (key, _GIT_HELPER.format(user, token))]
    return variables | git_settings(settings, {})


def _to_mask(values: Mapping[str, str]) -> list[str]:
    plain = (*SHOWN_FIELDS, "kind", "username", "key")
    masked = [value for name, value in values.items() if name not in plain]
    if "token" in values:
        masked.append(basic_authorization(values))
    if "sas_token" in values:
        masked.append(values["sas_token"].lstrip("?"))
    for part in values.get("connection_string", "").split(";"):
        name, _, value = part.strip().partition("=")
        if name.lower() in ("accountkey", "sharedaccesssignature"):
            masked.append(value.lstrip("?"))
    if "key" in values:
        key = google_key(values["key"])
        for name in key.keys() & {"private_key", "client_secret", "refresh_token"}:
            masked += [key[name], json.dumps(key[name])[1:-1]]
    return masked
