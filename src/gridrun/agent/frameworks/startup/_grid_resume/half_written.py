"""Moves cut-off `checkpoint-N` folders out of the way of Trainer and of `get_last_checkpoint`."""

from __future__ import annotations

import contextlib
import fnmatch
import itertools
import os
import re
from collections.abc import Iterator
from typing import Any

from . import ATTEMPT, OWNER, ROOT, say
from .ledger import Ledger, is_inside, listing, read_all, read_json, write_json

_MARK = ".grid-writing-"
_STATE = "trainer_state.json"
_WEIGHTS = ("*model*.safetensors", "*model*.bin", "*model_states.pt", "*.distcp")
_OPTIMIZER = ("*optimizer*", "*optim_states.pt")


def note_output(ledger: Ledger, args: Any) -> None:
    """Tell later Attempts where the script saves, and what was there before it did."""
    folder = os.path.realpath(args.output_dir)
    place = os.path.relpath(folder, ROOT) if is_inside(folder) else folder
    earlier = [note["before"] for note in notes() if note["folder"] == place]
    note = {
        "folder": place,
        "root": ROOT,
        "attempt": ATTEMPT,
        "before": earlier[0] if earlier else _checkpoints(folder),
        "only_model": bool(getattr(args, "save_only_model", False)),
    }
    write_json(os.path.join(ledger.folder, f"output-{ATTEMPT}.json"), note)


def notes() -> list[dict[str, Any]]:
    return read_all("output-*.json")


@contextlib.contextmanager
def marked(folder: str) -> Iterator[None]:
    """While a folder is written, a file in it says by which Experiment."""
    mark = os.path.join(folder, _MARK + OWNER)
    with contextlib.suppress(OSError):
        os.makedirs(folder, exist_ok=True)
        open(mark, "w").close()
    yield
    with contextlib.suppress(OSError):
        os.remove(mark)


def set_aside() -> None:
    """Look at each output folder from its newest checkpoint down to the first whole one."""
    recorded = {record["path"]: record["files"] for record in read_all("[0-9]*.json")}
    in_use = {note["folder"] for note in notes() if note["attempt"] == ATTEMPT}
    for note in notes():
        output = os.path.join(ROOT, note["folder"])
        for name in [] if note["folder"] in in_use else _checkpoints(output):
            folder = os.path.join(output, name)
            files = listing(folder)
            marks = [file for file in files if file.startswith(_MARK)]
            is_new_here = is_inside(folder) and name not in note["before"]
            if not (marks == [_MARK + OWNER] if marks else is_new_here):
                continue
            expected = None if marks else recorded.get(os.path.relpath(folder, ROOT))
            if _is_whole(folder, set(files), set(expected or ()), note["only_model"]):
                break
            _rename(output, name)


def _checkpoints(output: str) -> list[str]:
    names = os.listdir(output) if os.path.isdir(output) else []
    found = [name for name in names if re.fullmatch(r"checkpoint-[0-9]+", name)]
    return sorted(found, key=lambda name: -int(name.partition("-")[2]))


def _is_whole(folder: str, files: set[str], expected: set[str], only_model: bool) -> bool:
    if read_json(os.path.join(folder, _STATE)) is None:
        return False
    if expected:
        return expected <= files
    kinds = [_WEIGHTS] if only_model else [_WEIGHTS, _OPTIMIZER, ("rng_state*",)]
    return all(any(fnmatch.filter(files, pattern) for pattern in kind) for kind in kinds)


def _rename(output: str, name: str) -> None:
    names = (f"incomplete-{name}" + (f".{n}" if n > 1 else "") for n in itertools.count(1))
    free = next(one for one in names if not os.path.lexists(os.path.join(output, one)))
    folder = os.path.join(output, name)
    with contextlib.suppress(FileNotFoundError):  # another rank was faster
        os.rename(folder, os.path.join(output, free))
        shown = os.path.relpath(folder, ROOT) if is_inside(folder) else folder
        say(f"{shown} was only half written, and is set aside as {free}.")
