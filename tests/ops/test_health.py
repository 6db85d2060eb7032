import asyncio
import json
import shutil
import signal
import threading

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from gridrun.server.installation import Installation
from gridrun.server.ops import probe
from gridrun.server.ops.checks import STUCK_SECONDS, Checks, loop_states
from gridrun.spec.home import Home
from tests.support.grid import eventually
from tests.support.postgres import PASSWORD, running_postgres
from tests.support.services import minio
from tests.support.shared import SharedServer

METRICS_KEY = "dummy-metrics-key-of-32-characters"


def failing(server):
    answer = server.request("GET", "/readyz")
    failed = {name for name, state in answer.json()["checks"].items() if state != "ok"}
    assert answer.status == (503 if failed else 200)
    assert not any(word in answer.body.decode() for word in ("127.0.0.1", PASSWORD, "/"))
    return failed


def scrape(server, key):
    answer = server.request("GET", "/metrics", key=key)
    assert answer.status == 200
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(answer.body.decode())
        for sample in family.samples
    }


def test_a_lost_database_or_a_hanging_bucket_makes_it_unready_but_not_dead(tmp_path):
    with running_postgres() as postgres, minio(tmp_path / "minio") as s3:
        settings = {"database": postgres.new_database(), "store": s3.new_bucket()}
        with SharedServer(
            tmp_path, env=s3.variables, metrics_key=METRICS_KEY, **settings
        ) as server:
            [bucket] = [one for one in psutil.Process().children() if s3.host in one.cmdline()]
            bucket.send_signal(signal.SIGSTOP)
            assert failing(server) == {"store"}
            postgres.stop()
            eventually(lambda: failing(server) == {"store", "database", "database_lock"})
            assert server.request("GET", "/healthz").status == 200
            figures = scrape(server, METRICS_KEY)
            assert figures["gridrun_dependency_up", "database"] == 0
            assert ("gridrun_placements", "local") not in figures
            bucket.send_signal(signal.SIGCONT)
            postgres.start()
            eventually(lambda: not failing(server))
            assert server.request("GET", "/api/v1/runs", key=METRICS_KEY).status == 401
            assert PASSWORD not in server.output and "The check store fails" in server.output


def test_a_probe_leaves_nothing_and_sees_a_full_disk_a_lost_store_and_a_dead_loop(
    tmp_path, monkeypatch
):
    site = Installation(Home(tmp_path))
    try:
        assert set(asyncio.run(Checks(site).readiness()).values()) == {"ok"}
        assert not [path for path in (tmp_path / "store").rglob("*") if path.is_file()]
        shutil.rmtree(tmp_path / "store")
        full = shutil.disk_usage(tmp_path)._replace(free=1000)
        monkeypatch.setattr(shutil, "disk_usage", lambda path: full)
        states = asyncio.run(Checks(site).readiness())
        assert [name for name, state in states.items() if state != "ok"] == ["store", "disk"]
        site.stepped_at["gone"] = 0
        assert asyncio.run(Checks(site).liveness()) == {"gone": "has died"}
    finally:
        site.close()


@pytest.mark.parametrize(("excused_at", "state"), [(0, "is stuck"), (STUCK_SECONDS, "ok")])
def test_a_loop_is_stuck_only_while_the_database_answers_and_a_collection_never(excused_at, state):
    loops = {"reconciler": 0, "collector": 0}
    states = loop_states(loops, loops, now=STUCK_SECONDS + 1, excused_at=excused_at)
    assert states == {"reconciler": state, "collector": "ok"}


def test_a_check_that_hangs_is_run_once_however_many_ask(monkeypatch):
    monkeypatch.setattr(probe, "WAIT_SECONDS", 0.05)
    looks, release = [], threading.Event()

    def look():
        looks.append(1)
        return release.wait()

    async def ask():
        check = probe.Probe("test", look, keep=1000, patience=0.05)
        for _ in range(2):
            assert await asyncio.gather(*(check.value() for _ in range(50))) == [None] * 50
        release.set()
        while not await check.value():
            await asyncio.sleep(0.01)
        assert await check.value()

    asyncio.run(ask())
    assert looks == [1]


def test_metrics_count_work_and_requests_and_repeat_nothing_that_clients_sent(tmp_path):
    with SharedServer(tmp_path) as server:
        alice = server.person(name="alice")
        assert [
            server.request("GET", "/metrics", key=key).status for key in (None, "é", alice.key)
        ] == [401, 401, 403]
        server.admin.api("PATCH", "/api/v1/policy", {"local": True, "max_running": 1})
        alice.write("train.sh", "sleep 600")
        alice("run", "--name", "marker", "train.sh", "range(3)")
        for method in ("GET", "PURGE"):
            for path in ("/api/v1/runs/marker", "/api/v1/marker", "/links/marker"):
                alice.request(method, path)

        key = server.admin.key
        eventually(lambda: scrape(server, key)["gridrun_experiments", "local", "running"] == 1)
        figures = scrape(server, key)
        assert figures["gridrun_experiments", "local", "queued"] == 2
        assert figures["gridrun_placements", "local"] == 1
        assert figures["gridrun_http_requests_total", "GET", "/api/v1/runs/{name}", "200"] >= 1
        assert figures["gridrun_http_refusals_total", "key"] == 2
        assert ("gridrun_stored_bytes",) in figures
        assert ("gridrun_loop_lag_seconds", "reconciler") in figures
        names = json.dumps(list(figures))
        assert not any(word in names for word in ("marker", "alice", alice.team, "PURGE"))
