import pytest

from gridrun.spec.errors import ConfigError

UV = "[project]\ndependencies = ['a']\n[tool.uv.sources]\n"


def test_a_line_with_a_variable_is_carried_as_typed(caller):
    lines = ["--find-links ${WHEELS}", "a==${V}", "-e git+https://${TOKEN}@example.invalid/b#egg=b"]
    caller.write({"requirements.txt": "-r ${KIND}.txt", "gpu.txt": "\n".join(lines)})
    with pytest.raises(ConfigError, match="--env KIND=VALUE"):
        caller.portable_plan()
    plan, told = caller.portable_plan(stated={"KIND": "gpu", "V": "1"}, unsent={"TOKEN", "OTHER"})
    assert plan.requirements == tuple(lines)
    assert (plan.python, plan.packages, plan.roots, plan.needs_build) == (None, {}, (), True)
    assert len(told) == 2 and "pass --env TOKEN" in told[1]


@pytest.mark.parametrize(
    ("file", "text", "complaint"),
    [
        ("requirements.txt", "-e ../sibling", "line 1: .*sibling is outside the code"),
        ("requirements.txt", "-f ../wheels\na", "wheels is outside the code"),
        ("requirements.txt", "-f vendor\na", "ignored-1.0-py3-none-any.whl is left out"),
        ("requirements.txt", "vendor/ignored-1.0-py3-none-any.whl", "is left out"),
        ("requirements.txt", "./absent", "there is no .*absent"),
        ("environment.yml", "dependencies: [pip: [-e ../sibling]]", "outside the code"),
        ("pyproject.toml", UV + "a = {path = '../a'}", "outside the code"),
        ("Project.toml", "[sources]\nA = {path = '../A'}", "outside the code"),
    ],
)
def test_a_local_path_that_the_snapshot_lacks_is_refused(caller, file, text, complaint):
    caller.publish("ignored", "1.0", folder=caller.root / "vendor")
    caller.write({file: text})
    with pytest.raises(ConfigError, match=complaint):
        caller.portable_plan(dependency_file=file)
