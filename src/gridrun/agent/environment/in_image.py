"""A build in a container, whose cache outlives it and is shared with its owner's others."""

import contextlib
from dataclasses import replace
from pathlib import Path

from gridrun.agent.environment import bounded
from gridrun.agent.environment.cache import build_once
from gridrun.agent.environment.prepared import Prepared
from gridrun.agent.environment.recipe import Recipe
from gridrun.agent.environment.shell import BuildShell
from gridrun.client.environment.interpreter import find_python
from gridrun.snapshots.cache import CacheEntry

# An environment needs its own entry, and maybe a Python, until the container ends.
_held = contextlib.ExitStack()


def build_in_image(recipe: Recipe, *, run_id: str, cache_dir: Path, shell: BuildShell) -> Prepared:
    def tick() -> None:
        shell.pause(0)

    downloads, pythons = (CacheEntry(cache_dir / name) for name in ("downloads", "pythons"))
    folders = {"UV_CACHE_DIR": downloads.content, "UV_PYTHON_INSTALL_DIR": pythons.content}
    recipe = replace(
        recipe, variables={k: str(v) for k, v in folders.items()} | {**recipe.variables}
    )
    entry = CacheEntry(cache_dir / recipe.key())
    for needed in (entry, pythons):
        _held.enter_context(needed.in_use(tick))
    limit = bounded.limit_of(cache_dir, recipe.variables)
    is_new = not (entry.folder / "ready.json").exists()
    try:
        with downloads.in_use(tick):
            if is_new:
                bounded.trim(cache_dir, limit)
            prepared = build_once(recipe, run_id=run_id, cache_dir=cache_dir, shell=shell)
    finally:
        if is_new:
            for changed in (entry, downloads, pythons):
                bounded.measure(changed)
            bounded.trim(cache_dir, limit)
    if prepared.python is None and (python := find_python(Path("/"), recipe.variables)):
        return replace(prepared, python=python.executable)  # which an action installed
    return prepared
