"""The folders and variables of a build in progress."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gridrun.agent.environment.log import Steps
from gridrun.agent.environment.prepared import Prepared
from gridrun.agent.environment.recipe import Recipe

# Each of these would send an install somewhere other than the environment that is active.
_REDIRECTIONS = (
    *("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON", "PIP_REQUIRE_VIRTUALENV"),
    *("UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_PROJECT_ENVIRONMENT"),
)


@dataclass
class Workshop:
    recipe: Recipe
    folder: Path
    steps: Steps
    prepared: Prepared  # so far

    @property
    def code(self) -> Path:
        return self.folder / "code"

    @property
    def conda_for_actions(self) -> Path:
        """Where `conda install` in an action lands, in place of the caller's environment."""
        return self.folder / "conda-for-actions"

    @property
    def project(self) -> Path:
        """Where the dependency file belongs."""
        name = self.recipe.plan.dependency_file
        if name is None or os.path.isabs(name):
            return self.folder / "project"
        return (self.code / name).parent

    def variables(self) -> dict[str, str]:
        plan = self.recipe.plan
        given = {k: v for k, v in self.recipe.variables.items() if k not in _REDIRECTIONS}
        roots = plan.roots[:1] if plan.editable and self.recipe.uses_code else ()
        variables = replace(self.prepared, editable_roots=roots).variables_for(self.code, given)
        return variables | plan.variables | {"PIP_USER": "0", "PYTHONUNBUFFERED": "1"}

    def run(self, what: str, argv: Sequence[str | Path], env: dict[str, str] | None = None) -> None:
        self.project.mkdir(parents=True, exist_ok=True)
        self.steps.run(what, list(map(str, argv)), cwd=self.project, env=env or self.variables())

    def write_carried_files(self) -> None:
        """Write those that the copy lacks, as it does a file that is ignored or outside it."""
        self.project.mkdir(parents=True, exist_ok=True)
        for name, text in self.recipe.plan.files.items():
            if not (path := self.project / os.path.basename(name)).exists():
                path.unlink(missing_ok=True)  # a link that leads nowhere
                path.write_text(text, encoding="utf-8")

    def set(self, **settings: str | None) -> None:
        self.prepared = replace(self.prepared, settings=self.prepared.settings | settings)

    def put_first(self, name: str, folder: str | Path) -> None:
        earlier = self.prepared.prefixes.get(name)
        value = f"{folder}{os.pathsep}{earlier}" if earlier else str(folder)
        self.prepared = replace(self.prepared, prefixes=self.prepared.prefixes | {name: value})

    def use_python(self, prefix: Path) -> None:
        self.prepared = replace(self.prepared, python=str(prefix / "bin" / "python"))
        self.set(PYTHONHOME=None)
