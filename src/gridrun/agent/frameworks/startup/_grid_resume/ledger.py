"""Which checkpoints belong to which call of fit() or train(), and whether they are whole.

    .grid_resume/EXPERIMENT_ID/COMMAND-REPEAT/CALL/N.json    written after checkpoint N
    .grid_resume/EXPERIMENT_ID/COMMAND-REPEAT/CALL/N/        the checkpoint, if it is ours

A checkpoint without a record is never resumed from, so neither is one that came with the code or
that another Experiment wrote.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import glob
import hashlib
import itertools
import json
import os
import shutil
import sys
from typing import Any

from . import ATTEMPT, OWNER, ROOT, notice, say, tolerating

HOME = os.path.join(ROOT, ".grid_resume", OWNER)
# A sync can catch the newest checkpoint in part.
_KEPT = 2
_calls = itertools.count(1)
_unfinished: set[str] = set()
_leaders: set[int] = set()


class Ledger:
    """The checkpoints of one call. Every rank has one, and only the leader's writes."""

    def __init__(self) -> None:
        self.folder = os.path.join(_process_folder(), str(next(_calls)))
        self._serial = max(_serials(self.folder), default=0)

    def newest(self, is_leader: bool) -> dict[str, Any] | None:
        """The record of the newest whole checkpoint, with its `path` on this machine."""
        for serial in _serials(self.folder):
            record = read_json(os.path.join(self.folder, f"{serial}.json"))
            if record is None:
                continue
            path = os.path.join(ROOT, record["path"])
            if record["files"] and record["files"].items() <= listing(path).items():
                return {**record, "path": path}
            if is_leader and path.startswith(self.folder) and os.path.exists(path):
                say(f"Passed over the checkpoint of step {record['step']}, which is not whole.")
        if is_leader and ATTEMPT > 1:
            say("This training has no checkpoint from an earlier Attempt, and starts afresh.")
        return None

    def next_place(self) -> str:
        self._serial += 1
        return os.path.join(self.folder, str(self._serial))

    def record(self, path: str, step: int, **facts: Any) -> None:
        """Vouch for the checkpoint that was written since `next_place`, and drop older ones."""
        record = {"path": os.path.relpath(path, ROOT), "files": listing(path), "step": step}
        write_json(os.path.join(self.folder, f"{self._serial}.json"), {**record, **facts})
        kept = {True: 0, False: 0}
        for serial in _serials(self.folder):
            place = os.path.join(self.folder, str(serial))
            is_ours, is_recorded = os.path.isdir(place), os.path.exists(place + ".json")
            kept[is_ours] += is_recorded
            if kept[is_ours] > _KEPT or not is_recorded:
                with contextlib.suppress(FileNotFoundError):
                    os.remove(place + ".json")
                shutil.rmtree(place, ignore_errors=True)

    def begin(self, is_leader: bool) -> None:
        _unfinished.add(self.folder)
        if is_leader:
            _leaders.add(os.getpid())

    def end(self) -> None:
        _unfinished.discard(self.folder)
        notice.keep_listening()


def listing(folder: str) -> dict[str, list[int]]:
    """Each file's size and time of change, which a restored working folder keeps."""
    found = {}
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            with contextlib.suppress(FileNotFoundError):
                status = os.stat(path)
                found[os.path.relpath(path, folder)] = [status.st_size, status.st_mtime_ns // 10**6]
    return found


def is_inside(path: str) -> bool:
    return os.path.join(os.path.realpath(path), "").startswith(os.path.join(ROOT, ""))


def moved(path: Any, old_root: str) -> Any:
    """Where a path that an earlier Attempt wrote down lies in this working folder."""
    if isinstance(path, str) and path.startswith(os.path.join(old_root, "")):
        return ROOT + path[len(old_root) :]
    return path


def read_all(pattern: str) -> list[dict[str, Any]]:
    """The readable files of this name, from all calls of this Experiment."""
    paths = glob.glob(os.path.join(glob.escape(HOME), "*", "*", pattern))
    return [content for content in map(read_json, sorted(paths)) if content is not None]


def read_json(path: str) -> dict[str, Any] | None:
    try:
        with open(path, encoding="utf-8") as file:
            content = json.load(file)
    except (OSError, ValueError):
        return None
    return content if isinstance(content, dict) else None


def write_json(path: str, content: dict[str, Any]) -> None:
    text = json.dumps(content, default=float)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path + ".new", "w", encoding="utf-8") as file:
        file.write(text)
    os.replace(path + ".new", path)


def _serials(folder: str) -> list[int]:
    names = os.listdir(folder) if os.path.isdir(folder) else []
    stems = {name.partition(".")[0] for name in names}
    return sorted((int(stem) for stem in stems if stem.isdecimal()), reverse=True)


@functools.lru_cache(maxsize=1)
def _process_folder() -> str:
    """The same in each Attempt and on each rank, and another for each command of a shell script."""
    # Lightning starts further ranks itself, at times with other arguments.
    name = os.environ.get("GRID_RESUME_COMMAND") if "LOCAL_RANK" in os.environ else None
    if not name:
        words = [os.path.basename(sys.argv[0]), *sys.argv[1:]]
        text = "\0".join(word for word in words if not word.startswith("--local_rank="))
        for variable in ("GRID_DATASTORES", "GRID_SCRATCH", "GRID_RESUME_ROOT"):
            text = text.replace(os.environ.get(variable) or ROOT, variable)
        command = hashlib.sha256(os.fsencode(text.replace(ROOT, "GRID_RESUME_ROOT"))).hexdigest()
        names = (f"{command[:12]}-{repeat}" for repeat in itertools.count(1))
        name = next(one for one in names if not os.path.exists(_end_mark(os.path.join(HOME, one))))
        os.environ["GRID_RESUME_COMMAND"] = name
    folder = os.path.join(HOME, name)
    atexit.register(_clear_away, folder)
    return folder


def _end_mark(folder: str) -> str:
    return f"{folder}.ended-in-attempt-{ATTEMPT}"


def _clear_away(folder: str) -> None:
    has_crashed = hasattr(sys, "last_value")
    if os.getpid() not in _leaders or _unfinished or notice.came or has_crashed:
        return
    with tolerating(f"Could not remove {folder}"):
        shutil.rmtree(folder, ignore_errors=True)
        if os.getpgrp() != os.getpid():
            # A shell may run the same command again, and that one needs checkpoints of its own.
            os.makedirs(HOME, exist_ok=True)
            open(_end_mark(folder), "w").close()
        with contextlib.suppress(OSError):
            os.rmdir(HOME)
            os.rmdir(os.path.dirname(HOME))
