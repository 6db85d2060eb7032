"""A dead agent's Placement has not ended while its supervisor could still start the script."""

import os

from gridrun.backends.base import BackendContext, Phase
from gridrun.backends.local import slots
from gridrun.backends.local.backend import LocalBackend
from gridrun.spec.home import Home
from tests.support.grid import Grid, eventually, is_running
from tests.support.work import new_work


def test_a_placement_ends_only_with_its_supervisor_which_is_killed_if_stuck(tmp_path, monkeypatch):
    monkeypatch.setenv("GRID_HOME", str(tmp_path))
    monkeypatch.setattr(slots, "_SUPERVISOR_SECONDS", 3600)
    grid, work = Grid(tmp_path, tmp_path), new_work(f"unix:{tmp_path}/nobody")
    placement = work.placement
    context = BackendContext(home=Home(tmp_path), on_change=lambda: None, variables=os.environ)
    backend = LocalBackend(context)
    try:
        backend.launch(work)
        (supervisor,) = eventually(
            lambda: [one for one in grid.processes() if "gridrun.agent.supervisor" in one.cmdline()]
        )
        agent = supervisor.parent()
        supervisor.suspend()
        backend.kill(placement)
        eventually(lambda: not agent.is_running())
        for _ in range(3):
            assert backend.observe()[placement][0].phase == Phase.RUNNING
        monkeypatch.setattr(slots, "_SUPERVISOR_SECONDS", 0)
        eventually(lambda: backend.observe()[placement][0].phase == Phase.ENDED)
        eventually(lambda: not is_running(supervisor.pid))
    finally:
        backend.close()
        grid.close()
