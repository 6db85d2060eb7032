"""Counts and logs requests, and answers those that meet a fault.

A request is known by its route's template. Its path, query and headers may hold a secret.
"""

import logging
import secrets
import time

from fastapi import FastAPI, Request, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gridrun.server.api.bodies import fault_response
from gridrun.server.ops.allowance import Allowance
from gridrun.server.ops.log_lines import request_id
from gridrun.server.ops.metrics import Metrics
from gridrun.server.ops.watch import watch_of

_log = logging.getLogger("gridrun.requests")

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_NO_ROUTE = "none"  # there is no such route, or the guard did not let the request reach it
_NO_ANSWER = 499  # as nginx has it
_CHATTER = (
    "/healthz",
    "/readyz",
    "/metrics",
    "/internal/v1/agent/heartbeat",
    "/internal/v1/agent/hold",
    "/internal/v1/agent/logs/",
    "/internal/v1/runs/{name}/changes",
    "/internal/v1/experiments/{name}/logs",
    "/internal/v1/snapshots/{snapshot}/find",
    "/internal/v1/snapshots/{snapshot}/lease",
    "/internal/v1/snapshots/{snapshot}/packs/",
)


def observed(guarded: ASGIApp, app: FastAPI) -> ASGIApp:
    app.add_exception_handler(Exception, _apologise)
    return _Observer(guarded, watch_of(app).metrics)


async def _apologise(request: Request, error: Exception) -> Response:
    """Starlette sends this, and raises the error again."""
    return _fault_of(request_id.get())


def _fault_of(request: str) -> Response:
    return fault_response(f"Tell its operator of request {request}.")


class _Observer:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics
        # Apart, so that strangers cannot crowd out what happens to users.
        self._strangers = Allowance("failed requests without a valid key", each=10, total=100)
        self._known = Allowance("failed requests", each=60, total=600)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status, fault = time.perf_counter(), _NO_ANSWER, None
        this = secrets.token_hex(8)

        async def answer(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", this.encode())]
            await send(message)

        earlier = request_id.set(this)
        self._metrics.in_flight.inc()
        try:
            await self._app(scope, receive, answer)
        except Exception as error:
            fault = error
            # If an answer has begun and is unfinished, uvicorn cuts the connection.
            if status == _NO_ANSWER:
                await _fault_of(this)(scope, receive, answer)
            status = 500
        finally:
            self._metrics.in_flight.dec()
            self._record(scope, status, time.perf_counter() - began, fault)
            request_id.reset(earlier)

    def _record(self, scope: Scope, status: int, seconds: float, fault: Exception | None) -> None:
        method = scope["method"] if scope["method"] in _METHODS else "OTHER"
        route = _NO_ROUTE if status == 405 else _route_of(scope)
        self._metrics.count(route, method, status, seconds)
        level = _level(route, status, is_fault=fault is not None)
        if not _log.isEnabledFor(level):
            return
        user = getattr(scope.get("grid.user"), "name", None)
        placement = scope.get("grid.token", "").partition(".")[0]
        address = ((scope.get("client") or [""])[0] or "")[:64] or None
        if status >= 400 and fault is None:
            allowance = self._known if user or placement else self._strangers
            if not allowance.allows((user or placement or address, status)):
                return
        fields = {
            "method": method,
            "route": route,
            "status": status,
            "seconds": round(seconds, 4),
            "user": user,
            "address": address,
            **({"placement": placement} if placement else {}),
        }
        _log.log(level, "request", exc_info=fault, extra={"fields": fields})


def _route_of(scope: Scope) -> str:
    # FastAPI serves the document by a route that leaves no mark in the scope.
    if "app" in scope and scope["path"] == scope["app"].openapi_url:
        return str(scope["path"])
    return getattr(scope.get("route"), "path", _NO_ROUTE)


def _level(route: str, status: int, *, is_fault: bool) -> int:
    if is_fault:
        return logging.ERROR
    if status >= 500:
        return logging.WARNING
    return logging.DEBUG if status < 400 and route.startswith(_CHATTER) else logging.INFO
