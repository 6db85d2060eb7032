"""Routes for backups and restores."""

import asyncio
import contextlib
import threading
from collections.abc import Generator
from typing import TYPE_CHECKING, Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool
from starlette.types import Message, Receive, Scope, Send

from gridrun.server.api.access import Operator, Site
from gridrun.server.api.bodies import as_json, read_body, read_json
from gridrun.server.people import audit
from gridrun.server.people.user import User
from gridrun.spec.errors import Conflict, NotFound
from gridrun.spec.names import check_id

if TYPE_CHECKING:
    from gridrun.server.backups.restoring import Restore

internal = APIRouter(prefix="/internal/v1", include_in_schema=False)
ROUTERS = (internal,)

_STALL_SECONDS = 600  # for a client that reads no more, while nothing is collected

_starting = threading.Lock()


class _ClosingStream(StreamingResponse):
    """Starlette leaves the generator open when the client goes away."""

    def __init__(self, blocks: Generator[bytes, None, None]) -> None:
        super().__init__(blocks, media_type="application/octet-stream")
        self._blocks = blocks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_in_time(message: Message) -> None:
            await asyncio.wait_for(send(message), _STALL_SECONDS)

        try:
            with contextlib.suppress(TimeoutError):
                await super().__call__(scope, receive, send_in_time)
        finally:
            await asyncio.shield(run_in_threadpool(self._blocks.close))


@internal.post("/backups")
def take_backup(site: Site, user: Operator) -> Response:
    from gridrun.server.backups.writing import stream_backup

    with site.db.write(durable=True) as conn:
        audit.record(conn, user, "backup.create", "server", team=audit.WHOLE_SERVER)
    return _ClosingStream(stream_backup(site))


@internal.put("/restores/{name}")
async def begin_restore(request: Request, site: Site, user: Operator, name: str) -> Response:
    """One runs at a time. It takes the place of the caller's last, whose client may be dead."""
    from gridrun.spec.backups import RestoreRequest

    check_id(name)
    wanted = await read_json(request, RestoreRequest)

    def begin() -> None:
        from gridrun.server.backups.restoring import Restore

        with _starting:
            last = _last_restore(request)
            if last and last.user.id == user.id:
                if last.name == name:
                    return
                last.cancel()
            if last and not last.is_over:
                raise Conflict(f"A restore by {last.user.name} is under way. Wait for its end.")
            request.app.state.restore = Restore(site, user, name, wanted)

    return await as_json(begin)


@internal.post("/restores/{name}")
async def feed_restore(
    request: Request, user: Operator, name: str, offset: Annotated[int, Query(ge=0)]
) -> Response:
    from gridrun.spec.backups import PORTION

    restore = _own_restore(request, user, name)
    return await as_json(restore.feed, offset, await read_body(request, PORTION))


@internal.delete("/restores/{name}")
async def cancel_restore(request: Request, user: Operator, name: str) -> Response:
    return await as_json(_own_restore(request, user, name).cancel)


def _last_restore(request: Request) -> "Restore | None":
    return getattr(request.app.state, "restore", None)


def _own_restore(request: Request, user: User, name: str) -> "Restore":
    restore = _last_restore(request)
    if restore is None or (restore.name, restore.user.id) != (name, user.id):
        raise NotFound("The server has restarted, or another restore took over. Repeat this one.")
    return restore
