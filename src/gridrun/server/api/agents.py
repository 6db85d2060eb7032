"""Routes for agents. Each checks the token in the transaction that acts on it."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from gridrun.server import placements
from gridrun.server.api.guard import as_json, read_body, site_of, token_of
from gridrun.spec.protocol import Built, Claim, Report, Stream
from gridrun.spec.wire import decode

router = APIRouter(prefix="/internal/v1/agent", include_in_schema=False)


@router.post("/claim")
async def claim(request: Request) -> Response:
    asked = decode(await read_body(request), Claim)
    return await as_json(placements.claim, site_of(request), token_of(request), asked)


@router.post("/report")
async def report(request: Request) -> Response:
    final = decode(await read_body(request), Report)
    return await as_json(placements.finish, site_of(request), token_of(request), final)


@router.post("/heartbeat")
async def heartbeat(request: Request) -> Response:
    return await as_json(placements.heartbeat, site_of(request), token_of(request))


@router.put("/logs/{stream}")
async def append_log(
    request: Request, stream: Stream, offset: Annotated[int, Query(ge=0)]
) -> Response:
    data = await read_body(request)
    site, token = site_of(request), token_of(request)
    return await as_json(placements.append_log, site, token, stream, offset, data)


@router.post("/built")
async def built(request: Request) -> Response:
    result = decode(await read_body(request), Built)
    return await as_json(placements.mark_built, site_of(request), token_of(request), result)


@router.put("/syncs/{snapshot}")
async def add_sync(request: Request, snapshot: str) -> Response:
    return await as_json(placements.add_sync, site_of(request), token_of(request), snapshot)
