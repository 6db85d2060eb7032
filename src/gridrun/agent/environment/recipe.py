"""All that goes into a build, and the name that its result is cached under."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gridrun.agent.environment.pip_settings import index_settings
from gridrun.client.environment.installed import Distribution
from gridrun.spec.environment import TREE, EnvironmentPlan

if TYPE_CHECKING:
    from gridrun.agent.environment.image import Image

_FORMAT = 1  # Raise it when old cache entries must not be used.

# These differ between the Experiments of one Run, which must share a build.
_PER_EXPERIMENT = re.compile(r"GRID_.*|.*_NUM_THREADS|CUDA_VISIBLE_DEVICES|PWD|OLDPWD|TMPDIR")

# The records of dpkg, apk and rpm. Two images with one Python differ here if their libraries do.
_SYSTEM_FILES = (
    "/etc/os-release",
    "/var/lib/dpkg/status",
    "/lib/apk/db/installed",
    "/var/lib/rpm/rpmdb.sqlite",
    "/var/lib/rpm/Packages",
)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    plan: EnvironmentPlan
    owner: str  # a build may hold what only their secrets could fetch
    base: Mapping[str, Distribution]  # what the machine's Python has, for a portable plan
    build_start: tuple[str, ...]
    build_end: tuple[str, ...]
    code_digest: str
    start_folder: str
    variables: Mapping[str, str]
    files: Mapping[str, str]  # the content behind those variables that are paths
    restore_code: Callable[[Path], None]
    image: "Image | None" = None  # that of the container, if it is built in one

    @property
    def changed_image(self) -> "Image | None":
        """The image, if the build may write to it. Julia's packages land in the home folder."""
        return self.image if self.has_actions or self.plan.installer == "julia" else None

    @property
    def has_actions(self) -> bool:
        return bool(self.build_start or self.build_end)

    @property
    def uses_code(self) -> bool:
        return self.has_actions or self.plan.uses_code

    @property
    def needs_copy_of_code(self) -> bool:
        """Away from the caller's tree, the snapshot is also where local wheels come from."""
        lines = (*self.plan.requirements, *self.plan.constraints)
        return self.uses_code or (self.plan.portable and any(TREE in line for line in lines))

    @property
    def installs_over_base(self) -> bool:
        """Whether the requirements go into an overlay, and not into an empty environment."""
        plan = self.plan
        fits = plan.python is not None and plan.python_request is None
        return plan.portable and plan.installer == "pip" and fits

    def key(self) -> str:
        plan = self.plan
        inputs: list[object] = [_FORMAT, plan.installer, plan.language, self._named_variables()]
        inputs += [self.owner, plan.requirements, plan.constraints, plan.files, plan.stamps]
        if plan.portable:
            inputs += [self._machine()]
        if self.image:
            inputs += [self.image.identity(), self.changed_image and self.image.fingerprint()]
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
        plan = self.plan
        text = "\n".join(
            (*self.build_start, *self.build_end, *plan.requirements, *plan.constraints)
        )
        values = {**self.variables, **self.files}  # Each agent has such a file at another path.
        names = re.findall(r"\$\{?(\w+)", text)
        return {n: values.get(n) for n in names if not _PER_EXPERIMENT.fullmatch(n)}

    def _machine(self) -> list[object]:
        """What tells one image from another, and is the same wherever an image runs."""
        plan = self.plan
        files = [path for path in (*_SYSTEM_FILES, plan.python) if path and os.path.exists(path)]
        stamps = [(status.st_size, int(status.st_mtime)) for status in map(os.stat, files)]
        python = [plan.python, plan.site_folders, plan.packages]
        return [os.uname().machine, self.variables.get("PATH"), files, stamps, python]

    def _julia(self) -> list[str | None]:
        """Packages land in the depot, and are resolved for one version of Julia."""
        folders = os.get_exec_path(self.variables)
        programs = (os.path.join(folder, "julia") for folder in folders)
        program = next(filter(os.path.isfile, programs), None)
        names = ("JULIA_DEPOT_PATH", "JULIAUP_CHANNEL", "HOME")
        return [program and os.path.realpath(program), *map(self.variables.get, names)]
