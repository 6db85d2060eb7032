import sqlalchemy as sa

from gridrun.server.db import database, tables


def test_a_database_of_the_first_revision_keeps_its_rows(tmp_path, database_url):
    in_folder = sa.URL.create("sqlite", database=str(tmp_path / "grid.db"))
    engine = sa.create_engine(database_url.replace("://", "+psycopg://") or in_folder)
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

    db = database.open_database(database_url, tmp_path / "grid.db")
    with db.read() as conn:
        snapshot = conn.execute(sa.select(tables.snapshots)).one()
        assert (snapshot.state, snapshot.files, snapshot.new_bytes) == ("owned", 3, 0)
        assert conn.execute(sa.select(tables.snapshot_packs)).all() == [("s", 7)]
        user = conn.execute(sa.select(tables.users)).one()
        assert (user.name, user.role, user.operator, user.disabled) == ("ada", "admin", True, False)
        assert conn.execute(sa.select(tables.datastores)).all() == []
        if not database_url:
            assert conn.exec_driver_sql("PRAGMA foreign_key_check").all() == []
    db.close()
