"""Routes for users, teams, keys, the policy and the audit log."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from gridrun.server.api.access import Admin, Operator, Site, Viewer
from gridrun.server.api.bodies import as_json, read_json
from gridrun.server.api.schema import shapes
from gridrun.server.people import accounts, audit, keys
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
from gridrun.spec.version import VERSION

public = APIRouter(prefix="/api/v1")


@public.get("/server", openapi_extra=shapes(ServerView))
async def get_server(site: Site, user: Viewer) -> Response:
    return await as_json(lambda: {"version": VERSION, "shared": site.is_shared})


@public.get("/user", openapi_extra=shapes(UserView))
async def get_user(site: Site, user: Viewer) -> Response:
    """The user whose key this is."""
    return await as_json(accounts.describe_user, site, user)


@public.post("/users", openapi_extra=shapes(UserView, takes=NewUser))
async def add_user(request: Request, site: Site, user: Admin) -> Response:
    """An admin adds to their own team, an operator to any."""
    return await as_json(accounts.add_user, site, user, await read_json(request, NewUser))


@public.patch("/users/{name}", openapi_extra=shapes(UserView, takes=UserChange))
async def change_user(request: Request, site: Site, user: Admin, name: str) -> Response:
    """Only an operator changes `operator` and `max_running`."""
    change = await read_json(request, UserChange)
    return await as_json(accounts.change_user, site, user, name, change)


@public.get("/teams", openapi_extra=shapes(list[TeamView]))
async def list_teams(site: Site, user: Viewer) -> Response:
    """The caller's team; for an operator, all."""
    return await as_json(accounts.list_teams, site, user)


@public.get("/teams/{name}", openapi_extra=shapes(TeamView))
async def get_team(site: Site, user: Viewer, name: str) -> Response:
    return await as_json(lambda: accounts.list_teams(site, user, name)[0])


@public.post("/teams", openapi_extra=shapes(TeamView, takes=NewTeam))
async def add_team(request: Request, site: Site, user: Operator) -> Response:
    return await as_json(accounts.add_team, site, user, (await read_json(request, NewTeam)).name)


@public.get("/keys", openapi_extra=shapes(list[KeyView]))
async def list_keys(
    site: Site, user: Viewer, whose: Annotated[str | None, Query(alias="user")] = None
) -> Response:
    """The caller's, or for an admin those of `user`."""
    return await as_json(keys.list_keys, site, user, whose)


@public.post("/keys", openapi_extra=shapes(KeyView, takes=NewKey))
async def create_key(request: Request, site: Site, user: Viewer) -> Response:
    """This answer alone holds the `key`."""
    return await as_json(keys.create_key, site, user, await read_json(request, NewKey))


@public.delete("/keys/{id}", openapi_extra=shapes(KeyView))
async def revoke_key(site: Site, user: Viewer, id: str) -> Response:
    return await as_json(keys.revoke_key, site, user, id)


@public.get("/policy", openapi_extra=shapes(PolicyView))
async def get_policy(site: Site, user: Viewer) -> Response:
    return await as_json(accounts.describe_policy, site)


@public.patch("/policy", openapi_extra=shapes(PolicyView, takes=PolicyChange))
async def change_policy(request: Request, site: Site, user: Operator) -> Response:
    return await as_json(accounts.change_policy, site, user, await read_json(request, PolicyChange))


@public.get("/audit", openapi_extra=shapes(list[AuditEntry]))
async def read_audit_log(
    site: Site,
    user: Admin,
    by: Annotated[str | None, Query(alias="user")] = None,
    action: str | None = None,
    before: Annotated[int | None, Query(ge=0, lt=2**62)] = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
) -> Response:
    """Newest first, of the caller's team; for an operator, of all. `before` is an entry's id."""
    return await as_json(
        audit.entries, site.db, user, by=by, action=action, before=before, limit=limit
    )
