"""The cloud credentials in use here as plain values, which a server can keep."""

from collections.abc import Mapping
from pathlib import Path

from gridrun.snapshots.buckets import locate
from gridrun.snapshots.buckets.credentials import CLOUD_IDENTITY, HOW_TO_GIVE, choose_credentials
from gridrun.spec.errors import ConfigError, Refused
from gridrun.spec.secrets import FOLLOWING_VARIABLES

_SCHEMES = {"aws": "s3", "gcp": "gs", "azure": "az"}
# A credential's fields, where obstore's names for them differ.
_FIELDS = {
    "aws": {"token": "session_token"},
    "gcp": {"token": "access_token", "application_credentials": "key"},
    "azure": {"access_key": "account_key"},
}


def credential_in(variables: Mapping[str, str], kind: str) -> dict[str, str]:
    """The fields of a credential, with profiles and files read. Empty if there is none."""
    values = _keys(variables, kind)
    return values and values | _place(variables, f"{_SCHEMES[kind]}://any", None)


def to_follow_with(variables: Mapping[str, str], url: str, endpoint: str | None) -> dict[str, str]:
    kind = next(kind for kind, scheme in _SCHEMES.items() if url.startswith(scheme))
    values = _keys(variables, kind) | _place(variables, url, endpoint)
    return {name: values[key] for key, name in FOLLOWING_VARIABLES.items() if key in values}


def _keys(variables: Mapping[str, str], kind: str) -> dict[str, str]:
    chosen = choose_credentials(_SCHEMES[kind], variables)
    if chosen.kind == "machine":
        raise Refused(
            f"The identity that {CLOUD_IDENTITY} gives cannot be sent to a server. "
            f"Set {HOW_TO_GIVE[_SCHEMES[kind]]}."
        )
    values = {_FIELDS[kind].get(name, name): value for name, value in chosen.values.items()}
    if path := values.get("key"):
        try:
            values["key"] = Path(path).read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    return values


def _place(variables: Mapping[str, str], url: str, endpoint: str | None) -> dict[str, str]:
    address = locate(url, variables, endpoint=endpoint)
    place = {"region": address.region, "account": address.account, "endpoint": address.endpoint}
    return {key: value for key, value in place.items() if value and address.scheme != "gs"}
