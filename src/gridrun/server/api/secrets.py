"""Routes for secrets, credentials and the git relay. None of them gives a stored value."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from gridrun.server import secrets
from gridrun.server.api.access import Member, Site, Viewer
from gridrun.server.api.bodies import as_json, read_body, read_json
from gridrun.server.api.schema import shapes
from gridrun.spec.errors import GridError
from gridrun.spec.secrets import CredentialView, NewCredential, NewSecret, SecretView
from gridrun.spec.units import MIB

public = APIRouter(prefix="/api/v1")
internal = APIRouter(prefix="/internal/v1", include_in_schema=False)
ROUTERS = (public, internal)


@public.get("/secrets", openapi_extra=shapes(list[SecretView]))
async def list_secrets(site: Site, user: Viewer) -> Response:
    """The caller's and the team's, without their values."""
    return await as_json(secrets.list_stored, site, user, "secret")


@public.put("/secrets/{name}", openapi_extra=shapes(SecretView, takes=NewSecret))
async def set_secret(
    request: Request, site: Site, user: Member, name: str, team: bool = False
) -> Response:
    """`name` is the variable's. Only an admin sets one for the `team`."""
    new = await read_json(request, NewSecret)
    return await as_json(secrets.set_secret, site, user, name, new, team)


@public.delete("/secrets/{name}", openapi_extra=shapes(SecretView))
async def delete_secret(site: Site, user: Member, name: str, team: bool = False) -> Response:
    return await as_json(secrets.delete, site, user, "secret", name, team)


@public.get("/credentials", openapi_extra=shapes(list[CredentialView]))
async def list_credentials(site: Site, user: Viewer) -> Response:
    """The caller's and the team's, without their keys and tokens."""
    return await as_json(secrets.list_stored, site, user, "credential")


@public.put("/credentials/{name}", openapi_extra=shapes(CredentialView, takes=NewCredential))
async def set_credential(
    request: Request, site: Site, user: Member, name: str, team: bool = False
) -> Response:
    """Only an admin sets one for the `team`."""
    new = await read_json(request, NewCredential)
    return await as_json(secrets.set_credential, site, user, name, new, team)


@public.delete("/credentials/{name}", openapi_extra=shapes(CredentialView))
async def delete_credential(site: Site, user: Member, name: str, team: bool = False) -> Response:
    return await as_json(secrets.delete, site, user, "credential", name, team)


@internal.get("/git/{place:path}/info/refs")
async def list_refs(
    request: Request, site: Site, user: Member, place: str, service: Literal["git-upload-pack"]
) -> Response:
    return await _relayed(request, site, user, place, None)


@internal.post("/git/{place:path}/git-upload-pack")
async def fetch_pack(request: Request, site: Site, user: Member, place: str) -> Response:
    return await _relayed(request, site, user, place, await read_body(request, 8 * MIB))


async def _relayed(
    request: Request, site: Site, user: Member, place: str, wants: bytes | None
) -> Response:
    from gridrun.server.git_relay import relay

    try:
        return await relay(site, user, place, request.headers, wants)
    except GridError as error:
        if not request.headers.get("user-agent", "").startswith("git/"):
            raise
        return PlainTextResponse(f"{error}\n", error.http_status)  # git shows no other type
