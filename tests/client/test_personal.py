"""Starting the personal server, when the first one that is started does not make it."""

import subprocess
import sys

import pytest

from gridrun.client import personal
from gridrun.spec.errors import Unavailable
from gridrun.spec.home import Home
from tests.support.grid import Grid, eventually


@pytest.fixture
def home(tmp_path):
    yield Home(tmp_path)
    Grid(tmp_path, tmp_path).close()


def meddle(monkeypatch, *, before=lambda start: None, after=lambda number, server: None):
    """Act around each start of a server. Gives the list of those that were started."""
    popen, servers = subprocess.Popen, []

    def start(command, **options):
        assert command[0] == sys.executable
        before(lambda: popen(command, **options))
        servers.append(popen(command, **options))
        after(len(servers), servers[-1])
        return servers[-1]

    monkeypatch.setattr(subprocess, "Popen", start)
    return servers


def test_a_server_that_is_killed_as_it_starts_is_started_again(home, monkeypatch):
    servers = meddle(monkeypatch, after=lambda number, server: number == 1 and server.kill())
    assert personal.ensure_running(home).pid == servers[1].pid


def test_servers_that_are_all_killed_are_given_up(home, monkeypatch):
    meddle(monkeypatch, after=lambda _, server: server.kill())
    with pytest.raises(Unavailable, match="did not start: it was killed"):
        personal.ensure_running(home)


def test_a_server_that_a_killed_command_left_starting_is_used(home, monkeypatch):
    rivals = []

    def start_rival(start):
        rivals.append(start())
        eventually(lambda: personal.running(home))

    meddle(monkeypatch, before=start_rival, after=lambda _, server: server.wait())
    assert personal.ensure_running(home).pid == rivals[0].pid
    rivals[0].kill()
    rivals[0].wait()
