"""All that goes into a build, and the name that its result is cached under."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from gridrun.agent.environment.pip_settings import index_settings
from gridrun.spec.environment import EnvironmentPlan

_FORMAT = 1  # Raise it when old cache entries must not be used.

# These differ between the Experiments of one Run, which must share a build.
_PER_EXPERIMENT = re.compile(r"GRID_.*|.*_NUM_THREADS|CUDA_VISIBLE_DEVICES|PWD|OLDPWD|TMPDIR")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    plan: EnvironmentPlan
    build_start: tuple[str, ...]
    build_end: tuple[str, ...]
    code_digest: str
    start_folder: str
    variables: Mapping[str, str]
    restore_code: Callable[[Path], None]

    @property
    def has_actions(self) -> bool:
        return bool(self.build_start or self.build_end)

    @property
    def uses_code(self) -> bool:
        return self.has_actions or self.plan.uses_code

    def key(self) -> str:
        plan = self.plan
        inputs: list[object] = [_FORMAT, plan.installer, plan.language, self._named_variables()]
        inputs += [plan.requirements, plan.constraints, plan.files, plan.stamps]
        if plan.installer != "conda":
            base = plan.python and os.path.realpath(plan.python)
            inputs += [plan.python_request or (base, plan.python_version)]
        if plan.installer != "pip" and self.has_actions:
            inputs += [plan.python, plan.site_folders, plan.packages]
        if plan.installer in ("pip", "conda"):
            inputs += [index_settings(self.variables, plan.python).fingerprint()]
        if plan.installer == "julia":
            inputs += [plan.dependency_file, self._julia()]
        if self.uses_code:
            inputs += [self.code_digest, plan.dependency_file]
        if self.has_actions:
            inputs += [self.build_start, self.build_end, self.start_folder, plan.variables]
        return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:20]

    def _named_variables(self) -> dict[str, str | None]:
        text = "\n".join((*self.build_start, *self.build_end, *self.plan.requirements))
        names = re.findall(r"\$\{?(\w+)", text)
        return {n: self.variables.get(n) for n in names if not _PER_EXPERIMENT.fullmatch(n)}

    def _julia(self) -> list[str | None]:
        """Packages land in the depot, and are resolved for one version of Julia."""
        folders = os.get_exec_path(self.variables)
        programs = (os.path.join(folder, "julia") for folder in folders)
        program = next(filter(os.path.isfile, programs), None)
        names = ("JULIA_DEPOT_PATH", "JULIAUP_CHANNEL", "HOME")
        return [program and os.path.realpath(program), *map(self.variables.get, names)]
