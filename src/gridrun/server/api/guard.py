"""What every request passes first, and how bodies and errors are carried."""

import hmac
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Receive, Scope, Send

from gridrun.server.activity import Activity
from gridrun.server.installation import Installation, User
from gridrun.spec.errors import Forbidden, GridError, Refused, Unauthorized, Unreachable
from gridrun.spec.units import MIB, format_size
from gridrun.spec.wire import encode

_AGENT_ROUTES = ("/internal/v1/agent/", "/internal/v1/snapshots/")
_LOOPBACK_HOSTS = (b"localhost", b"127.0.0.1")
_MAX_JSON = 32 * MIB


class Guard:
    """Lets in the owner's key anywhere, and an agent's token on the routes that check one.

    A page on another site cannot read the key. The Host and Origin checks stop it sooner, also
    when its own name has been made to resolve to this machine.
    """

    def __init__(self, app: ASGIApp, *, key: str, owner: User, activity: Activity) -> None:
        self._app = app
        self._key = key.encode()
        self._owner = owner
        self._activity = activity

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._admit(scope)
        except GridError as error:
            await error_response(error)(scope, receive, send)
            return
        with self._activity.request():
            await self._app(scope, receive, send)

    def _admit(self, scope: Scope) -> None:
        headers = dict(scope["headers"])
        host = headers.get(b"host", b"")
        is_foreign = headers.get(b"origin", b"http://" + host) != b"http://" + host
        if is_foreign or host.partition(b":")[0] not in _LOOPBACK_HOSTS:
            raise Forbidden("This server answers only programs on its own machine.")
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        is_bearer = scheme.lower() == b"bearer"
        if is_bearer and hmac.compare_digest(token, self._key):
            scope["grid.user"] = self._owner
        elif is_bearer and scope["path"].startswith(_AGENT_ROUTES):
            scope["grid.token"] = token.decode("latin-1")
        else:
            raise Unauthorized("This needs a key. Send it as `Authorization: Bearer KEY`.")
        if self._activity.closing:
            raise Unreachable("The server is stopping. Try again.")


def error_response(error: GridError) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if isinstance(error, Unauthorized) else None
    body = encode({"error": type(error).__name__, "message": str(error)})
    return Response(body, error.http_status, headers, "application/json")


async def as_json(work: Callable[..., Any], *args: object, **options: object) -> Response:
    """Do blocking work off the event loop, and answer with its result."""
    body = await run_in_threadpool(lambda: encode(work(*args, **options)))
    return Response(body, media_type="application/json")


async def read_body(request: Request, limit: int = _MAX_JSON) -> bytes:
    parts, size = [], 0
    async for part in request.stream():
        parts.append(part)
        if (size := size + len(part)) > limit:
            raise Refused(f"The request is larger than {format_size(limit)}.")
    return b"".join(parts)


def site_of(request: Request) -> Installation:
    site: Installation = request.app.state.site
    return site


def token_of(request: Request) -> str:
    return str(request.scope.get("grid.token", ""))


async def _site(request: Request) -> Installation:
    return site_of(request)


async def _user(request: Request) -> User:
    user: User = request.scope["grid.user"]
    return user


Site = Annotated[Installation, Depends(_site)]
Caller = Annotated[User, Depends(_user)]
