"""The routes for users, teams, keys, the policy and the audit log."""

from typing import cast

from gridrun.client.http import Http, route
from gridrun.spec.people import (
    AuditEntry,
    KeyView,
    NewKey,
    NewTeam,
    NewUser,
    PolicyChange,
    PolicyView,
    ServerView,
    TeamView,
    UserChange,
    UserView,
)


class People:
    def __init__(self, http: Http) -> None:
        self._http = http

    def server(self) -> ServerView:
        return cast(ServerView, self._http.json("GET", "/api/v1/server"))

    def me(self) -> UserView:
        return cast(UserView, self._http.json("GET", "/api/v1/user"))

    def teams(self) -> list[TeamView]:
        return list(self._http.json("GET", "/api/v1/teams"))

    def team(self, name: str) -> TeamView:
        return cast(TeamView, self._http.json("GET", route("/api/v1/teams/{}", name)))

    def add_team(self, name: str) -> TeamView:
        return cast(TeamView, self._http.json("POST", "/api/v1/teams", NewTeam(name=name)))

    def add_user(self, new: NewUser) -> UserView:
        return cast(UserView, self._http.json("POST", "/api/v1/users", new))

    def change_user(self, name: str, change: UserChange) -> UserView:
        return cast(UserView, self._http.json("PATCH", route("/api/v1/users/{}", name), change))

    def keys(self, user: str | None) -> list[KeyView]:
        return list(self._http.json("GET", route("/api/v1/keys", user=user)))

    def create_key(self, new: NewKey) -> KeyView:
        return cast(KeyView, self._http.json("POST", "/api/v1/keys", new))

    def revoke_key(self, key_id: str) -> KeyView:
        return cast(KeyView, self._http.json("DELETE", route("/api/v1/keys/{}", key_id)))

    def policy(self) -> PolicyView:
        return cast(PolicyView, self._http.json("GET", "/api/v1/policy"))

    def change_policy(self, change: PolicyChange) -> PolicyView:
        return cast(PolicyView, self._http.json("PATCH", "/api/v1/policy", change))

    def audit_log(self, **filters: str | int | None) -> list[AuditEntry]:
        return list(self._http.json("GET", route("/api/v1/audit", **filters)))
