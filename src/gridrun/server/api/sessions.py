"""Routes for Sessions, for their tunnels, and for SSH keys."""

import contextlib
from typing import Literal, TypedDict

import sqlalchemy as sa
from fastapi import APIRouter, Request, Response, WebSocket
from starlette.concurrency import run_in_threadpool

from gridrun.server.api.access import Member, Site, Viewer, site_of, token_of
from gridrun.server.api.bodies import as_json, read_json
from gridrun.server.api.schema import shapes
from gridrun.server.db.database import Row
from gridrun.server.db.tables import sessions
from gridrun.server.people import audit
from gridrun.server.people.user import User
from gridrun.server.placements import authenticate
from gridrun.server.sessions import life, records, ssh_keys, visits
from gridrun.server.sessions.tunnels import CUT, Line, Tunnels, splice, until_one_ends, while_true
from gridrun.spec.errors import Conflict, GridError, Unavailable
from gridrun.spec.protocol import SessionNews
from gridrun.spec.run import Submission
from gridrun.spec.sessions import MachineChange, NewSshKey, SessionView, SshKeyView
from gridrun.spec.units import MIB

public = APIRouter(prefix="/api/v1")
internal = APIRouter(prefix="/internal/v1", include_in_schema=False)
ROUTERS = (public, internal)


class Changed(TypedDict):
    warnings: list[str]


@public.get("/sessions", openapi_extra=shapes(list[SessionView]))
async def list_sessions(site: Site, user: Viewer, team: bool = False) -> Response:
    """Sessions, newest first."""
    return await as_json(records.list_sessions, site, user, whole_team=team)


@public.get("/sessions/{name}", openapi_extra=shapes(SessionView))
async def get_session(site: Site, user: Viewer, name: str) -> Response:
    return await as_json(records.session_view, site, user, name)


@public.post("/sessions/{name}/pause", openapi_extra=shapes(None))
async def pause_session(site: Site, user: Member, name: str) -> Response:
    """Returns once that is recorded. One that cannot be saved goes on running, with the reason."""
    return await as_json(life.pause, site, user, name)


@public.post("/sessions/{name}/resume", openapi_extra=shapes(None))
async def resume_session(site: Site, user: Member, name: str) -> Response:
    """Returns once that is recorded. One that finds no machine is paused again, with the reason."""
    return await as_json(life.resume, site, user, name)


@public.patch("/sessions/{name}", openapi_extra=shapes(Changed, takes=MachineChange))
async def change_session(request: Request, site: Site, user: Member, name: str) -> Response:
    """Changes the machine of one that is paused."""
    return await as_json(life.change, site, user, name, await read_json(request, MachineChange))


@public.delete("/sessions/{name}", openapi_extra=shapes(None))
async def delete_session(site: Site, user: Member, name: str) -> Response:
    """Returns once that is recorded. It is gone when its processes have ended."""
    return await as_json(life.delete, site, user, name)


@public.get("/ssh-keys", openapi_extra=shapes(list[SshKeyView]))
async def list_ssh_keys(site: Site, user: Viewer) -> Response:
    return await as_json(ssh_keys.list_keys, site, user)


@public.post("/ssh-keys", openapi_extra=shapes(SshKeyView, takes=NewSshKey))
async def add_ssh_key(request: Request, site: Site, user: Member) -> Response:
    return await as_json(ssh_keys.add_key, site, user, await read_json(request, NewSshKey))


@public.delete("/ssh-keys/{id}", openapi_extra=shapes(SshKeyView))
async def remove_ssh_key(site: Site, user: Viewer, id: str) -> Response:
    """By its id or its name."""
    return await as_json(ssh_keys.remove_key, site, user, id)


@internal.post("/sessions")
async def create_session(request: Request, site: Site, user: Member) -> Response:
    submission = await read_json(request, Submission, 16 * MIB)
    return await as_json(lambda: {"name": life.create(site, user, submission)})


@internal.get("/sessions/{name}/log")
def session_log(site: Site, user: Viewer, name: str) -> Response:
    return Response(records.log_of(site, user, name), media_type="application/octet-stream")


@internal.post("/agent/session")
async def session_news(request: Request) -> Response:
    token = token_of(request)
    return await as_json(
        visits.take_news, site_of(request), token, await read_json(request, SessionNews)
    )


@internal.websocket("/sessions/{name}/{service}")
async def enter_session(websocket: WebSocket, name: str, service: Literal["ssh", "exec"]) -> None:
    site, tunnels = site_of(websocket), _tunnels(websocket)
    user: User = websocket.scope["grid.user"]

    def admit() -> tuple[str, list[str]]:
        user.must_be_member()
        with site.db.write() as conn:
            session = records.find(conn, user, name)
            user.must_be(session.owner_id, "enter", name)
            if session.outcome is not None:
                raise Conflict(f"{name} is paused. `grid session resume {name}` brings it back.")
            if session.state != "running":
                raise Conflict(f"{name} has not started yet. `grid session` shows why.")
            audit.record(
                conn, user, f"session.{service}", f"{user.name}:{records.name_of(session)}"
            )
            return session.label, [row.key for row in ssh_keys.keys_of(conn, user.id)]

    async def may_stay() -> bool:
        return site.people.is_good(user.key) and site.people.may_work(user.id)

    label, keys = await run_in_threadpool(admit)
    end = await tunnels.call(await tunnels.line_to(label), service, keys)
    await until_one_ends(splice(websocket, end), while_true(may_stay))


@internal.websocket("/agent/tunnel")
async def hold_line(websocket: WebSocket) -> None:
    node, label = await run_in_threadpool(_session_of, websocket)

    async def is_live() -> bool:
        try:
            await run_in_threadpool(_session_of, websocket)
        except GridError as error:
            return isinstance(error, Unavailable)
        return True

    async def listen() -> None:
        while (await websocket.receive())["type"] == "websocket.receive":
            pass

    with contextlib.suppress(*CUT):
        await websocket.accept()
        with _tunnels(websocket).holding(label, Line(node.id, node.owner_id, websocket)):
            await until_one_ends(listen(), while_true(is_live))


@internal.websocket("/agent/tunnel/{call}")
async def answer_call(websocket: WebSocket, call: str) -> None:
    # The guard has checked the token's signature, and only a live line gets calls.
    placement = token_of(websocket).partition(".")[0]
    await splice(websocket, _tunnels(websocket).answer(call, placement))


def _tunnels(websocket: WebSocket) -> Tunnels:
    tunnels: Tunnels = websocket.app.state.tunnels
    return tunnels


def _session_of(websocket: WebSocket) -> tuple[Row, str]:
    with (site := site_of(websocket)).db.read() as conn:
        node = authenticate(site, conn, token_of(websocket))
        label = conn.scalar(sa.select(sessions.c.label).where(sessions.c.run_id == node.run_id))
    if label is None:
        raise Conflict("Only a Session has a tunnel.")
    return node, label
