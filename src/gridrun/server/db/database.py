"""Opens the database, migrates it, and hands out transactions."""

import contextlib
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from gridrun.server.reserve import Reserve
from gridrun.spec.errors import Refused, Unavailable
from gridrun.spec.wire import to_json

# The newest migration. Knowing it spares most starts the import of Alembic.
HEAD = "0003"

Row = sa.Row[*tuple[Any, ...]]


class Database:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.reserve = Reserve(path.with_name("reserve"))
        self.reserve.give_if_needed()
        self._engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(path)),
            connect_args={"check_same_thread": False, "timeout": 60, "isolation_level": None},
            json_serializer=to_json,
            pool_size=8,
            max_overflow=-1,
            pool_use_lifo=True,
        )
        sa.event.listen(self._engine, "connect", _configure)
        self._writing = threading.RLock()
        try:
            self._writer = self._engine.connect()
            self._migrate()
        except sa.exc.DatabaseError as error:
            raise Refused(f"Cannot open the database {path}: {error.orig}.") from error

    @contextlib.contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """One consistent view."""
        with self._explained(), self._engine.connect() as conn, _transaction(conn):
            yield conn

    @contextlib.contextmanager
    def write(self, *, durable: bool = False) -> Iterator[sa.Connection]:
        """The only transaction that writes, so what it reads stays true until it ends.

        Any commit survives the death of the process. A `durable` one survives a power cut too, and
        so do all before it.
        """
        with self._writing, self._explained():
            self.reserve.give_if_needed()
            if durable:
                _driver(self._writer).execute("PRAGMA synchronous=FULL")
            try:
                with _transaction(self._writer):
                    yield self._writer
            finally:
                if durable:
                    _driver(self._writer).execute("PRAGMA synchronous=NORMAL")

    @contextlib.contextmanager
    def turn_if_free(self) -> Iterator[bool]:
        """True, and no `write` of this thread in the block has to wait, unless one would now."""
        is_free = self._writing.acquire(blocking=False)
        try:
            yield is_free
        finally:
            if is_free:
                self._writing.release()

    def close(self) -> None:
        with self._writing:
            self._writer.close()
            self._engine.dispose()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.OperationalError as error:
            raise Unavailable(f"The database {self._path} failed: {error.orig}.") from error

    def _migrate(self) -> None:
        with _transaction(self._writer):
            current = None
            if sa.inspect(self._writer).has_table("alembic_version"):
                current = self._writer.scalar(sa.text("SELECT version_num FROM alembic_version"))
        if current == HEAD:
            return
        if current is not None and current > HEAD:
            raise Refused(f"A newer gridrun wrote {self._path}. Upgrade gridrun to open it.")
        with self.write(durable=True) as conn:
            upgrade(conn, HEAD)


def upgrade(conn: sa.Connection, revision: str) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": conn})
    scripts = str(Path(__file__).with_name("migrations"))
    config.set_main_option("script_location", scripts.replace("%", "%%"))
    command.upgrade(config, revision)


def _transaction(conn: sa.Connection) -> sa.RootTransaction:
    # sqlite3 would not begin one before a SELECT, or before a change of the schema.
    transaction = conn.begin()
    _driver(conn).execute("BEGIN")
    return transaction


def _configure(connection: sqlite3.Connection, _: object) -> None:
    for pragma in (
        "journal_mode=WAL",
        "synchronous=NORMAL",
        "foreign_keys=ON",
        "wal_autocheckpoint=4000",
    ):
        connection.execute(f"PRAGMA {pragma}")


def _driver(conn: sa.Connection) -> sqlite3.Connection:
    driver = conn.connection.driver_connection
    assert isinstance(driver, sqlite3.Connection)
    return driver
