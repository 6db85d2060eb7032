"""A real PostgreSQL on a free port. `.ci/services` installs it."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.support import needs
from tests.support.grid import eventually
from tests.support.services import TOOLS, free_port

PASSWORD = "dummy-database-password"
_NOBODY = 65534


class Postgres:
    def __init__(self, programs, folder, host):
        self.host, self.port = host, free_port()
        self._programs, self._folder, self._process = programs, folder, None
        self._reused = None
        self._names = (f"grid{number}" for number in itertools.count(1))
        # It refuses to run as root.
        self._as = {"user": _NOBODY, "group": _NOBODY} if os.geteuid() == 0 else {}
        (folder / "password").write_text(PASSWORD)
        for path in (folder, folder / "password") if self._as else ():
            os.chown(path, _NOBODY, _NOBODY)
        options = ["--no-sync", "-U", "grid", "--pwfile=password", "-A", "password", "-E", "UTF8"]
        self._run("initdb", *options, "--no-locale", "data").wait()
        # `host` says who can reach it: on the test bed, pods.
        (folder / "data/pg_hba.conf").write_text("host all all all password\n")

    def url(self, name):
        return f"postgresql://grid:{PASSWORD}@{self.host}:{self.port}/{name}"

    def new_database(self):
        name = next(self._names)
        self.execute(self.url("postgres"), f"CREATE DATABASE {name}")
        return self.url(name)

    def emptied_database(self):
        """The same one each time, since a database is hundreds of files to make and to remove."""
        self._reused = self._reused or self.new_database()
        self.cut_off(self._reused)
        self.execute(self._reused, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        return self._reused

    def cut_off(self, url):
        """End every connection to this database."""
        others = "datname = current_database() AND pid <> pg_backend_pid() AND usename = 'grid'"
        ending = f"SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE {others}"
        self.execute(url, ending)

    def execute(self, url, statement):
        import psycopg

        with psycopg.connect(url, autocommit=True) as conn:
            cursor = conn.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def start(self):
        import psycopg

        # Without fsync, commits still survive the death of its processes.
        options = ["-D", "data", "-h", self.host, "-p", str(self.port), "-k", "", "-F"]
        self._process = self._run("postgres", *options, "-c", "shared_buffers=16MB")

        def answers():
            assert self._process.poll() is None, (self._folder / "log").read_text()
            with contextlib.suppress(psycopg.OperationalError):
                return self.execute(self.url("postgres"), "SELECT 1")

        eventually(answers, "PostgreSQL")

    def stop(self, *, crash=False):
        """After a crash, its next start recovers from the write-ahead log."""
        self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self._process.wait()

    def _run(self, program, *arguments):
        with open(self._folder / "log", "ab") as log:
            command = [self._programs / program, *arguments]
            return subprocess.Popen(
                command, cwd=self._folder, env={}, stdout=log, stderr=log, **self._as
            )


@contextlib.contextmanager
def running_postgres(host="127.0.0.1"):
    folders = [*sorted(Path("/usr/lib/postgresql").glob("*/bin")), TOOLS / "postgres/bin"]
    found = shutil.which("initdb", path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    if found is None:
        needs.missing("PostgreSQL", "run .ci/services")
    # Not in pytest's folder, which another user cannot enter.
    with tempfile.TemporaryDirectory(prefix="grid-postgres-") as folder:
        service = Postgres(Path(found).resolve().parent, Path(folder), host)
        service.start()
        try:
            yield service
        finally:
            service.stop(crash=True)
