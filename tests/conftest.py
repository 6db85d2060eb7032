import pytest


@pytest.fixture
def storage(tmp_path):
    from tests.support.storage import Storage

    storage = Storage(tmp_path / "server")
    yield storage
    storage.db.close()


@pytest.fixture
def depot(storage):
    return storage.new_team()
