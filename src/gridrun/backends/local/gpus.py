"""This machine's NVIDIA GPUs, and which of them an Experiment gets.

A GPU's id is NVML's index, because some libraries parse CUDA_VISIBLE_DEVICES as integers. CUDA
numbers GPUs the same way under CUDA_DEVICE_ORDER=PCI_BUS_ID.

A GPU in MIG mode is listed as its slices. CUDA then numbers devices differently from NVML, so on
such a machine every id is a UUID. A process can use only one slice.
"""

import contextlib
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

# Others have filled a GPU when they use more than this part of its memory.
FILLED_ABOVE = 0.5

# Ten shares of 0.1 must fit, though floats do not add up exactly.
_SLACK = 1e-6
_INDEX = re.compile(r"\+?([0-9]{1,9})(?![0-9])")


@dataclass(frozen=True)
class Gpu:
    id: str  # what goes in CUDA_VISIBLE_DEVICES
    name: str
    memory_total: int  # 0 where the driver does not say, as with unified memory
    memory_used: int
    pids: tuple[int, ...]  # of compute processes
    uuid: str = ""
    index: int | None = None  # NVML's; a MIG slice has its parent's


def read_gpus() -> list[Gpu]:
    """The GPUs as they are now, without any that does not answer. Empty without a driver."""
    try:
        import pynvml
    except ImportError:
        return []
    gpus: list[Gpu] = []
    partitioned = False
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            for index in range(pynvml.nvmlDeviceGetCount()):
                with contextlib.suppress(pynvml.NVMLError):
                    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                    slices = _mig_slices(pynvml, handle)
                    partitioned |= slices is not None
                    devices = [handle] if slices is None else slices
                    gpus += [_describe(pynvml, device, index) for device in devices]
        finally:
            pynvml.nvmlShutdown()
    return [replace(gpu, id=gpu.uuid) for gpu in gpus] if partitioned else gpus


def visible(gpus: Sequence[Gpu], cuda_visible_devices: str | None) -> list[Gpu]:
    """The GPUs that CUDA would show under this value of the variable, in its order.

    Entries are indices, or unique prefixes of `GPU-` or `MIG-` UUIDs. The list ends at the first
    entry that names no GPU, such as -1, and a repeated GPU voids it all. The index of a GPU in MIG
    mode means its first slice.
    """
    if cuda_visible_devices is None:
        return list(gpus)
    shown: list[Gpu] = []
    for entry in cuda_visible_devices.split(","):
        gpu = _named_by(entry.strip(), gpus)
        if gpu is None:
            break
        if gpu in shown:
            return []
        shown.append(gpu)
    return shown


def choose(
    gpus: Sequence[Gpu], wanted: float, held: Mapping[str, float]
) -> dict[str, float] | None:
    """The shares to give an Experiment, by id, or None if it must wait.

    `held` is what live Experiments hold. From 1 up, `wanted` is rounded up to whole GPUs, the
    emptiest first. A fraction goes on the most shared GPU that has room, to keep others whole.
    """
    if wanted <= 0:
        return {}
    filled = filled_by_others(gpus, held)
    share = min(wanted, 1.0)
    number = math.ceil(wanted)
    fitting = [
        gpu
        for gpu in gpus
        if gpu not in filled
        and held.get(gpu.id, 0) + share <= 1 + _SLACK
        and not (number > 1 and gpu.id.startswith("MIG-"))
    ]
    if len(fitting) < number:
        return None
    # In tenths, so that a few megabytes do not reorder idle GPUs.
    fitting.sort(key=lambda gpu: (-held.get(gpu.id, 0), int(_used_part(gpu) * 10)))
    return {gpu.id: share for gpu in gpus if gpu in fitting[:number]}


def filled_by_others(gpus: Sequence[Gpu], held: Mapping[str, float]) -> list[Gpu]:
    """The GPUs on which we hold no share and over FILLED_ABOVE of the memory is in use."""
    return [gpu for gpu in gpus if held.get(gpu.id, 0) < _SLACK and _used_part(gpu) > FILLED_ABOVE]


def _mig_slices(nvml: Any, handle: object) -> list[object] | None:
    mode = _optional(nvml, nvml.nvmlDeviceGetMigMode, handle)
    if mode is None or mode[0] != nvml.NVML_DEVICE_MIG_ENABLE:
        return None
    slots = range(nvml.nvmlDeviceGetMaxMigDeviceCount(handle))
    slices = (_optional(nvml, nvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, n) for n in slots)
    return [device for device in slices if device is not None]


def _describe(nvml: Any, handle: object, index: int) -> Gpu:
    memory = _optional(nvml, nvml.nvmlDeviceGetMemoryInfo, handle)
    processes = _optional(nvml, nvml.nvmlDeviceGetComputeRunningProcesses, handle) or []
    return Gpu(
        id=str(index),
        name=_optional(nvml, nvml.nvmlDeviceGetName, handle) or "NVIDIA GPU",
        memory_total=0 if memory is None else memory.total,
        memory_used=0 if memory is None else memory.used,
        pids=tuple(process.pid for process in processes),
        uuid=nvml.nvmlDeviceGetUUID(handle),
        index=index,
    )


def _optional(nvml: Any, query: Callable[..., Any], *arguments: object) -> Any:
    """The answer, or None: what a driver supports varies with the GPU and the container."""
    try:
        return query(*arguments)
    # Some drivers under WSL return a name that is not UTF-8.
    except (nvml.NVMLError, UnicodeDecodeError):
        return None


def _named_by(entry: str, gpus: Sequence[Gpu]) -> Gpu | None:
    if entry.startswith(("GPU-", "MIG-")):
        matches = [gpu for gpu in gpus if (gpu.uuid or gpu.id).startswith(entry)]
        return matches[0] if len(matches) == 1 else None
    # CUDA reads an index as strtoul does, ignoring what follows the digits.
    if digits := _INDEX.match(entry):
        index = int(digits[1])
        return next((gpu for gpu in gpus if gpu.index == index or gpu.id == str(index)), None)
    return None


def _used_part(gpu: Gpu) -> float:
    return gpu.memory_used / gpu.memory_total if gpu.memory_total else 0.0
