"""Runs with an image: Podman or Docker, and the slot of a container."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from gridrun.backends.base import Observation, Phase
from gridrun.backends.local.slots import Slot
from gridrun.spec import hosting
from gridrun.spec.errors import GridError, Refused
from gridrun.spec.protocol import Launch
from gridrun.spec.wire import decode, encode


def find_engine(variables: Mapping[str, str]) -> str:
    if sys.platform != "linux":
        raise Refused(
            "--image and --dockerfile need Linux on `local`. Leave them out, or use a cluster."
        )
    for name in ("podman", "docker"):
        if found := shutil.which(name, path=variables.get("PATH")):
            return os.path.abspath(found)
    raise Refused(
        "--image and --dockerfile need Podman or Docker, and the server's PATH has neither. "
        "Install one and run `grid server stop`, or use a cluster."
    )


def built_image(run: str) -> str:
    return f"localhost/gridrun-run:{run}"


def build_command(engine: str, dockerfile: str, image: str) -> tuple[str, ...]:
    # Podman's own format has no SHELL, which conda's and NVIDIA's Dockerfiles use.
    own = ["--format=docker"] if os.path.basename(engine) == "podman" else []
    options = ["--force-rm", "--network=host", *own]
    return (engine, "build", *options, f"--file=./{dockerfile}", f"--tag={image}", ".")


def remove_built_image(run: str, variables: Mapping[str, str]) -> None:
    """In the background. It goes by name, so another Run that came to the same image keeps it."""
    with contextlib.suppress(GridError, OSError):
        _start([find_engine(variables), "rmi", built_image(run)], variables)


class ContainerSlot(Slot):
    """Its process is the host of one container, for one Launch."""

    _clearing: "subprocess.Popen[bytes] | None" = None

    @staticmethod
    def arguments(folder: Path, kept: Path, cache: Path) -> Sequence[str | Path]:
        return (hosting.MODULE, folder, cache)

    def host(self, launch: Launch, order: hosting.Order) -> None:
        try:
            (self.folder / hosting.ORDER).write_bytes(encode(order))
            self.send(launch)
        finally:
            self.dismiss()

    def kill(self) -> None:
        """With the engine's command, which might yet start the container."""
        if self._pid and self.is_alive:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._pid, signal.SIGKILL)

    def clear_container(self, variables: Mapping[str, str]) -> bool:
        """For a host that has ended. True once its container is gone."""
        if self._clearing is None and not (self.folder / hosting.CLEARED).exists():
            argv = [sys.executable, "-P", "-m", hosting.MODULE, str(self.folder)]
            with contextlib.suppress(OSError):
                self._clearing = _start(argv, variables)
        return self._clearing is None or self._clearing.returncode is not None

    def ending(self) -> Observation:
        try:
            ending = decode((self.folder / hosting.ENDING).read_bytes(), hosting.Ending)
        except (OSError, GridError):
            return Observation(Phase.ENDED, self.why_it_ended())
        return Observation(Phase.ENDED, ending.reason, ending.cause)


def _start(argv: Sequence[str], variables: Mapping[str, str]) -> "subprocess.Popen[bytes]":
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(
        argv, env=variables, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True
    )
    threading.Thread(target=process.wait, daemon=True).start()
    return process
