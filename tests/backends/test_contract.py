"""What every installed backend must do. Its agents find no server, and so wait for one."""

import os
from importlib.metadata import entry_points

import pytest

from gridrun.backends.base import BackendContext, Phase, Wait, load_backend
from gridrun.spec.errors import Refused
from gridrun.spec.home import Home
from gridrun.spec.names import new_id
from gridrun.spec.protocol import Launch
from gridrun.spec.run import Needs
from tests.support.grid import Grid, eventually


@pytest.fixture(params=sorted(entry_points(group="gridrun.backends").names))
def open_backend(request, tmp_path, monkeypatch):
    """Each call is a new server's backend over the same state."""
    monkeypatch.setenv("GRID_HOME", str(tmp_path))
    context = BackendContext(home=Home(tmp_path), on_change=lambda: None, variables=os.environ)
    opened = []

    def open_one():
        opened.append(load_backend(request.param, context))
        return opened[-1]

    yield open_one
    for backend in opened:
        backend.close()
    Grid(tmp_path, tmp_path).close()


@pytest.fixture
def launch(tmp_path):
    return Launch(placement=new_id(), run=new_id(), server=f"unix:{tmp_path}/nobody", token="t")


def phases(backend):
    return {placement: seen.phase for placement, seen in backend.observe().items()}


def test_a_placement_is_seen_from_its_launch_to_its_release(open_backend, launch):
    backend = open_backend()
    backend.launch(launch)
    backend.launch(launch)
    assert phases(backend) == {launch.placement: Phase.RUNNING}
    backend.kill(launch.placement)
    eventually(lambda: phases(backend) == {launch.placement: Phase.ENDED})
    assert backend.observe()[launch.placement].reason
    backend.release(launch.placement)
    assert phases(backend) == {}


def test_the_next_server_finds_what_the_last_one_launched(open_backend, launch):
    first = open_backend()
    first.launch(launch)
    first.close()
    second = open_backend()
    assert phases(second) == {launch.placement: Phase.RUNNING}
    second.kill(launch.placement)
    eventually(lambda: phases(second) == {launch.placement: Phase.ENDED})


def test_an_unknown_placement_or_run_is_no_error(open_backend):
    backend = open_backend()
    backend.kill(new_id())
    backend.release(new_id())
    backend.forget(new_id())
    assert backend.observe() == {}


def test_what_can_never_fit_is_refused_and_the_default_fits(open_backend):
    backend = open_backend()
    with pytest.raises(Refused):
        backend.resolve(Needs(cpus=100_000))
    assert not isinstance(backend.admit(backend.resolve(Needs(gpus=0)), [], alone=True), Wait)
