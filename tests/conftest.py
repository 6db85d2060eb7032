import pytest


@pytest.fixture
def storage_database():
    return ""


@pytest.fixture
def storage(tmp_path, storage_database):
    from tests.support.storage import Storage

    storage = Storage(tmp_path / "server", database=storage_database)
    yield storage
    storage.db.close()


@pytest.fixture
def depot(storage):
    return storage.new_team()


@pytest.fixture(scope="session")
def postgres():
    from tests.support.postgres import running_postgres

    with running_postgres() as service:
        yield service


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    """An empty database of each kind. An empty URL stands for SQLite in the server's folder."""
    if request.param == "sqlite":
        return ""
    return request.getfixturevalue("postgres").emptied_database()


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """A shared server with `local` on, which other tests use too. Make your own team in it."""
    from tests.support.shared import SharedServer

    with SharedServer(tmp_path_factory.mktemp("team")) as server:
        server.admin("admin", "set", "local", "on")
        yield server
