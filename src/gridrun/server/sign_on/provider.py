"""The server's side of the authorization code flow. Nothing is fetched before it is needed."""

import http.client
import json
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from authlib.common.urls import add_params_to_uri, url_encode
from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from joserfc.errors import JoseError
from joserfc.jwk import KeySet

from gridrun.server.sign_on.tokens import Identity, checked_claims, identity_of, verified_email
from gridrun.spec.errors import Forbidden, InvalidInput, Unavailable
from gridrun.spec.server_settings import ServerSettings
from gridrun.spec.units import MIB
from gridrun.spec.version import VERSION
from gridrun.spec.wire import checked

T = TypeVar("T")

_TIMEOUT_SECONDS = 10
_KEPT_SECONDS = 3600


@dataclass(frozen=True, kw_only=True)
class _Discovery:
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)


class Provider:
    """Its methods block. They raise Unavailable for what may pass, and Forbidden for a refusal."""

    def __init__(self, settings: ServerSettings, redirect_uri: str) -> None:
        self._settings = settings
        self._redirect_uri = redirect_uri
        self._discovery = _Kept(self._discover)
        self._keys = _Kept(self._fetch_keys)

    def entrance(self, state: str, nonce: str, verifier: str) -> str:
        """Where to send a browser."""
        query = {
            "response_type": "code",
            "client_id": self._settings.oidc_client_id,
            "redirect_uri": self._redirect_uri,
            "scope": "openid email profile",
            "state": state,
            "nonce": nonce,
            "code_challenge": create_s256_code_challenge(verifier),
            "code_challenge_method": "S256",
        }
        return add_params_to_uri(self._discovery.get().authorization_endpoint, query)

    def identify(self, code: str, nonce: str, verifier: str) -> Identity:
        found = self._discovery.get()
        tokens = self._redeem(found, code, verifier)
        token = str(tokens.get("id_token"))
        meant = {"issuer": found.issuer, "client_id": self._settings.oidc_client_id, "nonce": nonce}
        try:
            claims = checked_claims(token, self._keys.get(), **meant)
        except Forbidden:  # the provider may have a new key
            claims = checked_claims(token, self._keys.get(anew=True), **meant)
        # In this flow, a provider need not put the email in the ID token.
        if verified_email(claims) is None and found.userinfo_endpoint:
            bearer = {"Authorization": f"Bearer {tokens.get('access_token')}"}
            more = _ask(found.userinfo_endpoint, bearer)
            if more.get("sub") == claims["sub"]:
                claims = more
        return identity_of(found.issuer, claims)

    def _redeem(self, found: _Discovery, code: str, verifier: str) -> dict[str, Any]:
        secret = self._settings.oidc_client_secret
        takes_basic = "client_secret_basic" in found.token_endpoint_auth_methods_supported
        method = "client_secret_basic" if takes_basic else "client_secret_post"
        form = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", self._redirect_uri),
            ("code_verifier", verifier),
        ]
        client = ClientAuth(self._settings.oidc_client_id, secret, method if secret else "none")
        url, headers, body = client.prepare("POST", found.token_endpoint, {}, url_encode(form))
        return _ask(url, headers, body.encode())

    def _discover(self) -> _Discovery:
        issuer = self._settings.oidc_issuer.rstrip("/")
        url = f"{issuer}/.well-known/openid-configuration"
        try:
            found = checked(_ask(url), _Discovery)
        except InvalidInput as error:
            raise _unusable(url, "it describes no OpenID Connect provider") from error
        if found.issuer.rstrip("/") != issuer:
            raise _unusable(url, f"it names {found.issuer[:200]!a}, which is not oidc_issuer")
        schemes = ("https://", "http://") if issuer.startswith("http:") else ("https://",)
        places = (found.authorization_endpoint, found.token_endpoint, found.jwks_uri)
        if not all(one.startswith(schemes) for one in (*places, found.userinfo_endpoint or issuer)):
            raise _unusable(url, "it names an endpoint that is not https://")
        return found

    def _fetch_keys(self) -> KeySet:
        url = self._discovery.get().jwks_uri
        published = _ask(url)
        try:
            return KeySet.import_key_set({"keys": published["keys"]})
        except (JoseError, KeyError, TypeError, ValueError) as error:
            raise _unusable(url, "it sent no usable keys") from error


class _Kept(Generic[T]):
    def __init__(self, fetch: Callable[[], T]) -> None:
        self._fetch = fetch
        self._last: tuple[float, T] | None = None

    def get(self, *, anew: bool = False) -> T:
        if anew or self._last is None or time.monotonic() - self._last[0] > _KEPT_SECONDS:
            self._last = (time.monotonic(), self._fetch())
        return self._last[1]


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would carry the client's secret to another host."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def _ask(
    url: str, headers: Mapping[str, str] | None = None, form: bytes | None = None
) -> dict[str, Any]:
    sent = {"Accept": "application/json", "User-Agent": f"gridrun/{VERSION}", **(headers or {})}
    opener = urllib.request.build_opener(_NoRedirects)
    try:
        try:
            response = opener.open(urllib.request.Request(url, form, sent), None, _TIMEOUT_SECONDS)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            status, body = response.status, response.read(MIB)
    except OSError as error:
        raise _unusable(url, str(getattr(error, "reason", error))) from error
    except (ValueError, http.client.HTTPException) as error:  # whose text may hold a header
        raise _unusable(url, "the exchange was malformed") from error
    try:
        answer = json.loads(body)
    except (ValueError, RecursionError):
        answer = None
    if not isinstance(answer, dict):
        raise _unusable(url, f"it sent HTTP status {status} and no JSON")
    if form is not None and status in (400, 401):
        raise Forbidden(
            f"The provider refused to finish the sign-on ({str(answer.get('error'))[:60]!a}). If "
            "this happens again, have the operator check oidc_client_id and oidc_client_secret."
        )
    if status != 200:
        raise _unusable(url, f"it sent HTTP status {status}")
    return answer


def _unusable(url: str, why: str) -> Unavailable:
    return Unavailable(
        f"The server cannot use the sign-on provider at {url}: {why}. "
        "Try again, or tell the operator."
    )
