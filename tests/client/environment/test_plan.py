import sys

import pytest

from gridrun.spec.errors import ConfigError, InvalidInput
from tests.support.environments import write

COMMIT = "0123456789abcdef0123456789abcdef01234567"
DECLARES = '[project]\nname = "p"\nversion = "1"\ndependencies = ["alpha"]\n'


@pytest.fixture
def caller(caller):
    caller.install("alpha", "1.2.0", ['beta>=2; extra == "more"', 'absent; extra == "all-of-it"'])
    caller.install("beta", "2.0rc1")
    caller.install("Odd-Name", "2.4.0+cpu")
    vcs = {"vcs": "git", "commit_id": COMMIT, "requested_revision": "main"}
    caller.install("cloned", "1", origin={"url": "https://example.test/c.git", "vcs_info": vcs})
    return caller


def test_with_no_file_the_callers_python_is_used_and_its_versions_recorded(caller):
    plan, lines = caller.plan()
    assert (plan.python, plan.needs_build, lines) == (f"{caller.prefix}/bin/python", False, [])
    assert plan.packages == {
        "alpha": "1.2.0",
        "beta": "2.0rc1",
        "cloned": "1",
        "odd-name": "2.4.0+cpu",
    }


def test_a_python_that_does_not_start_gives_way_to_python3_behind_its_shim(caller):
    shims = caller.folder / "shims"
    write(shims, {"python": "#!/bin/sh\nexit 127\n"})
    write(shims, {"python3": f'#!/bin/sh\necho noise\nexec "{caller.prefix}/bin/python" "$@"\n'})
    for shim in shims.iterdir():
        shim.chmod(0o755)
    plan, _ = caller.plan(variables={"PATH": str(shims)})
    assert (plan.python, plan.behind_shim) == (f"{caller.prefix}/bin/python", True)


def test_no_python_at_all_is_a_plan_too(caller):
    assert caller.plan(variables={"PATH": "/nowhere"})[0].python is None
    caller.write({"requirements.txt": "alpha"})
    plan, lines = caller.plan(variables={"PATH": "/nowhere"})
    assert plan.needs_build
    assert "no Python on PATH" in lines[0]


@pytest.mark.parametrize(
    ("script", "files", "chosen"),
    [
        ("a/b/t.py", ["requirements.txt", "a/environment.yml"], "a/environment.yml"),
        ("a/t.py", ["a/pyproject.toml", "a/requirements.txt"], "a/requirements.txt"),
        ("a/t.py", ["a/Project.toml", "pyproject.toml"], "pyproject.toml"),
        ("a/t.jl", ["a/requirements.txt", "Project.toml"], "Project.toml"),
        ("t.R", ["requirements.txt"], None),
        ("t.py", ["../requirements.txt", "b/requirements.txt"], None),
        (None, ["requirements.txt"], "requirements.txt"),
    ],
)
def test_the_nearest_file_that_suits_the_script_is_chosen(caller, script, files, chosen):
    contents = {"txt": "alpha", "yml": "dependencies: [alpha]", "toml": DECLARES}
    caller.write({name: contents[name.rpartition(".")[2]] for name in files})
    assert caller.plan(script)[0].dependency_file == chosen


def test_a_pyproject_that_only_configures_tools_is_passed_over(caller):
    caller.write({"a/pyproject.toml": "[tool.ruff]\n", "requirements.txt": "alpha"})
    assert caller.plan("a/t.py")[0].dependency_file == "requirements.txt"


def test_a_named_file_may_be_outside_the_tree_or_none_but_must_exist(caller):
    caller.write({"requirements.txt": "absent", "../other.txt": "other==1  # why", "a/t.py": ""})
    assert not caller.plan(dependency_file="none")[0].needs_build
    plan, _ = caller.plan(start_folder="a", dependency_file="../../other.txt")
    assert (plan.dependency_file, plan.requirements) == (
        f"{caller.folder}/other.txt",
        ("other==1",),
    )
    with pytest.raises(ConfigError, match=r"no dependency file 'gone\.txt'"):
        caller.plan(dependency_file="gone.txt")


