"""The command lines that Podman and Docker share, and the one in which they differ."""

import csv
import io
import os
from collections.abc import Mapping, Sequence

from gridrun.spec.hosting import Order
from gridrun.spec.run import Mount


def run_command(
    order: Order,
    name: str,
    *,
    mounts: Sequence[Mount],
    variables: Mapping[str, str],
    command: Sequence[str],
    options: Sequence[str] = (),
) -> list[str]:
    return [
        *(order.engine, "run", "--rm", "--pull=never", f"--name={name}", "--workdir=/"),
        # As outside a container: a group's nodes meet on the loopback, and mounts can be read.
        *("--network=host", "--security-opt=label=disable", "--pids-limit=-1", "--no-healthcheck"),
        f"--shm-size={order.shared_memory}",
        *_gpu_options(order),
        *(f"--mount={_bind(mount)}" for mount in mounts),
        *(f"--env={key}={value}" for key, value in variables.items()),
        *options,
        f"--entrypoint={command[0]}",
        order.image,
        *command[1:],
    ]


def _gpu_options(order: Order) -> list[str]:
    """All of them, so that CUDA_VISIBLE_DEVICES numbers them as it does outside."""
    if not order.has_gpus:
        return []
    is_podman = os.path.basename(order.engine) == "podman"
    return ["--device=nvidia.com/gpu=all" if is_podman else "--gpus=all"]


def _bind(mount: Mount) -> str:
    """Both read it as a line of CSV. --volume would split a path at its colons."""
    fields = ["type=bind", f"source={mount.source}", f"target={mount.path}"]
    csv.writer(line := io.StringIO()).writerow(fields + ["readonly"] * mount.read_only)
    return line.getvalue().removesuffix("\r\n")
