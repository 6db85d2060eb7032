import pytest

from gridrun.agent.hosting.engine import run_command
from gridrun.spec.hosting import Order


@pytest.mark.parametrize(
    ("engine", "option"),
    [("/bin/podman", "--device=nvidia.com/gpu=all"), ("/bin/docker", "--gpus=all")],
)
@pytest.mark.parametrize("has_gpus", [True, False])
def test_gpus_are_asked_for_in_each_engines_way_and_only_if_allotted(engine, option, has_gpus):
    order = Order(engine=engine, image="image", has_gpus=has_gpus, shared_memory=1)
    argv = run_command(order, "name", mounts=[], variables={}, command=["program"])
    assert [word for word in argv if "gpu" in word] == [option] * has_gpus
