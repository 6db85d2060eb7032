"""The arguments and the variables of one Attempt's script, with this machine's paths in them."""

import os
from collections.abc import Mapping

from gridrun.agent.bench import Bench
from gridrun.agent.command import experiment_variables
from gridrun.agent.launchers.plan import with_grace
from gridrun.agent.workspace import Workspace
from gridrun.spec.datastores import with_paths
from gridrun.spec.protocol import Assignment, Briefing
from gridrun.spec.run import RunSpec


def script_args(
    spec: RunSpec, assignment: Assignment, bench: Bench, workspace: Workspace
) -> list[str]:
    paths = {
        spelling: os.path.normpath(workspace.start / one.path)
        for one in spec.datastores
        for spelling in one.spellings
    }
    args = [*assignment.args, *(spec.recovery.resume_args if assignment.attempt > 1 else ())]
    return [bench.relocated(with_paths(arg, paths)) for arg in args]


def script_variables(
    prepared: Mapping[str, str],
    briefing: Briefing,
    assignment: Assignment,
    placement: str,
    bench: Bench,
    workspace: Workspace,
) -> dict[str, str]:
    """`prepared` holds the Briefing's variables, as the Run's environment has changed them."""
    spec = briefing.spec
    asked = {
        key: value
        for key, value in spec.env.items()
        if key in spec.environment.variables and value is not None
    }
    env = experiment_variables({**prepared, **asked}, briefing, assignment, placement)
    if spec.scratch_path:
        env["GRID_SCRATCH"] = os.path.normpath(workspace.start / bench.relocated(spec.scratch_path))
    if bench.datastores_folder:
        env["GRID_DATASTORES"] = bench.datastores_folder
    env = with_grace(env, spec.grace)
    if spec.recovery.auto_resume:
        from gridrun.agent.frameworks import with_resume_hooks

        env = with_resume_hooks(env, working_root=workspace.root, attempt=assignment.attempt)
    return env
