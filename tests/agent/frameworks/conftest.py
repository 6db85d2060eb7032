import itertools
import json
import os
import subprocess
from typing import NamedTuple

import pytest

from gridrun.agent.frameworks import with_resume_hooks
from tests.support import frameworks

_ENV = {**frameworks.OFFLINE, "OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1", "PYTHONPATH": ""}


class Ended(NamedTuple):
    status: int
    log: str
    result: dict | None


class Experiment:
    """Each Attempt finds the last one's working folder at another path."""

    def __init__(self, forker, folder, script, interval="1h", launcher=None, **options):
        self._forker, self._launcher = forker, launcher
        self._script = str(frameworks.SCRIPTS / script)
        self.id, self.interval, self.options, self.number = folder.name, interval, options, 0
        self.root = folder / "0"
        self.root.mkdir(parents=True)

    def attempt(self):
        self.number += 1
        self.root = self.root.rename(self.root.with_name(str(self.number)))
        log = self.root.with_suffix(".log")
        env = {
            "GRID_ATTEMPT": str(self.number),
            "GRID_EXPERIMENT_ID": self.id,
            "GRID_CHECKPOINT_INTERVAL": self.interval,
            "DRILL": json.dumps(self.options),
        }
        env = with_resume_hooks(env, working_root=self.root, attempt=self.number)
        if self._launcher is None:
            job = {"script": self._script, "cwd": str(self.root), "env": env, "log": str(log)}
            print(json.dumps(job), file=self._forker.stdin, flush=True)
            status = int(self._forker.stdout.readline())
        else:
            with log.open("w") as file:
                status = subprocess.call(
                    [frameworks.python(), *self._launcher, self._script],
                    cwd=self.root,
                    env={**os.environ, **_ENV, **env},
                    stdout=file,
                    stderr=file,
                    start_new_session=True,
                )
        print(text := log.read_text())
        return Ended(status, text, frameworks.result(text))


@pytest.fixture(scope="session")
def _forker():
    with subprocess.Popen(
        [frameworks.python(), frameworks.SCRIPTS / "forker.py"],
        env={**os.environ, **_ENV},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        yield process


@pytest.fixture
def experiment(_forker, tmp_path):
    folders = (tmp_path / f"exp{number}" for number in itertools.count())
    return lambda script, **options: Experiment(_forker, next(folders), script, **options)


@pytest.fixture
def resumes_exactly(experiment):
    """Asserts that a script that is hit ends as one that is not, and loses `lost` steps at most."""

    def check(script, hit, at, lost=0, **options):
        whole = experiment(script, **options).attempt().result
        interval = "0s" if hit == "SIGKILL" else "1h"
        one = experiment(script, hit=hit, at=at, interval=interval, **options)
        first, second = one.attempt(), one.attempt()
        assert (first.status, first.result) == (-9 if hit == "SIGKILL" else 143, None)
        assert second.status == 0
        done = whole["taken"] if at == "end" else at
        assert second.result.pop("taken") <= whole.pop("taken") - done + lost
        assert second.result == whole
        assert "The script runs on" not in first.log + second.log
        assert not (one.root / ".grid_resume").exists()

    return check
