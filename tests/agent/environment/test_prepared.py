import os
import subprocess
import sys
from pathlib import Path

import pytest

from gridrun.agent.environment import Prepared
from gridrun.spec.environment import EnvironmentPlan
from tests.support.environments import Shell, write

WHERE = "import mine; print(mine.__file__)"

# The shape of what setuptools writes for a project without a src folder.
FINDER = """
import sys
from importlib.util import spec_from_file_location
MAPPING = {"mine": %r}
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in MAPPING:
            return spec_from_file_location(name, MAPPING[name] + "/__init__.py")
sys.meta_path.append(Finder)
"""


def test_without_a_build_nothing_runs_and_the_variables_pass_unchanged(caller):
    prepared = caller.prepare(shell=(shell := Shell()))
    assert (prepared.python, prepared.packages) == (f"{caller.prefix}/bin/python", None)
    assert prepared.variables_for(Path("/work"), caller.variables) == caller.variables
    assert (shell.commands, shell.log, caller.cache.exists()) == (0, [], False)


def test_the_way_in_imports_nothing_that_only_a_build_needs():
    code = "import sys, gridrun.agent.environment; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"packaging", "uv", "configparser", "gridrun.client.environment"} & set(loaded)


def test_search_paths_in_the_tree_lead_to_the_copy_first():
    plan = EnvironmentPlan(python="/p/.venv/bin/python", roots=("/p", "/link"), start_folder="a")
    given = {
        "PATH": "/p/.venv/bin:/p/tools:/bin",
        "PYTHONPATH": "/link:src:/p2:../../shared",
        "JULIA_PROJECT": "/p/env/",
    }
    assert Prepared.from_caller(plan).variables_for(Path("/w"), given) == {
        "PATH": "/p/.venv/bin:/w/tools:/p/tools:/bin",
        "PYTHONPATH": "/w:/link:src:/p2:/shared",
        "JULIA_PROJECT": "/w/env",
    }


def test_python_stays_the_one_that_a_shim_chose():
    plan = EnvironmentPlan(python="/versions/3/bin/python", behind_shim=True)
    variables = Prepared.from_caller(plan).variables_for(Path("/w"), {"PATH": "/shims"})
    assert variables == {"PATH": "/versions/3/bin:/shims"}


def test_a_tree_named_through_a_link_is_recognised(caller):
    (link := caller.folder / "link").symlink_to(caller.root)
    caller.variables |= {"PWD": str(link), "PYTHONPATH": f"{link}/src"}
    variables = caller.prepare().variables_for(Path("/w"), caller.variables)
    assert variables["PYTHONPATH"].split(os.pathsep)[0] == "/w/src"


@pytest.mark.parametrize("style", ["pth", "finder", "links"])
def test_an_editable_install_resolves_to_the_copy(caller, style):
    folder = "renamed" if style == "finder" else "src/mine"
    caller.write({f"{folder}/__init__.py": "", f"{folder}/ignored_version.py": "V = 7"})
    if style == "finder":
        caller.install_editable("mine")
        write(caller.site, {"__editable___mine_finder.py": FINDER % str(caller.root / folder)})
        write(caller.site, {"mine.pth": "import __editable___mine_finder"})
    elif style == "links":
        links = caller.root / "ignored_build" / "__editable__.mine-1.0"
        (links / "mine").mkdir(parents=True)
        (links / "mine/__init__.py").symlink_to(caller.root / folder / "__init__.py")
        write(caller.site, {"mine.pth": str(links)})
    else:
        write(caller.site, {"mine.pth": str(caller.root / "src")})
    prepared = caller.prepare()
    work = caller.working_copy(prepared)
    assert caller.evaluate(prepared, WHERE, work) == f"{work}/{folder}/__init__.py"
    assert caller.evaluate(prepared, "from mine.ignored_version import V; print(V)") == "7"


def test_moving_an_editable_install_changes_nothing_else_about_imports(caller):
    caller.install("datasets", "3")
    caller.write({"datasets/__init__.py": "", "ignored_lib/other.py": ""})
    write(caller.site, {"mine.pth": f"{caller.root}\n{caller.root}/ignored_lib"})
    write(caller.folder, {"theirs/sitecustomize.py": "print('theirs')"})
    caller.variables["PYTHONPATH"] = str(caller.folder / "theirs")
    code = "import datasets, other, sys; print(datasets.VERSION, 'startup' in str(sys.path))"
    assert caller.evaluate(caller.prepare(), code) == "theirs\n3 False"
