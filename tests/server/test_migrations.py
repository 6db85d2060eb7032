import sqlalchemy as sa

from gridrun.server.db import database, tables


def test_a_database_of_the_first_revision_keeps_its_rows(tmp_path):
    engine = sa.create_engine(sa.URL.create("sqlite", database=str(tmp_path / "grid.db")))
    with engine.begin() as conn:
        database.upgrade(conn, "0001")
        for statement in (
            "teams (id, name) VALUES ('t', 'personal')",
            "users (id, name, team_id) VALUES ('u', 'ada', 't')",
            "snapshots (id, team_id, state, files) VALUES ('s', 't', 'owned', 3)",
            "packs (id, team_id, state, size, listing_hash) VALUES (7, 't', 'stored', 9, 'h')",
            "snapshot_packs (snapshot_id, pack_id) VALUES ('s', 7)",
        ):
            conn.exec_driver_sql(f"INSERT INTO {statement}")
    engine.dispose()

    db = database.Database(tmp_path / "grid.db")
    with db.read() as conn:
        snapshot = conn.execute(sa.select(tables.snapshots)).one()
        assert (snapshot.state, snapshot.files, snapshot.new_bytes) == ("owned", 3, 0)
        assert conn.execute(sa.select(tables.snapshot_packs)).all() == [("s", 7)]
        assert conn.scalar(sa.select(tables.users.c.name)) == "ada"
        assert conn.execute(sa.select(tables.datastores)).all() == []
        assert conn.exec_driver_sql("PRAGMA foreign_key_check").all() == []
    db.close()
