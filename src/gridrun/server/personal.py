"""The personal server: one process for each GRID_HOME, which exits when it has nothing to do."""

import asyncio
import contextlib
import gc
import logging
import os
import secrets
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType

import uvicorn
import uvloop

from gridrun.server.activity import Activity
from gridrun.server.api.app import create_app
from gridrun.server.following import Follower
from gridrun.server.installation import Installation
from gridrun.server.reconciler import Reconciler
from gridrun.server.runs import remove_leftovers
from gridrun.spec.errors import Conflict
from gridrun.spec.home import Home, ServerCard
from gridrun.spec.host import short_socket_path, try_lock, write_private
from gridrun.spec.units import parse_duration
from gridrun.spec.version import VERSION
from gridrun.spec.wire import encode

_log = logging.getLogger(__name__)

# Events wake these loops. These timers catch what sends none: a freed GPU, an expired lease.
_RECONCILE_SECONDS = 1.0
_COLLECT_SECONDS = 60.0

# After SIGTERM, it stays this long past the last heartbeat of an agent that is leaving too.
_LEAVING_SECONDS = 2.0


def serve(home: Home) -> None:
    os.umask(0o077)
    idle_limit = parse_duration(os.environ.get("GRID_SERVER_IDLE") or "10m", "GRID_SERVER_IDLE")
    home.folder("server")
    lock = try_lock(home.server_lock, patience=1)
    if lock is None:
        raise Conflict(f"A server for {home.root} is running. `grid server stop` stops it.")
    home.server_card.unlink(missing_ok=True)
    with contextlib.closing(Installation(home)) as site:
        remove_leftovers(site)
        reconciler, activity, key = Reconciler(site), Activity(), secrets.token_urlsafe(32)
        follower = Follower(site, key)
        config = uvicorn.Config(
            create_app(site, activity, key),
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=120,
            timeout_graceful_shutdown=5,
        )
        server = uvicorn.Server(config)

        def on_signal(number: int, frame: FrameType | None) -> None:
            """At a shutdown the agents get SIGTERM too, and need a server for what scripts save."""
            if number == signal.SIGTERM and reconciler.has_work and reconciler.may_start:
                reconciler.may_start, site.leaving_heard = False, time.monotonic()
            else:
                activity.closing = True

        server.handle_exit = on_signal  # type: ignore[method-assign, assignment]

        def tidy() -> None:
            site.collector.collect()
            site.db.reserve.refill()

        async def watch() -> None:
            while not (activity.closing or server.should_exit):
                await asyncio.sleep(0.1)
                if reconciler.has_work or follower.has_work or site.reconcile_soon.is_set():
                    activity.touch()
                # A lock file without links means that GRID_HOME was deleted.
                is_installed = os.path.exists(sys.executable) and os.path.exists(__file__)
                is_useless = not (is_installed and os.fstat(lock).st_nlink)
                is_drained = time.monotonic() - site.leaving_heard > _LEAVING_SECONDS
                is_useless |= is_drained and not reconciler.may_start
                if is_useless or activity.idle_seconds() > idle_limit:
                    activity.closing = True
            activity.announce_finish()
            server.should_exit = True

        async def run() -> None:
            loop = asyncio.get_running_loop()

            def on_run_finished(run: str) -> None:
                loop.call_soon_threadsafe(activity.announce_finish)

            site.on_run_finished = on_run_finished
            with (
                _repeating(reconciler.step, site.reconcile_soon, _RECONCILE_SECONDS),
                contextlib.closing(follower),
                _repeating(follower.step, site.follow_soon, _RECONCILE_SECONDS),
                _repeating(tidy, site.collect_soon, _COLLECT_SECONDS),
            ):
                watcher = asyncio.create_task(watch())
                await server.serve(sockets)
                watcher.cancel()

        for number in (signal.SIGINT, signal.SIGTERM):  # also before and after uvicorn has them
            signal.signal(number, on_signal)
        sockets = [_private_socket(home), socket.create_server(("127.0.0.1", 0), backlog=1024)]
        url = f"http://127.0.0.1:{sockets[1].getsockname()[1]}"
        card = ServerCard(pid=os.getpid(), url=url, key=key, version=VERSION, store=site.store_url)
        write_private(home.server_card, encode(card))
        _log.info("gridrun %s listens at %s", VERSION, url)
        gc.freeze()
        try:
            uvloop.run(run())
        finally:
            if os.fstat(lock).st_nlink:
                home.server_card.unlink(missing_ok=True)
            _log.info("Stopped")


def _private_socket(home: Home) -> socket.socket:
    home.server_socket.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with short_socket_path(home.server_socket) as path:
        listener.bind(path)
    listener.listen(1024)
    return listener


@contextlib.contextmanager
def _repeating(step: Callable[[], object], wake: threading.Event, period: float) -> Iterator[None]:
    """Call `step` in a thread: now, whenever `wake` is set, and every `period` seconds."""
    over = threading.Event()

    def repeat() -> None:
        while True:
            wake.clear()
            if over.is_set():
                return
            try:
                step()
            except Exception:
                _log.exception("A step failed, and will be tried again")
                over.wait(1)
            wake.wait(period)

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        wake.set()
        thread.join(10)
