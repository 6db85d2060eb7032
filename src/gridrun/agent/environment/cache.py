"""Build each environment once, however many processes ask for it.

CACHE/KEY/lock          held by the one that builds; the kernel frees it if that one dies
CACHE/KEY/build.log     the output of the latest build
CACHE/KEY/ready.json    written last, and names the folder that is complete
CACHE/KEY/failed-RUN    why the build failed for that Run, and its output
CACHE/KEY/build-RANDOM  new for each try, since a killed one's children may still be writing
CACHE/KEY/changed.tar   with removed.json, what the build did to a container's own file system
"""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from gridrun.agent.environment.log import Replay, tail_of
from gridrun.agent.environment.prepared import Prepared
from gridrun.agent.environment.recipe import Recipe
from gridrun.agent.environment.shell import BuildFailed, BuildShell
from gridrun.spec.environment import EnvironmentPlan

_POLL_SECONDS = 0.1


def build_once(recipe: Recipe, *, run_id: str, cache_dir: Path, shell: BuildShell) -> Prepared:
    entry = cache_dir / recipe.key()
    failure = entry / f"failed-{hashlib.sha256(run_id.encode()).hexdigest()[:20]}"
    replay = Replay(entry / "build.log", shell)
    try:
        if not (prepared := _load(entry, recipe.plan)):
            _raise_if_failed(failure, replay)
            cache_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            entry.mkdir(mode=0o700, exist_ok=True)
            with _locked(entry / "lock", shell, replay):
                if not (prepared := _load(entry, recipe.plan)):
                    _raise_if_failed(failure, replay)
                    return _build(recipe, entry, failure, shell)
        if not replay.started:
            shell.say(f"Using the environment cached in {entry}. Its build said:")
        replay.finish()
        if image := recipe.changed_image:
            image.apply_changes(entry)
        return prepared
    except OSError as error:
        raise BuildFailed(f"Cannot build the environment in {cache_dir}: {error}") from error


@contextmanager
def _locked(path: Path, shell: BuildShell, replay: Replay) -> Iterator[None]:
    with open(path, "a") as lock:
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if not replay.started:
                    shell.say("Another Experiment is building this environment. Its build says:")
                    replay.started = True
                shell.pause(_POLL_SECONDS)
                replay.catch_up()
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # Closing is not enough if a fork holds a copy.


def _build(recipe: Recipe, entry: Path, failure: Path, shell: BuildShell) -> Prepared:
    import shutil

    from gridrun.agent.environment.build import build
    from gridrun.agent.environment.log import Steps

    (entry / "ready.json").unlink(missing_ok=True)
    for abandoned in entry.glob("build-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    log = entry / "build.log"
    log.unlink(missing_ok=True)
    log.touch()
    folder = entry / f"build-{os.urandom(4).hex()}"
    folder.mkdir()
    try:
        prepared = build(recipe, folder.resolve(), Steps(log, shell))
        if image := recipe.changed_image:
            image.save_changes(entry)
        stored = asdict(replace(prepared, plan=EnvironmentPlan())) | {"plan": None}
        _write(entry / "ready.json", {"folder": folder.name, "prepared": stored})
    except BaseException as error:
        shutil.rmtree(folder, ignore_errors=True)
        if isinstance(error, BuildFailed):
            _write(failure, {"reason": str(error), "output": tail_of(log)})
        raise
    return _for_plan(prepared, recipe.plan)


def _load(entry: Path, plan: EnvironmentPlan) -> Prepared | None:
    try:
        ready = json.loads((entry / "ready.json").read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    stored = ready["prepared"]
    # Its Python is a link, which breaks when the one that it was made from is removed.
    parts = (entry / ready["folder"], stored["python"], stored["built_files"])
    if not all(os.path.exists(part) for part in parts if part):
        return None
    stored |= {
        "plan": plan,
        "built_files": stored["built_files"] and Path(stored["built_files"]),
        "editable_roots": tuple(stored["editable_roots"]),
    }
    return _for_plan(Prepared(**stored), plan)


def _for_plan(prepared: Prepared, plan: EnvironmentPlan) -> Prepared:
    """Add what is not in the key, and so may differ between the Runs that share an entry."""
    caller = Prepared.from_caller(plan)
    if prepared.python is None:
        prepared = replace(
            prepared, python=caller.python, prefixes=caller.prefixes | prepared.prefixes
        )
    return replace(
        prepared,
        settings=prepared.settings | caller.settings,
        editable_roots=prepared.editable_roots + caller.editable_roots,
    )


def _raise_if_failed(failure: Path, replay: Replay) -> None:
    try:
        record = json.loads(failure.read_bytes())
    except (FileNotFoundError, ValueError):
        return
    replay.finish(record["output"])
    raise BuildFailed(record["reason"])


def _write(path: Path, record: object) -> None:
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(record, default=str))
    draft.replace(path)
