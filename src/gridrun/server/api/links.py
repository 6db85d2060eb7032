"""Routes for links to artifacts: those of their makers, and those that anybody may open."""

from typing import TYPE_CHECKING

from fastapi import APIRouter, Request, Response

from gridrun.server.api.access import Member, Site, Viewer, site_of
from gridrun.server.api.bodies import as_json, read_json
from gridrun.spec.links import NewLink
from gridrun.spec.units import MIB

if TYPE_CHECKING:
    from gridrun.server.links.desk import Desk

_internal = APIRouter(prefix="/internal/v1/links", include_in_schema=False)
_open = APIRouter(prefix="/links", include_in_schema=False)

ROUTERS = (_internal, _open)


@_internal.post("")
async def create_link(request: Request, user: Member) -> Response:
    """This answer alone holds the `url`."""
    return await as_json(_desk(request).create, user, await read_json(request, NewLink, 8 * MIB))


@_internal.get("")
async def list_links(site: Site, user: Viewer) -> Response:
    from gridrun.server.links import records

    return await as_json(records.list_links, site, user)


@_internal.delete("/{id}")
async def revoke_link(site: Site, user: Member, id: str) -> Response:
    from gridrun.server.links import records

    return await as_json(records.revoke, site, user, id)


@_open.api_route("/{token}", methods=["GET", "HEAD"])
async def open_link(request: Request, token: str) -> Response:
    return _desk(request).answer(token, None)


@_open.api_route("/{token}/{item}/{name}", methods=["GET", "HEAD"])
async def open_item(request: Request, token: str, item: str, name: str) -> Response:
    return _desk(request).answer(token, item)


def _desk(request: Request) -> "Desk":
    """Made at its first use, on the event loop."""
    from gridrun.server.links.desk import Desk

    state = request.app.state
    if not hasattr(state, "links"):
        state.links = Desk(site_of(request))
    desk: Desk = state.links
    return desk
