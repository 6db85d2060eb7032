"""The command lines of the launchers. None needs SSH. Pure."""

import base64
import json
from collections.abc import Sequence

from gridrun.agent.launchers.choice import python_call
from gridrun.agent.launchers.group import Group
from gridrun.spec.errors import GridError

MODULES = {
    "torchrun": "torch.distributed.run",
    "accelerate": "accelerate.commands.launch",
    # What `deepspeed --no_ssh` runs on each node. That command would replace the node's GPUs
    # with those from 0 up, and does not pass SIGTERM on.
    "deepspeed": "deepspeed.launcher.launch",
}
_ACCELERATE_MODES = ("--config_file", "--cpu", "--tpu", "--use_deepspeed", "--use_fsdp")


def launch_line(
    launcher: str, python: str, argv: Sequence[str], group: Group, processes: int
) -> list[str]:
    """`argv` under the launcher. Without `--`, a script's `--n 3` is an ambiguous option of it."""
    options = {"torchrun": _torchrun, "accelerate": _accelerate, "deepspeed": _deepspeed}[launcher]
    call = python_call(argv)
    if call is None or set(call.flags) - {"-u"}:
        script = ["--no_python", "--", *argv]
    else:
        script = [*(["--module"] if call.is_module else []), "--", *call.words]
    return [python, "-m", MODULES[launcher], *options(group, processes), *script]


def own_line(
    launcher: str, argv: Sequence[str], start: int, group: Group, processes: int
) -> list[str]:
    """The user's own launcher command, whose options begin at `start`, made to find its group."""
    theirs = argv[start:]
    if launcher == "accelerate":
        # It reads none of this from variables. Of an option that is given twice, the last counts.
        has_mode = any(word.partition("=")[0] in _ACCELERATE_MODES for word in theirs)
        ours = _accelerate(group, processes, has_mode=has_mode)
        return [*argv[:start], *ours, "--deepspeed_multinode_launcher=standard", *theirs]
    if group.size > 1 and launcher == "torchrun" and "--standalone" in theirs:
        raise GridError("`torchrun --standalone` cannot join other nodes; leave out --standalone")
    if group.size > 1 and launcher == "deepspeed" and "--no_ssh" not in theirs:
        raise GridError(
            "the `deepspeed` command needs SSH to reach other nodes; "
            "give the script alone, with --launcher deepspeed"
        )
    return list(argv)


def _torchrun(group: Group, processes: int) -> list[str]:
    # With underscores, as versions before 2.0 know no others.
    return [
        f"--nnodes={group.size}",
        f"--nproc_per_node={processes}",
        f"--node_rank={group.node}",
        f"--master_addr={group.leader.address}",
        f"--master_port={group.leader.port}",
    ]


def _accelerate(group: Group, processes: int, *, has_mode: bool = False) -> list[str]:
    total = group.size * processes
    return [
        # On CPUs too: its other way of starting several processes is MPI, over SSH.
        *(["--multi_gpu"] if total > 1 and not has_mode else []),
        f"--num_machines={group.size}",
        f"--num_processes={total}",
        f"--machine_rank={group.node}",
        f"--main_process_ip={group.leader.address}",
        f"--main_process_port={group.leader.port}",
    ]


def _deepspeed(group: Group, processes: int) -> list[str]:
    # It starts a process for each id, and makes them CUDA_VISIBLE_DEVICES, where -1 is no GPU.
    ids = [*group.gpus, *["-1"] * processes][:processes]
    slots = list(range(processes))
    world = {f"node-{n}": ids if n == group.node else slots for n in range(group.size)}
    return [
        f"--world_info={base64.urlsafe_b64encode(json.dumps(world).encode()).decode()}",
        f"--node_rank={group.node}",
        f"--master_addr={group.leader.address}",
        f"--master_port={group.leader.port}",
        "--no_local_rank",
    ]
