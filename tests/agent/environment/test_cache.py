import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from gridrun.agent.environment import BuildFailed
from gridrun.spec.environment import EnvironmentPlan
from tests.support.environments import Shell

NO_PYTHON = EnvironmentPlan(needs_build=True)
COUNT = 'echo x >> "$HOME/builds"; echo "built it"'


class Stopped(BaseException):
    pass


def builds(caller):
    return (caller.folder / "builds").read_text().count("x")


def test_callers_at_once_share_one_build_and_each_sees_its_output_once(caller):
    class Waiting(Shell):
        def pause(self, seconds):
            (caller.folder / f"waiting-{id(self)}").touch()
            super().pause(0.01)

    hold = 'until set -- "$HOME"/waiting-*; [ $# = 3 ]; do sleep 0.01; done'
    shells = [Waiting() for _ in range(4)]

    def prepare(shell):
        return caller.prepare(NO_PYTHON, build_end=[COUNT, hold], shell=shell)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(prepare, shells))
    results.append(prepare(late := Shell()))
    assert builds(caller) == 1
    assert all(result == results[0] for result in results)
    assert [shell.log.count("built it") for shell in (*shells, late)] == [1] * 5


def test_the_key_is_the_content_not_the_comments_the_code_or_the_run(caller):
    caller.publish("alpha", "1.0")
    caller.write({"requirements.txt": "alpha"})
    first = caller.prepare()
    caller.write({"requirements.txt": "# new\r\nalpha\r\n"})
    again = caller.prepare(code_digest="edited", run_id="other", shell=(shell := Shell()))
    assert (again.python, shell.commands) == (first.python, 0)
    caller.write({"requirements.txt": "alpha==1.0"})
    assert caller.prepare().python != first.python


def test_actions_run_again_for_new_code_or_a_new_value_of_a_variable_that_they_name(caller):
    def count(digest, **variables):
        actions = [f"{COUNT} $SIZE $GRID_EXPERIMENT_NAME"]
        variables |= caller.variables
        caller.prepare(NO_PYTHON, build_end=actions, code_digest=digest, variables=variables)
        return builds(caller)

    assert count("a", SIZE="1") == 1
    assert count("a", SIZE="1", OTHER="x", GRID_EXPERIMENT_NAME="exp1") == 1
    assert count("a", SIZE="2") == 2
    assert count("b", SIZE="2") == 3


def test_a_failure_is_remembered_for_its_run_alone(caller):
    for run_id, expected in (("one", 1), ("one", 1), ("two", 2)):
        shell = Shell()
        with pytest.raises(BuildFailed, match="exit code 3: built it"):
            caller.prepare(NO_PYTHON, build_end=[COUNT + "; exit 3"], run_id=run_id, shell=shell)
        assert (builds(caller), shell.log.count("built it")) == (expected, 1)
    assert not list(caller.cache.glob("*/build-*"))


def test_a_stopped_build_is_neither_used_nor_counted_as_a_failure(caller):
    class Stopping(Shell):
        def run(self, argv, **options):
            super().run(argv, **options)
            raise Stopped

    with pytest.raises(Stopped):
        caller.prepare(NO_PYTHON, build_end=[COUNT], shell=Stopping())
    caller.prepare(NO_PYTHON, build_end=[COUNT])
    assert builds(caller) == 2


def test_what_a_killed_builder_left_is_replaced(caller):
    action = 'touch "made-$(printenv TRY)"'
    dies = f"""
import os, pathlib, signal
from gridrun.agent.environment import prepare_environment
from gridrun.spec.environment import EnvironmentPlan
from tests.support.environments import Shell
class Dying(Shell):
    def run(self, argv, **options):
        super().run(argv, **options)
        os.kill(os.getpid(), signal.SIGKILL)
prepare_environment(
    EnvironmentPlan(), build_start=(), build_end=[{action!r}], run_id="run", code_digest="code",
    cache_dir=pathlib.Path({str(caller.cache)!r}), start_folder="", variables={{"TRY": "1"}},
    owner="alice", files={{}}, restore_code=id, shell=Dying())
"""
    path = {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", dies], env=path).returncode == -9
    prepared = caller.prepare(NO_PYTHON, build_end=[action], variables={"TRY": "2"})
    assert os.listdir(prepared.built_files) == ["made-2"]
    assert len(list(caller.cache.glob("*/build-*"))) == 1


def test_an_entry_that_lost_its_files_is_built_again(caller):
    shutil.rmtree(caller.prepare(NO_PYTHON, build_end=["touch made"]).built_files)
    assert (caller.prepare(NO_PYTHON, build_end=["touch made"]).built_files / "made").exists()


def test_a_cache_that_cannot_be_written_is_the_reason(caller):
    caller.cache.touch()
    with pytest.raises(BuildFailed, match="Cannot build the environment in"):
        caller.prepare(NO_PYTHON, build_end=["true"])
