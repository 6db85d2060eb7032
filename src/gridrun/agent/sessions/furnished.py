"""Where gridrun's part of a Session's home lies, and what the services are told of its Python."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gridrun.agent.sessions.stage import Stage
from gridrun.spec.wire import decode, encode

OURS = ".grid"


def venv_of(stage: Stage) -> Path:
    return Path(stage.home, OURS, "python")


def commands_of(stage: Stage) -> Path:
    """Written anew at each start. It follows the environment's `bin` on PATH, so installs win."""
    return Path(stage.home, OURS, "bin")


@dataclass(frozen=True, kw_only=True)
class Furnished:
    python: str | None = None  # the Session's own
    version: str = ""  # such as 3.12
    jupyter_folders: tuple[str, ...] = ()  # with kernels and extensions, beside the usual ones

    @classmethod
    def read(cls, stage: Stage) -> Self:
        return decode(Path(stage.folder, "furnished.json").read_bytes(), cls)

    def write(self, stage: Stage) -> None:
        Path(stage.folder, "furnished.json").write_bytes(encode(self))
