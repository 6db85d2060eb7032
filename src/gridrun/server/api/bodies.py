"""How bodies and errors are carried."""

from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

from fastapi import Request, Response
from starlette.concurrency import run_in_threadpool

from gridrun.spec.errors import GridError, ServerFault, Throttled, TooLarge, Unauthorized
from gridrun.spec.units import MIB, format_size
from gridrun.spec.wire import decode_request, encode

T = TypeVar("T")

_HEADERS: dict[type[GridError], dict[str, str]] = {
    Unauthorized: {"WWW-Authenticate": "Bearer"},
    Throttled: {"Retry-After": "60"},
}


def error_response(error: GridError) -> Response:
    body = encode({"error": type(error).__name__, "message": str(error)})
    return Response(body, error.http_status, _HEADERS.get(type(error)), "application/json")


def fault_response(advice: str) -> Response:
    """What the exception says stays in the log, since it may tell of other users."""
    return error_response(ServerFault(f"The server met a fault of its own. {advice}"))


async def as_json(work: Callable[..., Any], *args: object, **options: object) -> Response:
    """Do blocking work off the event loop, and answer with its result."""
    body = await run_in_threadpool(lambda: encode(work(*args, **options)))
    return Response(body, media_type="application/json")


async def blocks_of(request: Request, limit: int) -> AsyncIterator[bytes]:
    """A body that says it is too large is refused before any of it is read."""
    too_large = TooLarge(f"The request is larger than {format_size(limit)}.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    size = 0
    async for block in request.stream():
        if (size := size + len(block)) > limit:
            raise too_large
        yield block


async def read_body(request: Request, limit: int = MIB) -> bytes:
    return b"".join([block async for block in blocks_of(request, limit)])


async def read_json(request: Request, shape: type[T], limit: int = MIB) -> T:
    """What a user sent."""
    return decode_request(await read_body(request, limit), shape)
