"""Lets a Session's owner, and nobody else, through to its JupyterLab."""

from typing import TYPE_CHECKING

from starlette.datastructures import Headers, QueryParams
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket

from gridrun.server.installation import Installation
from gridrun.server.sessions import entrance
from gridrun.server.sessions.tunnels import Tunnels, until_one_ends, while_true
from gridrun.spec.errors import Forbidden, GridError, NotFound, Unauthorized

if TYPE_CHECKING:
    from gridrun.server.sessions.forwarding import Forwarder

_ASK_AGAIN = "`grid session jupyter NAME` gives a new link."
_OUR_COOKIES = ("grid-", "__Host-grid-")
_PRIVATE = {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer"}


class Gateway:
    """Takes the requests that are for a Session. `others` gets the rest, if there is one."""

    def __init__(self, site: Installation, tunnels: Tunnels, others: ASGIApp | None) -> None:
        self._site, self._tunnels, self._others = site, tunnels, others
        self._doorman = entrance.Doorman(site)
        self._forwarder: Forwarder | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        label = entrance.label_in(self._site, headers.get("host", ""), scope["path"])
        if label is None and self._others is not None:
            return await self._others(scope, receive, send)
        try:
            if label is None:
                raise NotFound(f"There is no such Session. {_ASK_AGAIN}")
            path = entrance.jupyter_path(self._site, label)
            if scope["path"] == path + entrance.ENTER and scope.get("method") == "GET":
                return await self._enter(scope, headers, label, path)(scope, receive, send)
            await self._forward(scope, receive, send, headers, label)
        except GridError as error:
            plain = {**_PRIVATE, "X-Content-Type-Options": "nosniff"}
            await PlainTextResponse(str(error), error.http_status, plain)(scope, receive, send)

    @property
    def _is_secure(self) -> bool:
        return self._site.url.startswith("https:")

    @property
    def _cookie(self) -> str:
        """With that prefix, a browser lets no other host set it."""
        return "__Host-grid-session" if self._is_secure else "grid-session"

    def _enter(self, scope: Scope, headers: Headers, label: str, path: str) -> Response:
        ticket = QueryParams(scope["query_string"]).get("ticket", "")
        response = RedirectResponse(f"{path}lab", 303, _PRIVATE)
        if cookie := self._doorman.pass_for(ticket, label):
            response.set_cookie(
                self._cookie,
                cookie,
                max_age=entrance.PASS_SECONDS,
                path=path,
                secure=self._is_secure,
                httponly=True,
            )
        elif not self._is_admitted(headers, label):
            raise Unauthorized(f"This link was used, or has expired. {_ASK_AGAIN}")
        return response

    def _is_admitted(self, headers: Headers, label: str) -> bool:
        # Another host may have set one of the same name for the whole domain.
        pairs = (cookie.partition("=") for cookie in _cookies(headers))
        return any(self._doorman.admits(v, label) for name, _, v in pairs if name == self._cookie)

    async def _forward(
        self, scope: Scope, receive: Receive, send: Send, headers: Headers, label: str
    ) -> None:
        if not self._is_admitted(headers, label):
            raise Unauthorized(f"Only its owner may enter this Session. {_ASK_AGAIN}")
        _check_it_is_our_page(scope, headers)
        line = await self._tunnels.line_to(label)

        async def may_stay() -> bool:
            return self._is_admitted(headers, label) and self._site.people.may_work(line.owner)

        if not await may_stay():
            raise Forbidden("An admin has taken away your right to use Sessions.")
        theirs = "; ".join(one for one in _cookies(headers) if not one.startswith(_OUR_COOKIES))
        passed = [pair for pair in scope["headers"] if pair[0] != b"cookie"]
        passed += [(b"cookie", theirs.encode("latin-1"))] if theirs else []
        if self._forwarder is None:
            from gridrun.server.sessions import forwarding

            self._forwarder = forwarding.Forwarder(self._tunnels)
        if scope["type"] == "http":
            await self._forwarder.request(line, scope, passed, receive, send)
        else:
            forwarded = self._forwarder.websocket(line, WebSocket(scope, receive, send), passed)
            await until_one_ends(forwarded, while_true(may_stay))


def _cookies(headers: Headers) -> list[str]:
    return [one.strip() for one in ";".join(headers.getlist("cookie")).split(";") if one.strip()]


def _check_it_is_our_page(scope: Scope, headers: Headers) -> None:
    """To a browser, other Sessions are the same site, and their pages send this one's cookie."""
    origin = headers.get("origin")
    is_foreign = origin is not None and origin.partition("://")[2] != headers.get("host")
    is_visit = scope.get("method") == "GET" and headers.get("sec-fetch-dest") == "document"
    is_embedded = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    if is_foreign or (is_embedded and not is_visit):
        raise Forbidden("Only this Session's own pages may ask for that.")
