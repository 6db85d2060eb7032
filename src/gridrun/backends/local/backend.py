"""The `local` backend.

An agent that has finished one Experiment takes the next of the same Run. It keeps its working
folder and its connection, which is what makes a trivial Experiment cost milliseconds.
"""

import contextlib
import dataclasses
import os
import shutil
import threading
import time
from collections.abc import Sequence

from gridrun.backends.base import Backend, BackendContext, Observation, Phase, Wait
from gridrun.backends.local import capacity
from gridrun.backends.local.gpus import read_gpus
from gridrun.backends.local.machine import usable_cpus, usable_memory
from gridrun.backends.local.slots import Slot
from gridrun.spec.errors import InvalidInput
from gridrun.spec.host import remove_tree
from gridrun.spec.protocol import Launch
from gridrun.spec.run import Allocation, Needs
from gridrun.spec.units import count, format_size

_IDLE_SECONDS = 0.5
_DYING_SECONDS = 0.1  # no event tells when the last process of a dead agent is gone


class LocalBackend(Backend):
    def __init__(self, context: BackendContext) -> None:
        self._on_change = context.on_change
        self._variables = context.variables
        self._reminder: threading.Timer | None = None
        self._root = context.home.folder("local")
        self._cache = context.home.folder("cache")
        self._machine = capacity.Machine(cpus=usable_cpus(), memory=usable_memory())
        # Only its user can say that this machine is a spot instance. Nothing is probed to find out.
        self._cloud = os.environ.get("GRID_LOCAL_CLOUD") or None
        self._metadata = os.environ.get("GRID_METADATA_URL") or None
        if self._cloud not in (None, "aws", "gcp"):
            raise InvalidInput(f"GRID_LOCAL_CLOUD is {self._cloud!r}. Set it to aws or gcp.")
        (self._root / "slots").mkdir(exist_ok=True)
        self._slots = [Slot.adopt(folder) for folder in (self._root / "slots").iterdir()]

    def describe(self) -> str:
        gpus = ", ".join(gpu.name for gpu in read_gpus()) or "no GPU"
        machine = self._machine
        return f"{count(machine.cpus, 'CPU')}, {format_size(machine.memory)} of memory, {gpus}"

    def resolve(self, needs: Needs) -> Needs:
        machine = dataclasses.replace(
            self._machine,
            free_disk=shutil.disk_usage(self._root).free,
            gpus=() if needs.gpus == 0 else read_gpus(),
        )
        return capacity.resolve(needs, machine)

    def admit(self, needs: Needs, held: Sequence[Allocation], *, alone: bool) -> Allocation | Wait:
        machine = (
            dataclasses.replace(self._machine, gpus=read_gpus()) if needs.gpus else self._machine
        )
        return capacity.admit(needs, machine, held, alone=alone)

    def launch(self, launch: Launch) -> None:
        if self._holding(launch.placement):
            return
        slot = next((s for s in self._slots if s.run == launch.run and s.takes_work), None)
        if slot is None:
            slot = Slot.start(
                self._root / "slots",
                launch.run,
                kept=self._root / "kept" / launch.run,
                cache=self._cache,
                variables=self._variables,
                on_exit=self._on_change,
            )
            self._slots.append(slot)
        slot.send(dataclasses.replace(launch, cloud=self._cloud, metadata_address=self._metadata))

    def observe(self) -> dict[str, Observation]:
        observed, is_dying = {}, False
        for slot in list(self._slots):
            if slot.placement is None:
                self._retire_if_idle(slot)
            elif slot.is_alive:
                observed[slot.placement] = Observation(Phase.RUNNING)
            elif slot.clear_out():
                observed[slot.placement] = Observation(Phase.ENDED, self._salvage(slot))
            else:
                observed[slot.placement], is_dying = Observation(Phase.RUNNING), True
        if is_dying and not (self._reminder and self._reminder.is_alive()):
            self._reminder = threading.Timer(_DYING_SECONDS, self._on_change)
            self._reminder.start()
        return observed

    def kill(self, placement: str) -> None:
        if slot := self._holding(placement):
            slot.kill()

    def release(self, placement: str) -> None:
        if slot := self._holding(placement):
            slot.placement, slot.idle_since = None, time.monotonic()

    def forget(self, run: str) -> None:
        remove_tree(self._root / "kept" / run)

    def close(self) -> None:
        for slot in self._slots:
            slot.dismiss()

    def _holding(self, placement: str) -> Slot | None:
        return next((slot for slot in self._slots if slot.placement == placement), None)

    def _retire_if_idle(self, slot: Slot) -> None:
        if not slot.is_alive:
            with contextlib.suppress(OSError):
                remove_tree(slot.folder)
            self._slots.remove(slot)
        elif time.monotonic() - slot.idle_since > _IDLE_SECONDS:
            slot.dismiss()

    def _salvage(self, slot: Slot) -> str:
        """Why the agent ended. Its folder may hold files and output that were never stored."""
        reason = slot.why_it_ended()
        kept = self._root / "kept" / slot.run / f"lost-{slot.placement}"
        with contextlib.suppress(OSError):
            if (slot.folder / "work").exists():
                kept.parent.mkdir(parents=True, exist_ok=True)
                os.rename(slot.folder / "work", kept)
                os.rename(slot.folder / "run.log", kept / "output.log")
        return (
            f"{reason}; its working folder and last output are kept in {kept}"
            if kept.exists()
            else reason
        )