@pytest.mark.parametrize(
    "content",
    [
        "",
        "ALPHA >= 1.0, <2  # a comment\n\nbeta\nodd_name==2.4.0\n",
        'absent; python_version < "3"\nabsent ; sys_platform == "win32"',
        "alpha==1.2 \\\n    --hash=sha256:00 \\\n    --hash sha256:11\n    # via x\n",
        "-i https://example.test/simple --pre\n--find-links=links\nalpha",
        "cloned @ git+https://example.test/c@main",
        f"-e git+https://user:pw@example.test/c.git@{COMMIT[:8]}#egg=cloned",
        "git+https://example.test/c.git@main",
        "wheels/alpha-1.2.0-py3-none-any.whl",
        "alpha\r\nbeta\r\n".encode("utf-8-sig"),
        "alpha\r\nbeta\r\n".encode("utf-16"),
        "# caf\xe9\ralpha\r".encode("cp1252"),
    ],
)
def test_a_satisfied_file_needs_no_build(caller, content):
    caller.write({"requirements.txt": content})
    plan, lines = caller.plan()
    assert (plan.needs_build, plan.installer, lines) == (False, None, [])


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("alpha>=2", "alpha>=2 (1.2.0 is installed)"),
        ("absent", "absent (not installed)"),
        ("alpha[All_Of_It]", "absent for alpha[All_Of_It] (not installed)"),
        ("alpha[more]", "beta>=2 for alpha[more] (2.0rc1 is installed)"),
        ("-r more/base.txt", "deep (not installed)"),
        ("alpha\n-c more/limits.txt", "the constraint alpha<1 (1.2.0 is installed)"),
        ("cloned @ git+https://example.test/c@dev", "c@dev (installed from elsewhere)"),
        ("-r https://me:secret@example.test/r.txt", "needs https://example.test/r.txt"),
        ("-e .", "-e . (not installed as editable)"),
        ("\n".join("abcdefg"), "e (not installed) and 2 more"),
    ],
)
def test_what_is_unmet_is_named(caller, content, named):
    caller.write({"more/base.txt": "-r deep.txt", "more/deep.txt": "deep"})
    caller.write({"requirements.txt": content, "more/limits.txt": "alpha<1\nunused==1"})
    plan, lines = caller.plan()
    assert plan.needs_build
    assert named in lines[0]


def test_an_editable_install_of_the_tree_satisfies_its_line_if_it_has_its_requirements(caller):
    caller.write({"requirements/dev.txt": "-e .", "setup.py": ""})
    caller.install_editable("mine", ["alpha"])
    plan, _ = caller.plan(dependency_file="requirements/dev.txt")
    assert (plan.needs_build, plan.editable) == (False, True)
    caller.install_editable("mine", ["absent"])
    assert "absent for -e ." in caller.plan(dependency_file="requirements/dev.txt")[1][0]


def test_a_build_that_would_lose_an_editable_install_says_so(caller):
    caller.install_editable("mine")
    caller.write({"requirements.txt": "absent"})
    assert "lacks your editable install of mine" in caller.plan()[1][1]


