"""Puts the routes together."""

import os

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from gridrun.server.activity import Activity
from gridrun.server.api import agents, datastores, runs, snapshots
from gridrun.server.api.guard import Guard, as_json, error_response
from gridrun.server.installation import Installation
from gridrun.spec.errors import GridError, InvalidInput
from gridrun.spec.version import VERSION


def create_app(site: Installation, activity: Activity, key: str) -> ASGIApp:
    app = FastAPI(
        title="gridrun",
        version=VERSION,
        openapi_url="/api/v1/openapi.json",
        # These two pages would load scripts from another host.
        docs_url=None,
        redoc_url=None,
        # Left on, FastAPI exports to whatever the user's OTEL_* variables name.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.site, app.state.activity = site, activity
    for router in (
        agents.router,
        snapshots.router,
        runs.internal,
        runs.public,
        datastores.internal,
        datastores.public,
    ):
        app.include_router(router)
    for error in (GridError, RequestValidationError, HTTPException, ClientDisconnect):
        app.add_exception_handler(error, _explain)

    @app.get("/internal/v1/server", include_in_schema=False)
    async def describe() -> Response:
        def capacities() -> dict[str, str]:
            return {name: backend.describe() for name, backend in site.backends.items()}

        return await as_json(lambda: {"pid": os.getpid(), "clusters": capacities()})

    return Guard(app, key=key, owner=site.owner, activity=activity)


async def _explain(request: Request, error: Exception) -> Response:
    """Every error leaves in one shape."""
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        error = InvalidInput(f"The parameter {first['loc'][-1]} is wrong: {first['msg']}.")
    if isinstance(error, GridError):
        return error_response(error)
    plain = GridError(f"{getattr(error, 'detail', 'The request was cut off')}.")
    plain.http_status = getattr(error, "status_code", 400)
    return error_response(plain)
