"""Whether a Datastore's origin may be stored and followed. Its client need not be ours. Pure."""

import json
from collections.abc import Mapping

from gridrun.server.policy import Policy
from gridrun.snapshots.buckets import is_bucket_url, locate
from gridrun.spec.datastores import THROUGHPUTS, Origin
from gridrun.spec.errors import InvalidInput
from gridrun.spec.secrets import FOLLOWING_VARIABLES, GOOGLE_KEY, check_value, google_key

_LONGEST_PERIOD = 366 * 86400
_LONGEST_TEXT = 8192
_ANY_ACCOUNT = {"AZURE_STORAGE_ACCOUNT_NAME": "any"}  # beside an endpoint, it chooses no host
_GOOGLES_OWN = ("https://oauth2.googleapis.com/token", "https://accounts.google.com/o/oauth2/token")
# All that signing in takes. Other fields of a key can name a host.
_GOOGLE_FIELDS = (
    "type", "private_key", "private_key_id", "client_email", "client_id", "client_secret",
    "refresh_token",
)  # fmt: skip


def check_origin(policy: Policy, origin: Origin) -> None:
    is_sane = (
        0 < len(origin.source) <= _LONGEST_TEXT
        and len(origin.endpoint or "") <= _LONGEST_TEXT
        and (origin.hpd_capacity is None or 0 <= origin.hpd_capacity < 2**62)
        and origin.hpd_throughput in THROUGHPUTS
    )
    if not is_sane:
        raise InvalidInput("The Datastore's source, endpoint or hpd settings are out of range.")
    if origin.sync_seconds is None:
        return
    if not 1 <= origin.sync_seconds <= _LONGEST_PERIOD:
        raise InvalidInput("The period of --sync is out of range. Give one from 1s to 366d.")
    if not is_bucket_url(origin.source):
        raise InvalidInput("--sync needs a source in a bucket: s3://, gs:// or az://.")
    if not policy.allows_all:
        if origin.source.lower().startswith("az:") and not origin.endpoint:
            raise InvalidInput("An az:// URL names no account. Give --endpoint with --sync.")
        address = locate(origin.source, _ANY_ACCOUNT, endpoint=origin.endpoint)
        policy.check_url(address.url)
        if address.endpoint:
            policy.check_url(f"{address.endpoint}/{address.bucket}")


def variables_to_follow(policy: Policy, origin: Origin, given: Mapping[str, str]) -> dict[str, str]:
    """What a look may be started with. On a shared server none of it names a file or a host."""
    check_origin(policy, origin)
    if policy.allows_all:
        return dict(given)
    if unknown := sorted(given.keys() - FOLLOWING_VARIABLES.values()):
        raise InvalidInput(
            f"A shared server follows a bucket only with keys and tokens, not {unknown[0][:60]!a}. "
            "Upgrade gridrun here, and try again."
        )
    variables = {name: check_value(value, name) for name, value in given.items()}
    locate(origin.source, variables, endpoint=origin.endpoint)  # a region becomes part of a host
    if GOOGLE_KEY in variables:
        key = google_key(variables[GOOGLE_KEY])
        if "token_uri" in key and key["token_uri"] not in _GOOGLES_OWN:
            policy.check_url(key["token_uri"])
        variables[GOOGLE_KEY] = json.dumps({at: key[at] for at in _GOOGLE_FIELDS if at in key})
    return variables
