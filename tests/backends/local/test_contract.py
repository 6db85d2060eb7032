import os

import pytest

from gridrun.backends.base import BackendContext
from gridrun.spec.home import Home
from tests.backends.contract import Contract
from tests.support.grid import Grid


class TestLocal(Contract):
    @pytest.fixture
    def kind_and_context(self, tmp_path, monkeypatch):
        monkeypatch.setenv("GRID_HOME", str(tmp_path))
        yield (
            "local",
            BackendContext(home=Home(tmp_path), on_change=lambda: None, variables=os.environ),
        )
        Grid(tmp_path, tmp_path).close()

    @pytest.fixture
    def nobody(self, tmp_path):
        return f"unix:{tmp_path}/nobody"
