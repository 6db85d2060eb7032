"""The server's own logic, stepped by hand. The test plays the agents."""

import dataclasses

import pytest
import sqlalchemy as sa

from gridrun.backends.base import Observation, Phase
from gridrun.backends.local.backend import LocalBackend
from gridrun.server import placements, runs, views
from gridrun.server.db import tables
from gridrun.server.installation import Installation
from gridrun.server.reconciler import Reconciler
from gridrun.server.transitions import move
from gridrun.spec.environment import EnvironmentPlan
from gridrun.spec.errors import Conflict, Superseded, Unauthorized
from gridrun.spec.home import Home
from gridrun.spec.names import new_id
from gridrun.spec.protocol import Claim, Outcome, Report
from gridrun.spec.run import Code, Needs, RunSpec, Search, Submission
from gridrun.spec.states import State
from gridrun.spec.version import AGENT_PROTOCOL
from tests.support.storage import TeamDepot


class RecordingBackend(LocalBackend):
    def __init__(self):
        self.launches, self.observed = [], {}

    def launch(self, launch):
        self.launches.append(launch)
        self.observed[launch.placement] = Observation(Phase.RUNNING)

    def observe(self):
        return dict(self.observed)

    def release(self, placement):
        del self.observed[placement]


class Server:
    def __init__(self, folder):
        home = Home(folder)
        self.site = site = Installation(home)
        self.backend = RecordingBackend()
        vars(self.backend).update(vars(site.backends["local"]))
        site.backends["local"] = self.backend
        self.depot = TeamDepot(site.snapshots, site.store, site.db, site.owner.team, folder)
        self.step = Reconciler(site).step

    def snapshot(self):
        with self.depot.writer() as writer:
            return writer.finish()

    def submission(self, size, name="sweep"):
        spec = RunSpec(
            script="train.py",
            args=[f"range({size})"],
            search=Search(strategy="grid_search"),
            needs=Needs(gpus=0),
            code=Code(snapshot=self.snapshot(), digest="", root="/project"),
            environment=EnvironmentPlan(),
        )
        return Submission(id=new_id(), name=name, name_stem="run", spec=spec, variables={"A": "b"})

    def submit(self, size, name="sweep"):
        runs.submit(self.site, self.site.owner, self.submission(size, name))
        self.step()

    def claim(self, launch, agent="first"):
        return placements.claim(
            self.site, launch.token, Claim(protocol=AGENT_PROTOCOL, agent=agent)
        )

    def finish(self, launch, state=State.SUCCEEDED):
        placements.finish(self.site, launch.token, Report(outcome=Outcome(state=state)))
        self.step()

    def view(self, name="sweep"):
        return views.run_view(self.site, self.site.owner, name)

    def states(self):
        return [one["state"] for one in self.view()["experiments"]]


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("GRID_LOCAL_CPUS", "2")
    server = Server(tmp_path)
    yield server
    server.site.close()


def test_each_end_starts_the_next_and_every_move_leaves_an_event(server):
    server.submit(3)
    assert server.states() == ["pending", "pending", "queued"]
    for number, state in enumerate((State.SUCCEEDED, State.FAILED, State.SUCCEEDED)):
        assert server.claim(server.backend.launches[number]).args == [str(number)]
        server.finish(server.backend.launches[number], state)
    assert (server.view()["state"], server.backend.observed) == ("failed", {})
    with server.site.db.read() as conn:
        of_second = tables.events.c.workload_id.endswith("-1")
        moves = conn.scalars(sa.select(tables.events.c.state).where(of_second).order_by("id"))
        assert list(moves) == ["pending", "running", "failed"]


def test_a_submission_that_is_sent_twice_makes_one_run(server):
    submission = server.submission(2, name=None)
    names = [runs.submit(server.site, server.site.owner, submission) for _ in range(2)]
    assert (names, server.view("run-1")["counts"]["queued"]) == (["run-1", "run-1"], 2)


def test_a_refused_submission_leaves_no_variables_behind(server):
    server.submit(1)
    with pytest.raises(Conflict):
        server.submit(1)
    assert len(list(server.site.variables.root.iterdir())) == 1


