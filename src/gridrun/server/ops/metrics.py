"""What Prometheus is told. No label takes its value from a client, or names a user or a Run."""

import asyncio
import shutil
import time
from collections.abc import Iterator, Mapping
from typing import TypeVar

import sqlalchemy as sa
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Info,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily, Metric

from gridrun.server.db.tables import packs, placements, runs
from gridrun.server.installation import Installation
from gridrun.server.ops.checks import OK, Checks
from gridrun.server.ops.probe import Probe
from gridrun.spec.states import State
from gridrun.spec.version import VERSION

_Labels = TypeVar("_Labels", bound=tuple[str, ...])

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)
_REFUSALS = {401: "key", 403: "forbidden", 413: "too_large", 429: "throttled"}

_EXPERIMENTS = (
    sa.select(runs.c.cluster, *(sa.func.sum(runs.c[state.value]) for state in State))
    .where(runs.c.finished_at.is_(None))
    .group_by(runs.c.cluster)
)
_PLACEMENTS = (
    sa.select(placements.c.cluster, sa.func.count())
    .where(placements.c.ended_at.is_(None))
    .group_by(placements.c.cluster)
)
_STORED = sa.select(sa.func.sum(packs.c.size)).where(packs.c.state == "stored")


class Metrics:
    def __init__(self, site: Installation, checks: Checks) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._site, self._checks = site, checks
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Info("gridrun_build", "The server's version.", registry=registry).info({"version": VERSION})
        self.in_flight = Gauge(
            "gridrun_http_requests_in_flight", "Requests not yet answered.", registry=registry
        )
        self._requests = Counter(
            "gridrun_http_requests",
            "Requests that were answered.",
            ["route", "method", "status"],
            registry=registry,
        )
        self._seconds = Histogram(
            "gridrun_http_request_duration_seconds",
            "From a request's headers to the end of its answer.",
            ["route", "method"],
            buckets=_SECONDS,
            registry=registry,
        )
        self._refusals = Counter(
            "gridrun_http_refusals",
            "Requests that were turned away.",
            ["reason"],
            registry=registry,
        )
        for reason in _REFUSALS.values():
            self._refusals.labels(reason)
        self._probes = (
            Probe("work_metrics", self._work, keep=2),
            Probe("store_metrics", self._stored, keep=60),
            Probe("disk_metrics", self._free, keep=2),
        )

    def count(self, route: str, method: str, status: int, seconds: float) -> None:
        self._requests.labels(route, method, status).inc()
        self._seconds.labels(route, method).observe(seconds)
        if status in _REFUSALS:
            self._refusals.labels(_REFUSALS[status]).inc()

    async def scrape(self) -> bytes:
        """A figure that cannot be had is left out: an old one, or 0, would mislead."""
        looks = asyncio.gather(*(probe.value() for probe in self._probes))
        ready, found = await asyncio.gather(self._checks.readiness(), looks)
        now = time.monotonic()
        lags = {(name,): now - at for name, at in dict(self._site.stepped_at).items()}
        up = {(name,): float(state == OK) for name, state in ready.items()}
        families = [
            _gauge("dependency_up", "1 if this check of /readyz passes.", ["dependency"], up),
            _gauge("loop_lag_seconds", "Since a loop last began a step.", ["loop"], lags),
            *(family for some in found for family in some or ()),
        ]
        return generate_latest(self._registry) + generate_latest(_Collected(families))

    def _work(self) -> list[Metric]:
        with self._site.db.read() as conn:
            sums = {cluster: counts for cluster, *counts in conn.execute(_EXPERIMENTS)}
            live = dict(conn.execute(_PLACEMENTS).all())
        clusters = sorted({*(one.name for one in self._site.clusters.all()), *sums, *live})
        experiments = {
            (cluster, state.value): float(sums[cluster][index]) if cluster in sums else 0
            for cluster in clusters
            for index, state in enumerate(State)
        }
        placed = {(cluster,): live.get(cluster, 0) for cluster in clusters}
        return [
            _gauge("experiments", "Of unfinished Runs.", ["cluster", "state"], experiments),
            _gauge("placements", "Attempts that hold or await a machine.", ["cluster"], placed),
        ]

    def _stored(self) -> list[Metric]:
        with self._site.db.read() as conn:
            size = float(conn.scalar(_STORED) or 0)
        return [_gauge("stored_bytes", "Code, Datastores and artifacts.", [], {(): size})]

    def _free(self) -> list[Metric]:
        free = shutil.disk_usage(self._site.home.root).free
        return [_gauge("data_dir_free_bytes", "Room on the disk of data_dir.", [], {(): free})]


class _Collected:
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterator[Metric]:
        return iter(self._families)


def _gauge(name: str, help: str, labels: list[str], values: Mapping[_Labels, float]) -> Metric:
    family = GaugeMetricFamily(f"gridrun_{name}", help, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family