def test_a_variables_value_stays_out_of_the_plan(caller):
    caller.write({"requirements.txt": "x @ https://${TOKEN}@example.test/x.zip"})
    plan, lines = caller.plan(variables=caller.variables | {"TOKEN": "hunter2"})
    assert plan.requirements == ("x @ https://${TOKEN}@example.test/x.zip",)
    assert "hunter2" not in repr((plan, lines))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("requirements.txt", "alpha\n\nbeta=2.0=py_0", r"line 3: .*Pin a version with `==`"),
        ("requirements.txt", "alpha\\\n>=1\npip install x", "line 3: 'pip install x' is not"),
        ("requirements.txt", "--user", "line 1: '--user' is not an option"),
        ("requirements.txt", "alpha\n--hash=sha256:0", "line 2: --hash follows no"),
        ("requirements.txt", "-r", "line 1: --requirement has no value"),
        ("requirements.txt", "-r 'a", "line 1: a quotation mark"),
        ("requirements.txt", "-r gone.txt", "line 1: there is no file"),
        ("requirements.txt", "-r requirements.txt", "line 1: .* includes itself"),
        ("requirements.txt", "x @ file:///gone/work", "line 1: there is no /gone/work"),
        ("requirements.txt", "a; " + "(" * 5000, "line 1: .* is not a requirement"),
        ("requirements.txt", "--pre\n" * 10_001, "over 10,000"),
        ("requirements.txt", "#" * (4 * 2**20 + 1), "over 4 MiB"),
        ("requirements.txt", "alpha".encode("utf-16-le"), "Save it as UTF-8"),
        ("pyproject.toml", "[project]\ndependencies = [\n=", "not valid TOML.*line 3"),
        ("pyproject.toml", '[project]\ndependencies = [\n"a b"]', "line 3: 'a b' is not"),
        ("pyproject.toml", '[project]\ndependencies = "a"', "line 2: this must be a list"),
        ("pyproject.toml", DECLARES + 'requires-python = "3.9"', "line 5: '3.9' is not a range"),
        ("environment.yml", "dependencies:\n\t- a", "line 2: this is not valid YAML"),
        ("environment.yml", "dependencies: a", "line 1: a list is expected"),
        ("environment.yml", "dependencies:\n- pip:\n  - a=1", "line 3: 'a=1' is not"),
        ("environment.yml", "[" * 5000, "nests too deeply"),
        ("environment.yml", "name: x", "no `dependencies`"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_malformed_file_is_refused_with_its_line(caller, name, content, message):
    caller.write({name: content})
    with pytest.raises(ConfigError, match=message):
        caller.plan()


def test_requires_python_is_checked_and_passed_on(caller):
    caller.write({"pyproject.toml": DECLARES + 'requires-python = ">=3.8"'})
    assert not caller.plan()[0].needs_build
    caller.write({"pyproject.toml": DECLARES + 'requires-python = ">=4"'})
    plan, lines = caller.plan()
    assert plan.python_request == ">=4"
    assert "Python >=4 (yours is 3." in lines[0]


def test_dependencies_that_setuptools_reads_from_a_file_are_followed(caller):
    project = '[project]\ndynamic = ["dependencies"]\n[tool.setuptools.dynamic]\n'
    caller.write({"pyproject.toml": project + 'dependencies = {file = "d.in"}', "d.in": "absent"})
    assert caller.plan()[0].requirements == ("absent",)


@pytest.mark.parametrize(
    ("poetry", "standard"),
    [
        ('"^1.2.3"', "x>=1.2.3,<2"),
        ('"^0.2.3"', "x>=0.2.3,<0.3"),
        ('"~1.2"', "x>=1.2,<1.3"),
        ('"1.2.*"', "x==1.2.*"),
        ('">= 1, < 3"', "x>=1,<3"),
        ('"*"', "x"),
        ('{version = "1", extras = ["a"], python = ">=3.8"}', "x[a]==1 ; python_version >= '3.8'"),
        ('{git = "https://example.test/x", tag = "v1"}', "x @ git+https://example.test/x@v1"),
    ],
)
def test_poetrys_ranges_become_standard_ones(caller, poetry, standard):
    others = 'python = "^3.8"\ny = {version = "1", optional = true}\n'
    caller.write({"pyproject.toml": f"[tool.poetry.dependencies]\n{others}x = {poetry}"})
    assert caller.plan()[0].requirements == (standard,)


@pytest.mark.parametrize(
    ("spec", "met"),
    [
        ("python={}.{}".format(*sys.version_info), True),
        ("python=3.1", False),
        ("conda-forge::alpha >=1.1, <2", True),
        ("alpha 1.2.*", True),
        ("alpha=0.9|1.2.0", True),
        ("alpha==1.3", False),
        ("zlib=1.3.1=h4ab_0", True),
        ("zlib=1.3.1=other", False),
        ("ffmpeg", False),
        ("pip: [alpha, 'beta>1']", True),
        ("pip: [absent]", False),
    ],
)
def test_environment_yml_is_checked_against_conda_and_pip_packages(caller, spec, met):
    write(caller.prefix, {"conda-meta/zlib-1.3.1-h4ab_0.json": "{}"})
    caller.write({"environment.yml": f"name: x\ndependencies:\n  - pip\n  - {spec}\n"})
    assert caller.plan()[0].installer == (None if met else "conda")


def test_a_framework_never_starts_a_build_but_its_absence_is_noted(caller):
    plan, lines = caller.plan(framework="lightning")
    assert not plan.needs_build
    assert "lightning is not installed" in lines[0]
    caller.install("pytorch-lightning", "2.0")
    assert caller.plan(framework="lightning")[1] == []
    with pytest.raises(InvalidInput, match="no framework 'jax'"):
        caller.plan(framework="jax")


def test_metadata_in_older_forms_is_read(caller):
    write(caller.site, {"old.egg-info/PKG-INFO": "Name: Old_One\nVersion: 0.1\n"})
    write(caller.site, {"flat-0.2-py3.8.egg-info": "", "~roken-1.dist-info/METADATA": ""})
    packages = caller.plan()[0].packages
    assert (packages["old-one"], packages["flat"], len(packages)) == ("0.1", "0.2", 6)
