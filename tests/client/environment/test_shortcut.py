import itertools
import subprocess
import sys

import pytest
from packaging.requirements import Requirement

from gridrun.client.environment.shortcut import plainly_met

PLAIN = ["0", "1", "1.0.0", "1.2", "1.02.0", "1.10", "2.0.1"]
OTHERS = ["1.2+cpu", "1.2rc1", "1.2.post1", "1!1.2"]


def test_the_shortcut_agrees_with_packaging_and_decides_all_plain_versions():
    signs = ["==", "!=", "<", "<=", ">", ">=", "~=", ">=1, <"]
    for sign, wanted, installed in itertools.product(signs, PLAIN[2:], PLAIN + OTHERS):
        line = f"a_b {sign}{wanted}"
        truth = Requirement(line).specifier.contains(installed, prereleases=True)
        answer = plainly_met(line, {"a-b": installed})
        if installed in PLAIN and sign != "~=":
            assert answer == truth, (line, installed)
        assert truth or not answer, (line, installed)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("requirements.txt", "# a\r\nalpha >= 1, <2  # b\r\n"),
        ("pyproject.toml", '[project]\ndependencies = ["alpha"]\nrequires-python = ">=3.9"'),
    ],
)
def test_a_plain_satisfied_file_loads_no_heavy_library(caller, name, content):
    caller.install("alpha", "1.5")
    caller.write({name: content})
    code = f"""
import pathlib, sys
from gridrun.client.environment import plan_environment
plan, _ = plan_environment(
    root=pathlib.Path({str(caller.root)!r}), start_folder="", script=None, dependency_file=None,
    framework=None, variables={caller.variables!r}, has_build_actions=False)
print(plan.dependency_file, plan.needs_build, "packaging" in sys.modules, "yaml" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.split() == [name, "False", "False", "False"]
