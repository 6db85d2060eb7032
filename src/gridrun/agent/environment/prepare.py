"""The way in. Most Experiments need no build, and they pay for none of its imports."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gridrun.agent.environment.prepared import Prepared
from gridrun.agent.environment.shell import BuildShell
from gridrun.spec.environment import EnvironmentPlan

if TYPE_CHECKING:
    from gridrun.agent.environment.image import Image
    from gridrun.client.environment.installed import Distribution


def prepare_environment(
    plan: EnvironmentPlan,
    *,
    build_start: Sequence[str],
    build_end: Sequence[str],
    run_id: str,
    owner: str,
    code_digest: str,
    cache_dir: Path,
    start_folder: str,
    variables: Mapping[str, str],
    files: Mapping[str, str],
    restore_code: Callable[[Path], None],
    shell: BuildShell,
    image: "Image | None" = None,
) -> Prepared:
    """Return the environment that `plan` asks for, building it unless the cache has it.

    Any number of processes may call this at once. Raises BuildFailed, for every later caller with
    the same `run_id` too. `restore_code` is given an empty folder, and is called only if needed.
    `files` holds the content of each file that one of `variables` is the path of.
    `image` is given in a container.
    """
    base: Mapping[str, Distribution] = {}
    if plan.portable:
        from gridrun.agent.environment.machine import fit_to_machine

        plan, base = fit_to_machine(plan, variables, shell)
    if not (plan.installer or build_start or build_end):
        return replace(Prepared.from_caller(plan), packages=plan.packages if base else None)

    from gridrun.agent.environment.cache import build_once
    from gridrun.agent.environment.recipe import Recipe

    if plan.portable and image is None:
        variables = {**_uv_folders(cache_dir.absolute(), owner), **variables}
    recipe = Recipe(
        plan=plan,
        owner=owner,
        base=base,
        build_start=tuple(build_start),
        build_end=tuple(build_end),
        code_digest=code_digest,
        start_folder=start_folder,
        variables=variables,
        files=files,
        restore_code=restore_code,
        image=image,
    )
    if image is not None:
        from gridrun.agent.environment.in_image import build_in_image

        return build_in_image(recipe, run_id=run_id, cache_dir=cache_dir, shell=shell)
    return build_once(recipe, run_id=run_id, cache_dir=cache_dir.absolute(), shell=shell)


def _uv_folders(cache_dir: Path, owner: str) -> dict[str, str]:
    """uv's own are under HOME, which may be read-only, gone with the agent, or everyone's."""
    import hashlib

    folder = cache_dir / f"uv-{hashlib.sha256(owner.encode()).hexdigest()[:20]}"
    return {"UV_CACHE_DIR": str(folder / "cache"), "UV_PYTHON_INSTALL_DIR": str(folder / "python")}
