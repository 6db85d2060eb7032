"""Routes that carry snapshots, for users and agents alike."""

from typing import Annotated

import sqlalchemy as sa
from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from msgspec import Meta
from starlette.concurrency import run_in_threadpool

from gridrun.server import placements
from gridrun.server.api.access import Site, site_of, token_of
from gridrun.server.api.bodies import as_json, blocks_of, read_body
from gridrun.server.db.tables import packs
from gridrun.server.snapshots import GONE, Writer
from gridrun.server.syncs import is_of_attempts
from gridrun.snapshots.entries import HASH_SIZE, pack_pieces
from gridrun.snapshots.packs import MAX_PACK_SIZE
from gridrun.spec.errors import InvalidInput, NotFound
from gridrun.spec.signed_urls import OFFER_HEADER, SignedPack, is_loopback, suits
from gridrun.spec.units import GIB, MIB
from gridrun.spec.wire import decode

router = APIRouter(prefix="/internal/v1/snapshots/{snapshot}", include_in_schema=False)

_LARGEST_MANIFEST = 4 * GIB  # some 40 million files
_BYTES = "application/octet-stream"
# A reader asks again well within the time for which `note_read` protects its snapshot.
_ASK_AGAIN_SECONDS = 45
_SIGNED_SECONDS = 300  # longer, for a bucket whose clock is ahead


async def _writer(request: Request) -> Writer:
    if user := request.scope.get("grid.user"):
        user.must_be_member()
        return Writer(user.team, user.id)
    site = site_of(request)

    def of_agent() -> Writer:
        with site.db.read() as conn:
            node = placements.authenticate(site, conn, token_of(request))
        return Writer(node.team_id, node.id)

    return await run_in_threadpool(of_agent)


async def _readers_team(request: Request, snapshot: str) -> str:
    """A user may read all of their team's. An agent may read only what its Experiment needs."""
    if user := request.scope.get("grid.user"):
        return str(user.team)
    site = site_of(request)

    def of_agent() -> str:
        with site.db.read() as conn:
            node = placements.authenticate(site, conn, token_of(request))
            spec = site.spec_of(node.run_id)
            given = (spec.code.snapshot, *(one.snapshot for one in spec.datastores))
            if snapshot not in given and not is_of_attempts(conn, node, snapshot):
                raise NotFound(GONE)
        return str(node.team_id)

    return await run_in_threadpool(of_agent)


Uploader = Annotated[Writer, Depends(_writer)]
Team = Annotated[str, Depends(_readers_team)]
PackId = Annotated[int, Path(ge=0, lt=2**63)]
InPack = Annotated[int, Query(ge=0, le=MAX_PACK_SIZE)]


@router.post("/find")
async def find(request: Request, site: Site, writer: Uploader, snapshot: str) -> Response:
    body = await read_body(request, MIB)
    if len(body) % HASH_SIZE:
        raise InvalidInput("The body is not a list of hashes.")
    hashes = [body[start : start + HASH_SIZE] for start in range(0, len(body), HASH_SIZE)]
    found = await run_in_threadpool(site.snapshots.find, writer, snapshot, hashes)
    return Response(pack_pieces(found), media_type=_BYTES)


@router.post("/lease")
async def lease(request: Request, site: Site, writer: Uploader, snapshot: str) -> Response:
    wanted = decode(await read_body(request), list[Annotated[int, Meta(ge=0, le=2**63 - 1)]])
    return await as_json(site.snapshots.lease, writer, snapshot, wanted)


@router.post("/packs/{pack}/check")
async def check(site: Site, team: Team, snapshot: str, pack: PackId) -> Response:
    return await as_json(site.snapshots.check, team, snapshot, pack)


@router.put("/packs/{pack}")
async def put_pack(
    request: Request, site: Site, writer: Uploader, snapshot: str, pack: PackId
) -> Response:
    data = await read_body(request, MAX_PACK_SIZE)
    return await as_json(site.snapshots.put_pack, writer, snapshot, pack, data)


@router.put("/manifest")
async def seal(request: Request, site: Site, writer: Uploader, snapshot: str) -> Response:
    with site.store.draft() as draft:
        with open(draft, "wb") as file:
            async for block in blocks_of(request, _LARGEST_MANIFEST):
                file.write(block)
        return await as_json(site.snapshots.seal, writer, snapshot, draft)


@router.get("/manifest")
def get_manifest(request: Request, site: Site, team: Team, snapshot: str) -> Response:
    digest, blocks = site.snapshots.manifest(team, snapshot)
    headers = {"X-Blake3": digest, **_offer(request)}
    return StreamingResponse(blocks, headers=headers, media_type=_BYTES)


@router.get("/packs/{pack}")
def read_pack(
    request: Request, team: Team, snapshot: str, pack: PackId, offset: InPack, size: InPack
) -> Response:
    data = site_of(request).snapshots.read(team, snapshot, pack, offset, size)
    return Response(data, headers=_offer(request), media_type=_BYTES)


@router.get("/packs/{pack}/url")
async def sign(request: Request, site: Site, team: Team, snapshot: str, pack: PackId) -> Response:
    """Null if this caller has to read through the server."""

    def signed() -> SignedPack | None:
        key = site.snapshots.key_of_pack(team, snapshot, pack)
        if not (_offer(request) and (url := site.store.signed_url(key, _SIGNED_SECONDS))):
            return None
        with site.db.read() as conn:
            if (row := conn.execute(sa.select(packs).where(packs.c.id == pack)).first()) is None:
                raise NotFound(GONE)
        facts = {"size": row.size, "listing_hash": row.listing_hash}
        return SignedPack(url=url, seconds=_ASK_AGAIN_SECONDS, **facts)

    return await as_json(signed)


def _offer(request: Request) -> dict[str, str]:
    """The header that tells this caller of signed URLs, if they are of use to it."""
    site = site_of(request)
    if not (site.settings and site.settings.signed_urls):
        return {}
    if (bucket := site.store.signing_endpoint()) is None:
        return {}
    scheme = "https" if site.url.startswith("https:") else "http"
    server = f"{scheme}://{'localhost' if _is_from_here(request) else 'elsewhere'}"
    return {OFFER_HEADER: "1"} if suits(bucket, server) else {}


def _is_from_here(request: Request) -> bool:
    """A proxy on this machine connects from here too, but its headers give it away."""
    peer, headers = request.client.host if request.client else "", request.headers
    is_near = not peer or is_loopback(f"//[{peer}]" if ":" in peer else f"//{peer}")
    is_passed_on = any(name in headers for name in ("forwarded", "x-forwarded-for", "x-real-ip"))
    return is_near and is_loopback(f"//{headers.get('host', '')}") and not is_passed_on
