"""One server's checks and metrics, made when first needed: a personal server seldom does."""

from fastapi import FastAPI

from gridrun.server.installation import Installation
from gridrun.server.ops.checks import Checks
from gridrun.server.ops.metrics import Metrics


class Watch:
    def __init__(self, site: Installation) -> None:
        self.checks = Checks(site)
        self.metrics = Metrics(site, self.checks)


def watch_of(app: FastAPI) -> Watch:
    if not hasattr(app.state, "watch"):
        app.state.watch = Watch(app.state.site)
    watch: Watch = app.state.watch
    return watch
