"""The way in. Most Experiments need no build, and they pay for none of its imports."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from gridrun.agent.environment.prepared import Prepared
from gridrun.agent.environment.shell import BuildShell
from gridrun.spec.environment import EnvironmentPlan


def prepare_environment(
    plan: EnvironmentPlan,
    *,
    build_start: Sequence[str],
    build_end: Sequence[str],
    run_id: str,
    code_digest: str,
    cache_dir: Path,
    start_folder: str,
    variables: Mapping[str, str],
    restore_code: Callable[[Path], None],
    shell: BuildShell,
) -> Prepared:
    """Return the environment that `plan` asks for, building it unless the cache has it.

    Any number of processes may call this at once. Raises BuildFailed, for every later caller with
    the same `run_id` too. `restore_code` is given an empty folder, and is called only if needed.
    """
    if not (plan.installer or build_start or build_end):
        return Prepared.from_caller(plan)

    from gridrun.agent.environment.cache import build_once
    from gridrun.agent.environment.recipe import Recipe

    recipe = Recipe(
        plan=plan,
        build_start=tuple(build_start),
        build_end=tuple(build_end),
        code_digest=code_digest,
        start_folder=start_folder,
        variables=variables,
        restore_code=restore_code,
    )
    return build_once(recipe, run_id=run_id, cache_dir=cache_dir.absolute(), shell=shell)