def test_only_one_agent_gets_a_placement(server):
    server.submit(1)
    (launch,) = server.backend.launches
    assert server.claim(launch) == server.claim(launch)
    with pytest.raises(Superseded):
        server.claim(launch, agent="second")
    with pytest.raises(Unauthorized):
        server.claim(dataclasses.replace(launch, token=launch.token + "x"))


def test_a_placement_that_never_reached_a_backend_is_made_again_and_fenced_off(server):
    server.submit(1)
    server.backend.observed.clear()  # as after a crash between the record and the launch
    server.step()
    server.step()
    first, second = server.backend.launches
    with pytest.raises(Superseded):
        server.claim(first)
    assert server.claim(second).attempt == 1


def test_agents_that_keep_dying_at_their_start_fail_the_experiment(server):
    server.submit(1)
    for _ in range(8):
        server.backend.observed = dict.fromkeys(
            server.backend.observed, Observation(Phase.ENDED, "boom")
        )
        server.step()
    (only,) = server.view()["experiments"]
    assert (only["state"], only["reason"], len(server.backend.launches)) == ("failed", "boom", 3)


def test_a_claimed_experiment_is_never_started_twice_and_its_lost_agent_cannot_write(server):
    server.submit(1)
    (launch,) = server.backend.launches
    server.claim(launch)
    server.backend.observed.clear()
    server.step()
    server.step()
    assert (server.states(), len(server.backend.launches)) == (["failed"], 1)
    with pytest.raises(Superseded):
        placements.append_log(server.site, launch.token, "run", 0, b"late")
    with pytest.raises(Superseded):
        server.finish(launch)


def test_a_stop_cancels_what_has_not_started_and_asks_the_rest(server):
    server.submit(3)
    started = server.backend.launches[0]
    server.claim(started)
    runs.stop_run(server.site, server.site.owner, "sweep")
    assert server.states() == ["running", "cancelled", "cancelled"]
    assert placements.heartbeat(server.site, started.token).stop
    server.finish(started)
    assert server.view()["state"] == "cancelled"


def test_three_syncs_are_kept_and_one_after_success(server):
    server.submit(1)
    (launch,) = server.backend.launches
    server.claim(launch)

    def kept():
        with server.site.db.read() as conn:
            return list(conn.scalars(sa.select(tables.syncs.c.snapshot_id).order_by("id")))

    snapshots = [server.snapshot() for _ in range(5)]
    for snapshot in [*snapshots, snapshots[-1]]:
        placements.record_sync(server.site, launch.token, snapshot, resumable=True)
    assert kept() == snapshots[2:]
    server.finish(launch)
    assert kept() == snapshots[4:]


def test_a_final_state_is_final(server):
    with pytest.raises(Conflict, match="cannot become"), server.site.db.write() as conn:
        move(conn, "run", "workload", State.SUCCEEDED, State.RUNNING)


def test_the_work_for_one_experiment_does_not_grow_with_the_queue_or_the_history(server):
    def database_steps_for_one():
        launch = server.backend.launches[-1]
        steps = []
        with server.site.db.write() as conn:
            driver = conn.connection.driver_connection
        driver.set_progress_handler(lambda: steps.append(1), 10)
        server.claim(launch)
        server.finish(launch)
        driver.set_progress_handler(None, 0)
        return len(steps)

    def stop(name):
        runs.stop_run(server.site, server.site.owner, name)

    server.submit(5, "short")
    few = database_steps_for_one()
    stop("short")
    for number in range(30):
        server.submit(100, f"past-{number}")
        stop(f"past-{number}")
    server.submit(5000, "long")
    assert 0 < database_steps_for_one() < 1.5 * few


def test_a_deleted_runs_default_name_is_not_given_again(server):
    site = server.site
    first = runs.submit(site, site.owner, server.submission(1, name=None))
    runs.stop_run(site, site.owner, first)
    runs.delete_run(site, site.owner, first)
    server.submit(1, name="run-2")
    assert (first, runs.submit(site, site.owner, server.submission(1, name=None))) == (
        "run-1",
        "run-3",
    )
