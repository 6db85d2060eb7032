"""Everything that one server owns, opened and closed together."""

import getpass
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import sqlalchemy as sa

from gridrun.backends.base import Backend, BackendContext, load_backend
from gridrun.server.choosing_store import open_store
from gridrun.server.collector import Collector
from gridrun.server.db.database import Database
from gridrun.server.db.tables import run_specs, teams, users
from gridrun.server.logs import Logs
from gridrun.server.snapshots import Snapshots
from gridrun.server.variables import Variables
from gridrun.spec.errors import NotFound
from gridrun.spec.home import Home
from gridrun.spec.names import new_id
from gridrun.spec.run import LOCAL, RunSpec
from gridrun.spec.wire import decode


@dataclass(frozen=True)
class User:
    id: str
    name: str
    team: str


class Installation:
    def __init__(self, home: Home) -> None:
        home.folder("server")
        self.db = Database(home.database)
        self.store, self.store_url = open_store(self.db, home)
        self.snapshots = Snapshots(self.db, self.store)
        self.collector = Collector(self.db, self.store, self.snapshots.being_read)
        self.logs = Logs(home.folder("logs"))
        self.variables = Variables(home.folder("private"))
        self.owner = self._personal_user()
        self.agents_address = f"unix:{home.server_socket}"

        self.reconcile_soon = threading.Event()
        self.collect_soon = threading.Event()
        self.follow_soon = threading.Event()
        self.on_run_finished: Callable[[str], None] = lambda run: None
        self.leaving_heard = 0.0  # from an agent that was sent SIGTERM, on the monotonic clock
        self.last_heard: dict[str, float] = {}  # by Placement, on the monotonic clock
        self.running_since: dict[str, float] = {}  # likewise, unless under an earlier server

        context = BackendContext(home=home, on_change=self.reconcile_soon.set)
        self.backends: dict[str, Backend] = {LOCAL: load_backend(LOCAL, context)}
        self.spec_of = lru_cache(maxsize=256)(self._read_spec)

    def backend(self, cluster: str) -> Backend:
        if cluster not in self.backends:
            raise NotFound(f"There is no cluster {cluster!r}. Use {' or '.join(self.backends)}.")
        return self.backends[cluster]

    def close(self) -> None:
        for backend in self.backends.values():
            backend.close()
        self.db.close()

    def _read_spec(self, run: str) -> RunSpec:
        with self.db.read() as conn:
            text = conn.scalar(sa.select(run_specs.c.spec).where(run_specs.c.run_id == run))
        if text is None:
            raise NotFound("The Run was deleted.")
        return decode(text, RunSpec)

    def _personal_user(self) -> User:
        with self.db.write() as conn:
            if row := conn.execute(sa.select(users)).first():
                return User(row.id, row.name, row.team_id)
            user = User(new_id(), _login_name(), new_id())
            conn.execute(teams.insert(), {"id": user.team, "name": "personal"})
            conn.execute(users.insert(), {"id": user.id, "name": user.name, "team_id": user.team})
        return user


def _login_name() -> str:
    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        name = ""
    return name if re.fullmatch(r"[A-Za-z][\w.-]*", name, re.ASCII) else "user"
