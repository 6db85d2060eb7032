import pytest

from tests.support.grid import FINAL, Grid


@pytest.fixture(scope="session")
def _shared_home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    keeper = Grid(folder / "home", folder / "project")
    keeper("server", "start")
    yield keeper.home
    keeper.close()


@pytest.fixture
def grid(_shared_home, tmp_path):
    """An empty project, and a server with 2 CPUs that earlier tests have used and left idle."""
    grid = Grid(_shared_home, tmp_path / "project")
    yield grid
    if unfinished := [run["name"] for run in grid.json("status") if run["state"] not in FINAL]:
        grid("stop", "run", *unfinished)


@pytest.fixture
def own_grid(tmp_path):
    """An empty project and a new GRID_HOME. Change `env` before the first command."""
    grid = Grid(tmp_path / "home", tmp_path / "project")
    yield grid
    grid.close()
