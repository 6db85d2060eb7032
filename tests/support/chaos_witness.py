"""What the scripts of a chaos sweep wrote down, and what its server was seen to serve."""

import contextlib
import json
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from gridrun.client import personal
from gridrun.client.api import Client
from gridrun.client.http import Http
from gridrun.snapshots.entries import Kind
from gridrun.snapshots.reader import Snapshot
from gridrun.spec.errors import Damaged, NotFound, Unauthorized, Unreachable
from gridrun.spec.home import Home
from tests.support.chaos_trainer import step_of
from tests.support.grid import FINAL

RUN = "chaos"

_RESUMABLE = """
    SELECT snapshot_id, position, attempt FROM syncs
    JOIN placements ON placements.id = placement_id JOIN workloads ON workloads.id = workload_id
    WHERE resumable ORDER BY syncs.id DESC
"""


class Line(NamedTuple):
    attempt: int
    event: str
    step: int


class Served(NamedTuple):
    files: dict[str, bytes]
    is_last: bool  # its Attempt had ended


class Witness:
    def __init__(self, home, ledgers, plan):
        self.has_ended = False
        self.logs = {}  # by point and part: each byte as it was first served
        self.artifacts = {}  # by point and Attempt
        self.resumable = {}  # by snapshot: the point, the Attempt and the checkpoint's step
        self._home, self._ledgers, self._plan = Home(home.resolve()), ledgers, plan
        self._furthest = {}

    def ledger(self, point):
        path = self._ledgers / str(point)
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [Line(int(a), event, int(step)) for a, event, step in map(str.split, lines)]

    def progress(self):
        for point in (int(path.name) for path in self._ledgers.iterdir()):
            if self._furthest.get(point) != self._plan.steps:
                self._furthest[point] = max((line.step for line in self.ledger(point)), default=0)
        return sum(self._furthest.values()) / (self._plan.points * self._plan.steps)

    @contextlib.contextmanager
    def watching(self):
        over = threading.Event()

        def watch():
            try:
                while not (self.has_ended or over.wait(0.4)):
                    # A periodic sync may be collected as it is read. The end reads all that stay.
                    with contextlib.suppress(Unreachable, Unauthorized, NotFound, Damaged):
                        self._look()
            finally:
                self.has_ended = True

        with ThreadPoolExecutor(1) as pool:
            task = pool.submit(watch)
            try:
                yield
            finally:
                over.set()
            task.result()

    def client(self):
        """It starts no server, so that one stays dead for as long as the storm likes."""

        def give_up(error, _):
            raise error

        card = personal.running(self._home)
        return Client(Http(f"unix:{self._home.server_socket}", card.key if card else "", give_up))

    def query(self, sql):
        address = f"{self._home.database.as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(address, uri=True, timeout=60)) as database:
            return database.execute(sql).fetchall()

    def read_resumable(self, client, rows=None):
        for snapshot, point, attempt in self.query(_RESUMABLE)[:rows]:
            if snapshot not in self.resumable:
                step = step_of(point, files_of(client, snapshot).get("checkpoint", b""))
                self.resumable[snapshot] = (point, attempt, step or 0)

    def _look(self):
        with self.client() as client:
            run = client.run(RUN)
            for point, one in enumerate(run["experiments"]):
                if one["state"] == "running":
                    self._read_logs(client, point, one["name"])
                    self._read_artifacts(client, point, one["name"])
            with contextlib.suppress(sqlite3.OperationalError):  # a killed writer's log, at times
                self.read_resumable(client, self._plan.slots)
        self.has_ended = run["state"] in FINAL

    def _read_logs(self, client, point, name):
        for part in client.log_index(name)["parts"]:
            known = self.logs.get((point, part["id"]), b"")
            if more := max(0, part["size"] - len(known)):
                added = client.read_log(name, part["id"], len(known), more)
                self.logs[point, part["id"]] = known + added

    def _read_artifacts(self, client, point, name):
        for attempt in client.experiment(name)["timeline"]:
            key = (point, attempt["attempt"])
            if key not in self.artifacts or not self.artifacts[key].is_last:
                for one in client.artifact_sets(name, attempt["attempt"]):
                    files = files_of(client, one["snapshot"])
                    self.artifacts[key] = Served(files, attempt["outcome"] is not None)


def files_of(client, snapshot_id):
    """Less those that were caught being written. Raises Damaged if any byte fails its hash."""
    with Snapshot.opened(client.depot, snapshot_id) as snapshot:
        entries = [entry for entry in snapshot.manifest.entries() if entry.kind == Kind.FILE]
        files = {entry.name: b"".join(snapshot.read_file(entry)) for entry in entries}
        unfinished = json.loads(snapshot.manifest.meta("unfinished") or "[]")
    return {name: data for name, data in files.items() if name not in unfinished}
