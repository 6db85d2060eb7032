"""The routes for secrets and credentials."""

from typing import cast

from gridrun.client.http import Http, route
from gridrun.spec.secrets import CredentialView, NewCredential, NewSecret, Noun, SecretView


class Secrets:
    def __init__(self, http: Http) -> None:
        self._http = http

    def secrets(self) -> list[SecretView]:
        return list(self._http.json("GET", "/api/v1/secrets"))

    def credentials(self) -> list[CredentialView]:
        return list(self._http.json("GET", "/api/v1/credentials"))

    def set_secret(self, name: str, value: str, *, team: bool) -> SecretView:
        path = route("/api/v1/secrets/{}", name, team=team)
        return cast(SecretView, self._http.json("PUT", path, NewSecret(value=value)))

    def set_credential(self, name: str, new: NewCredential, *, team: bool) -> CredentialView:
        path = route("/api/v1/credentials/{}", name, team=team)
        return cast(CredentialView, self._http.json("PUT", path, new))

    def delete(self, noun: Noun, name: str, *, team: bool) -> SecretView:
        path = route(f"/api/v1/{noun}s/{{}}", name, team=team)
        return cast(SecretView, self._http.json("DELETE", path))
