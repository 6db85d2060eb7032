import dataclasses
import os
import stat
import subprocess
import sys
from types import SimpleNamespace

import pytest

from gridrun.agent.briefing import settled
from gridrun.agent.output import hidden
from gridrun.spec.protocol import Briefing


def briefing(portable=True, **changes):
    plan = SimpleNamespace(portable=portable)
    spec = SimpleNamespace(environment=plan, env={"MINE": None}, workdir=None)
    plain = Briefing(run_name="r", owner="alice", team="t", spec=spec, variables={"MINE": "theirs"})
    return dataclasses.replace(plain, **changes)


@pytest.mark.parametrize("portable", [True, False])
def test_only_a_portable_run_gets_the_machines_variables_and_never_the_agents(tmp_path, portable):
    private = dict.fromkeys(("GRID_API_KEY", "GRID_URL", "GRID_LAUNCH_TOKEN"), "private")
    machine = {"PATH": "/image", "MINE": "the image's", **private}
    variables = settled(briefing(portable), machine, tmp_path / "files").variables
    assert variables == {"MINE": "theirs"} | ({"PATH": "/image"} if portable else {})


def test_a_file_is_private_and_a_variable_names_it(tmp_path):
    path = settled(briefing(files={"../KEY": "a\né"}), {}, tmp_path / "f").variables["../KEY"]
    assert os.path.dirname(path) == str(tmp_path / "f")
    assert stat.S_IMODE(os.stat(path).st_mode) == 0o600
    with open(path, encoding="utf-8") as file:
        assert file.read() == "a\né"


def test_a_value_is_hidden_whole_and_by_its_long_lines(tmp_path):
    value = "{\n  first-line\r\n  second-line\n}"
    masked = settled(briefing(masked=[value]), {}, tmp_path).masked
    assert hidden(f"{value} theirs", masked) == "******** ********"
    assert hidden("1: second-line }", masked) == "1: ******** }"


BROKEN_AGENT = """
import os, pathlib, sys
from unittest import mock
from gridrun.agent import worker
from tests.agent.test_briefing import briefing

def fail(launch, assignment, briefing, *_):
    raise ValueError(open(briefing.variables["KEY"]).read())

given = briefing(masked=["hunter22"], files={"KEY": "hunter22"})
worker.Attempt, worker.ServerLink = fail, mock.Mock()
worker.ServerLink().claim().configure_mock(briefing=given, visit=None)
launch = b'{"placement": "p", "run": "r", "server": "unused", "token": "t"}'
worker.Worker(worker.Bench(*[pathlib.Path(sys.argv[1])] * 3)).serve([launch])
"""


def test_an_agent_that_breaks_leaves_no_secret_in_a_file_or_its_last_words(tmp_path):
    argv, path = [sys.executable, "-c", BROKEN_AGENT, tmp_path], os.pathsep.join(sys.path)
    done = subprocess.run(argv, env={"PYTHONPATH": path}, capture_output=True, text=True)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, "ValueError: ********")
    assert list(tmp_path.iterdir()) == []
