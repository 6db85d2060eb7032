"""Portable plans. The `caller` fixture's Python plays the cluster's."""

import hashlib
import os
import shutil

import pytest

from gridrun.agent.environment import BuildFailed
from tests.support.environments import SELF_BUILDING_PROJECT, Shell, write


def prepare(caller, script="train.py", **changes):
    return caller.prepare(caller.portable_plan(script)[0], **changes)


def overlay(prepared):
    """The packages that were installed for it."""
    prefix = os.path.dirname(os.path.dirname(prepared.python))
    (site,) = (f"{prefix}/lib/{name}/site-packages" for name in os.listdir(f"{prefix}/lib"))
    return sorted(name.removesuffix(".dist-info") for name in os.listdir(site) if "-info" in name)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("README", ""),
        ("requirements.txt", "-i https://${UNSET}@example.invalid\ntorch[x]>=2\nno; os_name=='nt'"),
        ("environment.yml", "dependencies: [python, pytorch, pip: [torch==2.5]]"),
        ("pyproject.toml", "[project]\ndependencies = ['torch']\n[tool.uv]\npackage = false"),
    ],
)
def test_a_base_that_has_it_all_is_used_as_it_is(caller, file, text):
    caller.install("torch", "2.5")
    caller.write({file: text})
    prepared = prepare(caller, shell=(shell := Shell()))
    assert (prepared.python, shell.commands) == (f"{caller.prefix}/bin/python", 0)
    assert prepared.packages == {"torch": "2.5"}


@pytest.mark.parametrize("in_index", [True, False])
def test_only_what_the_base_lacks_is_installed(caller, in_index):
    # As vendors' images have it: a pre-release from a local file, with pins that are not met.
    origin = {"url": "file:///tmp/torch.whl", "archive_info": {}}
    caller.install("torch", "2.5.0a0+nv", ["triton==3+gone", "old"], origin)
    caller.install("old", "1.0")
    caller.install("odd", "1.0ubuntu1")
    write(caller.site, {"legacy-3.0.egg-info": "Name: legacy\nVersion: 3.0\n"})
    if in_index:
        caller.publish("torch", "2.9")
        caller.publish("legacy", "4.0")
    caller.publish("old", "2.0")
    caller.publish("timm", "1.0", ["torch>=2", "old>=2", "legacy"])
    caller.write({"requirements.txt": "torch\ntimm"})
    caller.variables["PYTHONDONTWRITEBYTECODE"] = "1"
    before = sorted(caller.prefix.rglob("*"))
    prepared = prepare(caller)
    assert overlay(prepared) == ["old-2.0", "timm-1.0"]
    code = "import torch, old, timm; print(torch.VERSION, old.VERSION)"
    assert caller.evaluate(prepared, code) == "2.5.0a0+nv 2.0"
    assert prepared.packages.items() >= {"torch": "2.5.0a0+nv", "old": "2.0"}.items()
    assert sorted(caller.prefix.rglob("*")) == before


def test_a_file_with_hashes_keeps_the_bases_packages_too(caller):
    caller.install("torch", "2.5")
    wheels = {"torch==2.5": caller.publish("torch", "2.5")}
    wheels["timm==1.0"] = caller.publish("timm", "1.0", ["torch"])
    digests = {pin: hashlib.sha256(wheel.read_bytes()).hexdigest() for pin, wheel in wheels.items()}
    lines = [f"{pin} --hash=sha256:{digest}" for pin, digest in digests.items()]
    caller.write({"requirements.txt": "\n".join(["--require-hashes", *lines])})
    assert overlay(prepare(caller)) == ["timm-1.0"]


def test_pip_in_an_action_sees_the_base_and_its_programs_see_the_overlay(caller):
    caller.install("torch", "2.5")
    caller.publish("torch", "2.9")
    caller.publish("timm", "1.0", ["torch"])
    launcher = caller.folder / "local bin" / "torchrun"
    write(launcher.parent, {"torchrun": f"#!{caller.prefix}/bin/python\nimport timm; print('ok')"})
    launcher.chmod(0o755)
    caller.variables["PATH"] += f":{launcher.parent}"
    caller.write({"needs.txt": "torch\ntimm"})
    prepared = prepare(caller, build_end=["pip install --no-compile -r needs.txt"])
    assert [name for name in overlay(prepared) if not name.startswith("pip")] == ["timm-1.0"]
    assert caller.output(prepared, "torchrun") == "ok"


def test_local_wheels_and_projects_come_from_the_snapshot(caller):
    caller.publish("alpha", "1.0", folder=caller.root / "vendor")
    caller.write(SELF_BUILDING_PROJECT | {"requirements.txt": "-f vendor\nalpha"})
    wheels = caller.portable_plan()[0]
    caller.write({"requirements.txt": "-e ."})
    project = caller.portable_plan()[0]
    caller.root = caller.root.rename(caller.folder / "only in the store")
    assert overlay(caller.prepare(wheels)) == ["alpha-1.0"]
    work = caller.working_copy(prepared := caller.prepare(project))
    found = caller.evaluate(prepared, "import mine; print(mine.__file__)", work)
    assert found == f"{work}/src/mine/__init__.py"


def test_variables_are_expanded_here_and_left_in_no_file(caller):
    for version in ("1.0", "2.0"):
        caller.publish("alpha", version, folder=caller.folder / "private-wheels")
    caller.write({"requirements.txt": "-f ${WHEELS}\nalpha==${VERSION}"})
    caller.variables["VERSION"] = "1.0"
    with pytest.raises(BuildFailed, match=r"names \$\{WHEELS\}.*--secret WHEELS"):
        prepare(caller)
    caller.variables["WHEELS"] = str(caller.folder / "private-wheels")
    prepared = prepare(caller)
    assert overlay(prepared) == ["alpha-1.0"]
    assert not list(caller.cache.glob("*/build-*/*.txt"))


def test_a_build_serves_one_owner_and_one_base(caller):
    caller.publish("alpha", "1.0")
    caller.write({"requirements.txt": "-f ${KEY_FILE}\nalpha"})

    def python(path=caller.wheels, content="key", **changes):
        variables = caller.variables | {"KEY_FILE": str(path)}
        return prepare(caller, variables=variables, files={"KEY_FILE": content}, **changes).python

    first = python()
    assert python(path=caller.root) == first
    others = [python(owner="bob"), python(content="another key")]
    caller.install("torch", "2.5")
    assert len({first, *others, python()}) == 4


def test_a_machine_without_python_still_runs_actions_and_julia(caller):
    (tools := caller.folder / "tools").mkdir()
    (tools / "bash").symlink_to(shutil.which("bash"))
    write(tools, {"julia": '#!/bin/sh\necho > "$JULIA_PROJECT/Manifest.toml"'})
    (tools / "julia").chmod(0o755)
    caller.variables["PATH"] = str(tools)
    assert prepare(caller, "t.sh").python is None
    caller.write({"Project.toml": "[deps]"})
    prepared = prepare(caller, "t.jl", build_end=["echo > made"])
    assert sorted(os.listdir(prepared.built_files)) == ["Manifest.toml", "made"]
