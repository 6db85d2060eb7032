import hashlib
import os

import pytest

from gridrun.agent.environment import BuildFailed
from tests.support.environments import SELF_BUILDING_PROJECT, Shell, write

ALPHA = "import alpha; print(alpha.VERSION)"


def test_a_build_holds_what_the_file_asks_for_and_nothing_else(caller):
    caller.install("theirs", "1")
    caller.publish("alpha", "1.0", ["beta"])
    caller.publish("beta", "1.0")
    caller.publish("beta", "2.0")
    caller.write({"requirements.txt": "--prefer-binary\nalpha\n-c c.txt", "c.txt": "beta<2"})
    prepared = caller.prepare(restore_code=None)
    assert prepared.packages == {"alpha": "1.0", "beta": "1.0"}
    assert prepared.built_files is None
    code = "from importlib.util import find_spec as f; print(f('theirs'), f('gridrun'), f('uv'))"
    assert caller.evaluate(prepared, f"{ALPHA}; {code}") == "1.0\nNone None None"


@pytest.mark.parametrize("settings", ["", "[tool.uv]\noverride-dependencies = ['alpha==1.0']"])
def test_a_pyproject_is_installed_with_its_uv_settings(caller, settings):
    caller.publish("alpha", "1.0")
    caller.publish("alpha", "2.0")
    project = "[project]\nname = 'p'\nversion = '1'\ndependencies = ['alpha']\n"
    caller.write({"pyproject.toml": project + settings})
    assert caller.prepare().packages == {"alpha": "1.0" if settings else "2.0"}


def test_an_editable_project_in_a_build_resolves_to_each_copy(caller):
    caller.write(SELF_BUILDING_PROJECT | {"requirements.txt": "-e ."})
    for prepared in (caller.prepare(), caller.prepare()):
        work = caller.working_copy(prepared)
        found = caller.evaluate(prepared, "import mine; print(mine.__file__)", work)
        assert found == f"{work}/src/mine/__init__.py"
    assert caller.prepare(code_digest="edited").python != prepared.python


def test_wheels_that_the_snapshot_ignores_are_found_and_a_new_one_is_noticed(caller):
    caller.publish("alpha", "1.0", folder=caller.root / "ignored wheels")
    wheel = caller.publish("beta", "1.0", folder=caller.root / "vendor")
    caller.write({"requirements.txt": f"-f 'ignored wheels'\nalpha\nvendor/{wheel.name}"})
    assert caller.prepare().packages == {"alpha": "1.0", "beta": "1.0"}
    caller.publish("alpha", "2.0", folder=caller.root / "ignored wheels")
    assert caller.prepare().packages["alpha"] == "2.0"


def test_hashes_are_checked(caller):
    digest = hashlib.sha256(caller.publish("alpha", "1.0").read_bytes()).hexdigest()
    caller.write({"requirements.txt": f"alpha==1.0 --hash=sha256:{'0' * 64}"})
    with pytest.raises(BuildFailed, match="Hash mismatch"):
        caller.prepare()
    caller.write({"requirements.txt": f"alpha==1.0 --hash=sha256:{digest}"})
    assert caller.prepare().packages == {"alpha": "1.0"}


def test_pip_conf_names_the_index_and_the_file_wins_over_it(caller):
    for index, version in (("configured", "1.0"), ("named", "2.0")):
        wheel = caller.publish("alpha", version, folder=caller.folder / index / "alpha")
        write(wheel.parent, {"index.html": f'<a href="{wheel.name}">{wheel.name}</a>'})
    for name in ("PIP_CONFIG_FILE", "PIP_NO_INDEX", "PIP_FIND_LINKS"):
        del caller.variables[name]
    configured, named = ((caller.folder / index).as_uri() for index in ("configured", "named"))
    write(caller.prefix, {"pip.conf": f"[global]\nindex-url = {configured}\nfind-links = /gone\n"})
    caller.write({"requirements.txt": "alpha"})
    assert caller.prepare().packages == {"alpha": "1.0"}
    caller.write({"requirements.txt": f"-i {named}\nalpha"})
    assert caller.prepare().packages == {"alpha": "2.0"}


def test_a_failed_install_names_the_file_and_the_package(caller):
    caller.write({"requirements.txt": "absent==3"})
    with pytest.raises(BuildFailed, match=r"^Installing requirements.txt failed.*absent==3"):
        caller.prepare()


