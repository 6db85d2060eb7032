import pytest

from gridrun.agent.namespace import why_unavailable
from tests.support.grid import FINAL, Grid
from tests.support.needs import missing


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


@pytest.fixture
def mounting_grid(grid):
    if why_not := why_unavailable():
        missing("mount namespaces", why_not)
    return grid


@pytest.fixture(scope="module")
def _linking_home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("linking")
    keeper = Grid(folder / "home", folder / "project", GRID_NO_NAMESPACES="1")
    yield keeper.home
    keeper.close()


@pytest.fixture
def linking_grid(_linking_home, tmp_path):
    return Grid(_linking_home, tmp_path / "project", GRID_NO_NAMESPACES="1")
