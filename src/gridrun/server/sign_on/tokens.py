"""What an ID token must be, and what is believed of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from authlib.oidc.core import CodeIDToken
from joserfc import jws, jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet

from gridrun.spec.errors import Forbidden

# Neither `none` nor those with a shared secret.
_ALGORITHMS = (
    *(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    *("EdDSA", "Ed25519"),
)
_CLOCK_SKEW_SECONDS = 120
_LONGEST_SUBJECT = 255


@dataclass(frozen=True, kw_only=True)
class Identity:
    subject: str  # the issuer, a space, and its name for the person
    email: str | None  # in lower case, and only if the provider has verified it
    nickname: str = ""  # which the person may have chosen, so it proves nothing


def checked_claims(
    token: str, keys: KeySet, *, issuer: str, client_id: str, nonce: str
) -> dict[str, Any]:
    # Providers add headers of their own.
    registry = jws.JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
    try:
        signed = jwt.decode(token, keys, registry=registry)
        claims = CodeIDToken(
            signed.claims,
            signed.header,
            {
                "iss": {"essential": True, "value": issuer},
                "aud": {"essential": True, "value": client_id},
                "sub": {"essential": True, "validate": lambda _, sub: _is_subject(sub)},
                "exp": {"essential": True},
            },
            {"client_id": client_id, "nonce": nonce},
        )
        claims.validate(leeway=_CLOCK_SKEW_SECONDS)
    except (JoseError, ValueError, TypeError) as error:
        raise Forbidden(
            f"The provider's ID token is not valid ({str(error)[:120]}). Tell the operator."
        ) from error
    return dict(claims)


def identity_of(issuer: str, claims: Mapping[str, Any]) -> Identity:
    nickname = claims.get("preferred_username")
    return Identity(
        subject=f"{issuer} {claims['sub']}",
        email=verified_email(claims),
        nickname=nickname if isinstance(nickname, str) else "",
    )


def verified_email(claims: Mapping[str, Any]) -> str | None:
    email = claims.get("email")
    # Entra ID has a claim of its own for this, and some providers send the flag as text.
    flag = claims.get("email_verified", claims.get("xms_edov"))
    if not (isinstance(email, str) and (flag is True or flag == "true")):
        return None
    # In lower case, the Kelvin sign is a k, which would make it somebody else's address.
    return email.lower() if email.isascii() and email.isprintable() else None


def _is_subject(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= _LONGEST_SUBJECT and value.isprintable()
