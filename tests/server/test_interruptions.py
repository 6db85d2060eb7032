"""What the server makes of Attempts that are cut short. The test plays the agents."""

import time

import pytest
import sqlalchemy as sa

from gridrun.backends.base import Observation, Phase
from gridrun.server import recovery, reports, runs, views
from gridrun.server.db import tables
from gridrun.server.next_step import MAX_SETBACKS, GiveUp, Tally, next_step
from gridrun.spec.protocol import Outcome, Report
from gridrun.spec.run import Recovery
from gridrun.spec.states import State


def claim(server):
    return server.claim(server.backend.launches[-1])


def sync(server, resumable=True):
    launch = server.backend.launches[-1]
    snapshot = server.snapshot(launch)
    reports.record_sync(server.site, launch.token, snapshot, resumable=resumable)
    return snapshot


def lose_agent(server, *, place_again=True):
    server.backend.observed[server.backend.launches[-1].placement] = Observation(
        Phase.ENDED, "its agent was killed"
    )
    server.step()
    if place_again:
        server.step()


def view(server):
    return views.experiment_view(server.site, server.site.owner, "sweep")


def test_agents_that_die_before_their_claim_do_not_end_an_experiment_that_resumes(server):
    server.submit(1, auto_resume=True)
    claim(server)
    stored = sync(server)
    for _ in range(4):
        lose_agent(server)
    assignment = claim(server)
    assert (assignment.attempt, assignment.resume_from[0].snapshot) == (3, stored)


def test_earlier_attempts_keep_only_their_last_sync_and_their_last_whole_one(server):
    def kept():
        with server.site.db.read() as conn:
            return list(conn.scalars(sa.select(tables.syncs.c.snapshot_id).order_by("id")))

    server.submit(1, auto_resume=True)
    claim(server)
    *_, whole, cut = [sync(server, resumable) for resumable in (True, True, True, False)]
    lose_agent(server)
    assert claim(server).resume_from[0].snapshot == whole
    *_, second = [sync(server) for _ in range(3)]
    lose_agent(server)
    claim(server)
    third = [sync(server) for _ in range(4)]
    assert kept() == [whole, cut, second, *third[1:]]
    server.finish(server.backend.launches[-1])
    assert kept() == [whole, cut, second, third[-1]]


def test_a_laptops_sleep_does_not_use_up_the_max_time_of_an_attempt_that_is_then_lost(
    server, monkeypatch
):
    server.submit(1, auto_resume=True, max_time=3600)
    claim(server)
    wall_clock = time.time
    monkeypatch.setattr(time, "time", lambda: wall_clock() + 8 * 3600)
    sync(server)
    lose_agent(server)
    assignment = claim(server)
    assert assignment.attempt == 2
    assert assignment.seconds_used < 3600


def test_an_attempt_lost_with_its_server_is_charged_until_its_last_sync(server, monkeypatch):
    server.submit(1, auto_resume=True, max_time=3600)
    claim(server)
    wall_clock, later = time.time, 4000
    monkeypatch.setattr(time, "time", lambda: wall_clock() + later)
    sync(server)
    server.site.last_heard.clear()
    server.site.running_since.clear()
    lose_agent(server)
    assert view(server)["reason"] == "its agent was killed; its --max_time is used up"


def test_an_experiment_that_keeps_losing_its_machine_says_why_it_is_given_up():
    step = next_step("lost", 1, Tally(setbacks=MAX_SETBACKS), Recovery(auto_resume=True))
    assert step == GiveUp("31 Attempts in a row ended within 30 s")


def test_an_agent_that_dies_during_a_notice_is_not_said_to_have_had_none(server):
    server.submit(1, auto_resume=True)
    claim(server)
    recovery.preempt(server.site, server.site.owner, "sweep", notice=True, node=0, attempt=None)
    lose_agent(server)
    first = view(server)["timeline"][0]
    assert first["reason"] == "preempted by `grid preempt`, and then its agent was killed"
    assert first["outcome"] == "preempted"


@pytest.mark.parametrize("stop", [runs.stop_run, runs.stop_experiment])
def test_a_stop_between_attempts_leaves_none_open_and_does_not_deny_the_earlier(server, stop):
    server.submit(1, auto_resume=True)
    claim(server)
    lose_agent(server)
    lose_agent(server, place_again=False)
    stop(server.site, server.site.owner, "sweep")
    stopped = view(server)
    assert [one["outcome"] for one in stopped["timeline"]] == ["lost", "cancelled"]
    assert stopped["reason"] == "stopped before its next Attempt"
    assert server.view()["state"] == "cancelled"


@pytest.mark.parametrize(
    ("has_files", "seconds", "is_flushed"), [(True, 0, True), (False, 60, True), (False, 0, False)]
)
@pytest.mark.parametrize("database_url", [""], ids=["sqlite"])  # PostgreSQL always waits
def test_a_report_of_real_work_is_on_disk_before_it_is_acknowledged(
    server, has_files, seconds, is_flushed
):
    server.submit(1)
    claim(server)
    artifacts, statements = server.snapshot(server.backend.launches[-1]) if has_files else None, []
    with server.site.db.write() as conn:
        conn.connection.driver_connection.set_trace_callback(statements.append)
    report = Report(outcome=Outcome(state=State.SUCCEEDED), artifacts=artifacts, seconds=seconds)
    reports.finish(server.site, server.backend.launches[-1].token, report)
    assert ("PRAGMA synchronous=FULL" in statements) == is_flushed
