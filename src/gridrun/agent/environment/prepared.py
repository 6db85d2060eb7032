"""An environment that is ready, and the variables that put a script in it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from gridrun.spec.environment import EnvironmentPlan

_STARTUP_FOLDER = os.path.join(os.path.dirname(__file__), "startup")


@dataclass(frozen=True, kw_only=True)
class Prepared:
    plan: EnvironmentPlan
    python: str | None
    packages: dict[str, str] | None = None  # None when they are those of the stored plan
    built_files: Path | None = None  # to copy over each working folder

    settings: dict[str, str | None] = field(default_factory=dict)  # None removes a variable
    prefixes: dict[str, str] = field(default_factory=dict)  # to put first in lists such as PATH
    editable_roots: tuple[str, ...] = ()  # trees whose imports come from the working folder
    julia_project: str | None = None  # relative to the working folder, or absolute

    @classmethod
    def from_caller(cls, plan: EnvironmentPlan) -> Self:
        shimmed = plan.python if plan.behind_shim else None
        return cls(
            plan=plan,
            python=plan.python,
            settings=dict(plan.variables),
            prefixes={"PATH": os.path.dirname(shimmed)} if shimmed else {},
            editable_roots=plan.roots[:1] if plan.editable else (),
        )

    def variables_for(self, working_root: Path, variables: Mapping[str, str]) -> dict[str, str]:
        """All the variables of a script whose copy of the code is at `working_root`. No I/O."""
        result = dict(variables)
        for name in ("PATH", "PYTHONPATH", "JULIA_LOAD_PATH"):
            if result.get(name):
                result[name] = self._search_path(result[name], working_root)
        if self.julia_project is not None:
            result["JULIA_PROJECT"] = str(working_root / self.julia_project)
        elif moved := self._in_copy(result.get("JULIA_PROJECT", ""), working_root):
            result["JULIA_PROJECT"] = moved

        for name, value in self.settings.items():
            if value is None:
                result.pop(name, None)
            else:
                result[name] = value
        for name, value in self.prefixes.items():
            _prepend(result, name, value)
        if self.editable_roots:
            _prepend(result, "PYTHONPATH", _STARTUP_FOLDER)
            result["GRID_CODE_MOVES"] = "\n".join((str(working_root), *self.editable_roots))
        return result

    def _search_path(self, value: str, working_root: Path) -> str:
        """Put the copy of each folder of the tree first. The original serves what was ignored."""
        entries = []
        for entry in value.split(os.pathsep):
            if entry.startswith("..") and self.plan.roots:
                start = os.path.join(self.plan.roots[0], self.plan.start_folder)
                entry = os.path.normpath(os.path.join(start, entry))
            holds_python = entry == os.path.dirname(self.plan.python or "")
            if not holds_python and (moved := self._in_copy(entry, working_root)):
                entries.append(moved)
            entries.append(entry)
        return os.pathsep.join(entries)

    def _in_copy(self, path: str, working_root: Path) -> str | None:
        folder = os.path.join(os.path.normpath(path), "")
        for root in self.plan.roots:
            if folder.startswith(prefix := os.path.join(root, "")):
                return str(working_root / folder.removeprefix(prefix))
        return None


def _prepend(variables: dict[str, str], name: str, value: str) -> None:
    rest = variables.get(name) or (os.defpath if name == "PATH" else "")
    variables[name] = value + os.pathsep + rest if rest else value
