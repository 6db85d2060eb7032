"""A Session's agent, with stand-ins for its server, its home folder and its services."""

import threading
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from gridrun.agent.commands import Ended
from gridrun.agent.sessions import attempt as attempt_module
from gridrun.agent.sessions.attempt import SessionAttempt
from gridrun.agent.sessions.stage import Stage
from gridrun.spec.errors import DiskFull
from gridrun.spec.protocol import Orders
from gridrun.spec.states import State


@pytest.mark.parametrize("fills_at_rest", [False, True])
def test_a_server_with_no_room_for_saves_or_news_ends_no_session(
    tmp_path, monkeypatch, fills_at_rest
):
    spec = SimpleNamespace(session=None, grace=10)
    briefing, link, refusals = SimpleNamespace(spec=spec, masked=[], variables={}), Mock(), []
    attempt = SessionAttempt(Mock(), Mock(resume_from=["saved"]), briefing, Mock(), link)
    stage = Stage(name="dev", owner_name="me", home="", folder=str(tmp_path), jupyter_path="/")
    attempt._stage, saves, is_full = stage, [], threading.Event()

    def save(*, at_rest):
        if not refusals and at_rest == fills_at_rest:
            is_full.set()
            raise DiskFull("The disk is full.")
        saves.append(at_rest)

    def tell(news):
        if is_full.is_set():
            is_full.clear()
            refusals.append(news)
            raise DiskFull("The disk is full.")

    def serve_until_paused(*_):
        stage.ready.touch()
        for _ in range(3000):
            if attempt._is_serving:
                attempt._obey(Orders(stop=True))
            attempt.commands.check_not_stopped()
            threading.Event().wait(0.01)
        raise AssertionError("It never paused.")

    link.tell_of_session = tell
    monkeypatch.setattr(attempt, "_run_services", serve_until_paused)
    monkeypatch.setattr(attempt_module, "_STALE_ORDER_SECONDS", 0)
    with pytest.raises(Ended) as ended:
        attempt._serve(SimpleNamespace(path=tmp_path, save=save), stage, {})
    assert (ended.value.outcome.state, saves[-1]) == (State.CANCELLED, True)
    assert [news.stays for news in refusals] == [True]
