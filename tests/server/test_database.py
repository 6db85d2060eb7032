from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from gridrun.server.db import database, tables
from gridrun.spec.errors import Refused


def test_the_migrations_make_the_schema_that_the_code_uses(storage):
    with storage.db.read() as conn:
        assert compare_metadata(MigrationContext.configure(conn), tables.metadata) == []
    scripts = ScriptDirectory(str(Path(database.__file__).with_name("migrations")))
    assert scripts.get_current_head() == database.HEAD


def test_a_newer_versions_database_is_refused(storage):
    with storage.db.write() as conn:
        conn.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(Refused, match="Upgrade"):
        database.Database(storage.folder / "grid.db")


def test_a_file_that_is_no_database_is_left_as_it_is(tmp_path):
    (tmp_path / "grid.db").write_bytes(b"something else" * 100)
    with pytest.raises(Refused, match="Cannot open"):
        database.Database(tmp_path / "grid.db")
    assert (tmp_path / "grid.db").read_bytes() == b"something else" * 100


def test_a_failed_transaction_changes_nothing_and_a_reader_keeps_its_view(storage):
    count = sa.select(sa.func.count()).select_from(tables.teams)
    with pytest.raises(InterruptedError), storage.db.write() as conn:
        conn.execute(tables.teams.insert(), {"id": "a", "name": "a"})
        raise InterruptedError
    with storage.db.read() as conn:
        assert conn.scalar(count) == 0
        storage.new_team()
        assert conn.scalar(count) == 0
    with storage.db.read() as conn:
        assert conn.scalar(count) == 1
