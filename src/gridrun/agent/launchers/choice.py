"""Which launcher a command gets, if any. Pure."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from gridrun.spec.run import RunSpec

_PYTHON = re.compile(r"python[0-9.]*")
_LAUNCHERS_BY_NAME = {
    "torchrun": "torchrun",
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torchrun",
    "accelerate": "accelerate",
    "accelerate-launch": "accelerate",
    "accelerate.commands.launch": "accelerate",
    "accelerate.commands.accelerate_cli": "accelerate",
    "deepspeed": "deepspeed",
    "deepspeed.launcher.runner": "deepspeed",
}
_FLAGS_WITH_A_VALUE = ("-W", "-X", "--check-hash-based-pycs")
_PROCESSES = re.compile(r" --(?:nproc[_-]per[_-]node|num[_-]processes|num_gpus)[= ](\d{1,4})\b")
_WITHOUT_TORCH = ("tensorflow", "julia")


class PythonCall(NamedTuple):
    flags: list[str]  # the interpreter's own
    is_module: bool
    words: list[str]  # the script or the module, and its arguments


class Choice(NamedTuple):
    launcher: str
    is_default: bool


def python_call(argv: Sequence[str]) -> PythonCall | None:
    """None unless `argv` has Python run a script or a module."""
    if not _PYTHON.fullmatch(os.path.basename(argv[0])):
        return None
    at = 1
    while at < len(argv):
        word, flags, rest = argv[at], list(argv[1:at]), list(argv[at + 1 :])
        if word == "-" or word.startswith("-c"):
            break
        if word.startswith("-m"):
            words = rest if word == "-m" else [word[2:], *rest]
            return PythonCall(flags, True, words) if words else None
        if not word.startswith("-"):
            return PythonCall(flags, False, [word, *rest])
        at += 2 if word in _FLAGS_WITH_A_VALUE else 1
    return None


def own_launcher(argv: Sequence[str]) -> tuple[str, int] | None:
    """The launcher that the command itself is, and where in `argv` its options begin."""
    call = python_call(argv)
    if call and not call.is_module:
        return None
    name = call.words[0] if call else os.path.basename(argv[0])
    start = len(argv) - len(call.words) + 1 if call else 1
    if (launcher := _LAUNCHERS_BY_NAME.get(name)) is None:
        return None
    if launcher == "accelerate" and not name.endswith("launch"):
        return (launcher, start + 1) if list(argv[start : start + 1]) == ["launch"] else None
    return launcher, start


def own_processes(argv: Sequence[str]) -> int:
    """How many processes the command starts, if it is a launcher and says so."""
    asked = own_launcher(argv) and _PROCESSES.search(" ".join(argv))
    return int(asked[1]) if asked else 1


def choose(spec: RunSpec, argv: Sequence[str]) -> Choice | None:
    """A one-node script is left alone however many GPUs it has: it may well drive them itself."""
    if spec.launcher == "none" or own_launcher(argv):
        return None
    if spec.launcher is not None:
        return Choice(spec.launcher, is_default=False)
    launches_itself = spec.framework == "lightning" or is_without_torch(spec)
    if wants_several(spec) and python_call(argv) and not launches_itself:
        return Choice("torchrun", is_default=True)
    return None


def wants_several(spec: RunSpec) -> bool:
    return spec.needs.nodes > 1 or (spec.procs_per_node or 1) > 1


def is_without_torch(spec: RunSpec) -> bool:
    return (spec.framework or "").startswith(_WITHOUT_TORCH) or spec.script.endswith(".jl")
