"""Looks at followed buckets when they are due.

Each look is a client in a process of its own, with the credentials of the user who asked for it.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from typing import IO

import sqlalchemy as sa

from gridrun.server.db.database import Row
from gridrun.server.db.tables import datastores
from gridrun.server.installation import Installation
from gridrun.snapshots.buckets import credentials_of
from gridrun.spec.errors import GridError
from gridrun.spec.terminal_text import printable
from gridrun.spec.wire import encode

_AT_ONCE = 2
# The server's own would send a user's credentials to a service that the user did not name.
_ENDPOINTS = (
    "AWS_ENDPOINT_URL_S3",
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT",
    "AZURE_STORAGE_ENDPOINT",
    "STORAGE_EMULATOR_HOST",
)


class Follower:
    def __init__(self, site: Installation) -> None:
        self.has_work = True
        self._site = site
        self._keys = contextlib.ExitStack()
        self._looks: dict[str, tuple[subprocess.Popen[bytes], IO[bytes]]] = {}

    def step(self) -> None:
        followed = sa.select(datastores).where(datastores.c.sync_due_at.is_not(None))
        with self._site.db.read() as conn:
            rows = {
                row.id: row for row in conn.execute(followed.order_by(datastores.c.sync_due_at))
            }
        self.has_work = bool(rows)
        for datastore, (process, said) in list(self._looks.items()):
            if process.poll() is not None:
                del self._looks[datastore]
                with said:
                    said.seek(0)
                    lines = said.read().decode(errors="replace").splitlines()
                problem = (lines or [f"It ended with status {process.returncode}."])[-1]
                if row := rows.pop(datastore, None):
                    self._looked(row, problem if process.returncode else None)
        for row in rows.values():
            if (
                row.sync_due_at <= time.time()
                and row.id not in self._looks
                and len(self._looks) < _AT_ONCE
            ):
                try:
                    self._looks[row.id] = self._start(row)
                except (GridError, OSError) as error:
                    self._looked(row, str(error))

    def close(self) -> None:
        for process, said in self._looks.values():
            process.kill()
            process.wait()
            said.close()

    def _start(self, row: Row) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
        not_theirs = {*credentials_of(os.environ), *_ENDPOINTS}
        variables = {key: value for key, value in os.environ.items() if key not in not_theirs}
        variables |= self._site.variables.load(row.id)
        variables |= {
            "GRID_URL": self._site.agents_address,
            "GRID_API_KEY": self._keys.enter_context(self._site.people.lent_key(row.owner_id)),
        }
        said = tempfile.TemporaryFile()  # noqa: SIM115 (closed when the look ends)
        with tempfile.TemporaryFile() as request:
            request.write(encode({"name": row.name, "origin": json.loads(row.sync_origin)}))
            request.seek(0)
            command = [sys.executable, "-P", "-m", "gridrun.client.datastores.sync"]
            return subprocess.Popen(command, stdin=request, stderr=said, env=variables), said

    def _looked(self, row: Row, problem: str | None) -> None:
        due_at = time.time() + json.loads(row.sync_origin)["sync_seconds"]
        still = datastores.update().where(
            datastores.c.id == row.id, datastores.c.sync_origin.is_not(None)
        )
        with self._site.db.write() as conn:
            conn.execute(
                still.values(sync_due_at=due_at, sync_problem=problem and printable(problem[:1000]))
            )