def test_pip_in_an_action_installs_over_the_callers_packages_without_touching_them(caller):
    caller.install("alpha", "1.0")
    caller.install("theirs", "5")
    caller.publish("alpha", "2.0")
    caller.add_program("launch", f"#!{caller.prefix}/bin/python\n{ALPHA}")
    caller.variables |= {"PIP_TARGET": str(caller.site), "PYTHONDONTWRITEBYTECODE": "1"}
    before = sorted(caller.prefix.rglob("*"))
    prepared = caller.prepare(build_end=["pip install --no-compile alpha==2.0"])
    assert caller.evaluate(prepared, f"import theirs; {ALPHA}") == "2.0"
    assert caller.output(prepared, "launch") == "2.0"
    assert prepared.packages.items() >= {"alpha": "2.0", "theirs": "5"}.items()
    assert sorted(caller.prefix.rglob("*")) == before


def test_actions_run_around_the_install_in_a_copy_and_their_files_are_kept(caller):
    caller.publish("alpha", "1.0")
    caller.write({"requirements.txt": "alpha", "a/edited": "old\n", "a/same": ""})
    prepared = caller.prepare(
        start_folder="a",
        build_start=["python -c 'import alpha' 2>/dev/null || echo absent >> edited"],
        build_end=[f"python -c '{ALPHA}' > ../made", "mkdir empty\nln -s same link"],
    )
    built = prepared.built_files
    names = sorted(str(path.relative_to(built)) for path in built.rglob("*"))
    assert names == ["a", "a/edited", "a/empty", "a/link", "made"]
    assert (built / "a/edited").read_text() + (built / "made").read_text() == "old\nabsent\n1.0\n"
    assert (caller.root / "a/edited").read_text() == "old\n"


def test_a_failed_action_is_named_with_its_telling_line(caller):
    action = "python -c 'import gone'\necho not reached"
    with pytest.raises(BuildFailed) as failure:
        caller.prepare(build_start=[action], shell=(shell := Shell()))
    assert str(failure.value) == (
        "The on_build_start action `python -c 'import gone' echo not reached` failed with exit "
        "code 1: ModuleNotFoundError: No module named 'gone'"
    )
    assert "not reached" not in shell.log


def test_other_package_managers_are_pointed_away_from_the_callers_environment(caller):
    caller.variables |= {"CONDA_PREFIX": "/theirs", "JULIA_PROJECT": "/theirs"}
    action = 'echo "$CONDA_PREFIX" > seen; echo "$JULIA_PROJECT" >> seen'
    prepared = caller.prepare(caller.plan("t.jl")[0], build_end=[action])
    seen = (prepared.built_files / "seen").read_text().splitlines()
    assert [path.startswith(str(caller.cache)) for path in seen] == [True, True]


@pytest.mark.parametrize(
    ("script", "file", "content", "reason"),
    [
        ("t.py", "environment.yml", "dependencies: [x]", "needs micromamba, mamba or conda"),
        ("t.jl", "Project.toml", "[deps]", "Project.toml needs julia"),
    ],
)
def test_a_missing_tool_is_the_reason(caller, script, file, content, reason):
    caller.write({file: content})
    caller.variables["PATH"] = f"{caller.prefix}/bin"
    with pytest.raises(BuildFailed, match=reason):
        caller.prepare(caller.plan(script)[0])


def test_a_conda_environment_gets_its_pip_section_and_is_activated(caller):
    caller.publish("alpha", "1.0")
    caller.add_program(
        "micromamba",
        """#!/bin/sh -e
python -m venv --without-pip "$4"
mkdir -p "$4/conda-meta" "$4/etc/conda/activate.d"
touch "$4/conda-meta/ffmpeg-7.1-h0_0.json"
echo 'export FROM_SCRIPT=yes' > "$4/etc/conda/activate.d/a.sh"
""",
    )
    file = "dependencies: [ffmpeg, pip: [alpha]]\nvariables: {FROM_FILE: 1.10}"
    caller.write({"environment.yml": file})
    prepared = caller.prepare()
    assert prepared.packages == {"alpha": "1.0", "ffmpeg": "7.1"}
    assert caller.evaluate(prepared, ALPHA) == "1.0"
    assert caller.output(prepared, "sh", "-c", "echo $FROM_SCRIPT $FROM_FILE") == "yes 1.10"


def test_a_julia_project_is_instantiated_and_its_manifest_reaches_the_copy(caller):
    manifest = '[[deps.Example]]\nversion = "0.5.5"'
    caller.add_program("julia", f"#!/bin/sh\necho '{manifest}' > \"$JULIA_PROJECT/Manifest.toml\"")
    caller.write({"sim/Project.toml": "[deps]"})
    prepared = caller.prepare(caller.plan("sim/t.jl")[0])
    work = caller.working_copy(prepared)
    assert prepared.packages == {"Example": "0.5.5"}
    assert prepared.variables_for(work, {})["JULIA_PROJECT"] == f"{work}/sim"
    assert sorted(os.listdir(work / "sim")) == ["Manifest.toml", "Project.toml"]
