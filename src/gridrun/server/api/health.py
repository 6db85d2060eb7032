"""Routes for orchestrators and Prometheus. None of them waits for the requests' thread pool."""

import hmac

from fastapi import APIRouter, Request, Response

from gridrun.server.api.access import site_of
from gridrun.server.people.directory import hash_key
from gridrun.spec.errors import Unauthorized
from gridrun.spec.wire import encode

router = APIRouter(include_in_schema=False)
ROUTERS = (router,)

_NOT_CACHED = {"Cache-Control": "no-store"}


@router.api_route("/healthz", methods=["GET", "HEAD"])
async def liveness(request: Request) -> Response:
    from gridrun.server.ops.watch import watch_of

    return _verdict(await watch_of(request.app).checks.liveness())


@router.api_route("/readyz", methods=["GET", "HEAD"])
async def readiness(request: Request) -> Response:
    from gridrun.server.ops.watch import watch_of

    return _verdict(await watch_of(request.app).checks.readiness())


@router.get("/metrics")
async def metrics(request: Request) -> Response:
    from gridrun.server.ops.metrics import CONTENT_TYPE
    from gridrun.server.ops.watch import watch_of

    _admit_scraper(request)
    text = await watch_of(request.app).metrics.scrape()
    return Response(text, headers=_NOT_CACHED, media_type=CONTENT_TYPE)


def _verdict(checks: dict[str, str]) -> Response:
    from gridrun.server.ops.checks import OK

    is_ok = all(state == OK for state in checks.values())
    body = encode({"ok": is_ok, "checks": checks})
    return Response(body, 200 if is_ok else 503, _NOT_CACHED, "application/json")


def _admit_scraper(request: Request) -> None:
    site = site_of(request)
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        wanted = site.settings.metrics_key if site.settings else ""
        if wanted and hmac.compare_digest(hash_key(key), hash_key(wanted)):
            return
        if user := site.people.who(key, None):
            request.scope["grid.user"] = user
            user.must_be_operator()
            return
    raise Unauthorized(
        "This needs the server's metrics_key or an operator's key. "
        "Send it as `Authorization: Bearer KEY`."
    )
