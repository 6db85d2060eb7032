"""Shares one machine's CPUs, memory and GPUs among Experiments. Pure."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from gridrun.backends.base import Wait
from gridrun.backends.local.gpus import Gpu, choose, filled_by_others, visible
from gridrun.spec.errors import Refused
from gridrun.spec.run import Allocation, Needs
from gridrun.spec.units import count, format_size

_SLACK = 1e-6  # ten tenths of a CPU make one, whatever floating point says


@dataclass(frozen=True, kw_only=True)
class Machine:
    cpus: float
    memory: int
    free_disk: int = 0
    gpus: Sequence[Gpu] = ()


def resolve(needs: Needs, machine: Machine) -> Needs:
    gpus = visible(machine.gpus, needs.visible_gpus)
    if needs.gpus is None:
        needs = dataclasses.replace(needs, gpus=min(len(gpus), 1))
    if needs.cpus > machine.cpus + _SLACK and needs.cpus != 1:
        has = count(machine.cpus, "CPU")
        raise Refused(f"--cpus is {needs.cpus:g}, but this machine has {has}. Ask for fewer.")
    emptied = [dataclasses.replace(gpu, memory_used=0) for gpu in gpus]
    if needs.gpus and choose(emptied, needs.gpus, {}) is None:
        has = count(len(gpus), "GPU") if gpus else "no GPU"
        if len(gpus) < len(machine.gpus):
            has += f" within CUDA_VISIBLE_DEVICES={needs.visible_gpus!r}"
        if len(gpus) >= needs.gpus:
            has += ", and MIG slices among them cannot be joined"
        raise Refused(f"--gpus is {needs.gpus:g}, but this machine has {has}. Ask for fewer.")
    if needs.memory and needs.memory > machine.memory:
        raise Refused(
            f"--memory is {format_size(needs.memory)}, but this machine has "
            f"{format_size(machine.memory)}. Ask for less."
        )
    if needs.scratch and needs.scratch > machine.free_disk:
        raise Refused(
            f"The scratch space is to hold {format_size(needs.scratch)}, but the disk of GRID_HOME "
            f"has {format_size(machine.free_disk)} free. Ask for less with --scratch_size."
        )
    return needs


def admit(
    needs: Needs, machine: Machine, held: Sequence[Allocation], *, alone: bool
) -> Allocation | Wait:
    # A machine may have shrunk since the Run was let in; the Experiment then gets all of it.
    cpus = min(needs.cpus or machine.cpus, machine.cpus)
    memory = min(needs.memory or 0, machine.memory)
    lacks: dict[str, str] = {}
    if sum(other.cpus for other in held) + cpus > machine.cpus + _SLACK:
        lacks["cpus"] = f"{count(cpus, 'CPU')} of this machine's {machine.cpus:g}"
    if memory and sum(other.memory for other in held) + memory > machine.memory:
        total = format_size(machine.memory)
        lacks["memory"] = f"{format_size(memory)} of this machine's {total} of memory"
    shares: dict[str, float] | None = {}
    if needs.gpus:
        gpus = visible(machine.gpus, needs.visible_gpus)
        ours: Counter[str] = Counter()
        for other in held:
            ours.update(other.gpus)
        shares = choose(gpus, needs.gpus, ours)
        if shares is None:
            filled = filled_by_others(gpus, ours)
            wanted = count(needs.gpus, "GPU")
            if len(gpus) - len(filled) < math.ceil(needs.gpus):
                return Wait(f"waits for {wanted}: {_why_not_ours(gpus, filled)}", frozenset())
            lacks["gpus"] = f"{wanted} of the {len(gpus)} that it may use"
    if lacks:
        wanted = " and ".join(lacks.values())
        return Wait(f"waits for {wanted}, which other Experiments hold", frozenset(lacks))
    threads = machine.cpus if alone and needs.cpus == 1 else cpus
    return Allocation(cpus=cpus, threads=max(1, int(threads)), memory=memory, gpus=shares or {})


def _why_not_ours(gpus: Sequence[Gpu], filled: Sequence[Gpu]) -> str:
    if not filled:
        return f"the driver shows {count(len(gpus), 'GPU')}"
    return f"other programs have filled GPU {', '.join(gpu.id for gpu in filled)}"
