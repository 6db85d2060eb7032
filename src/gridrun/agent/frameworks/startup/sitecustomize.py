"""Hook a training library at the moment that the script imports it, and do nothing until then."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing typing would slow every script's start
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_FOLDER = os.path.dirname(__file__)
_HOOKS = {
    "lightning.pytorch": "lightning",
    "pytorch_lightning": "lightning",
    "transformers.trainer": "hugging_face",
}


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name == "_grid_resume":
            from importlib.machinery import PathFinder

            return PathFinder.find_spec(name, [_FOLDER])
        if name not in _HOOKS:
            return None
        finders: list[Any] = sys.meta_path
        for finder in finders[finders.index(_Finder) + 1 :]:
            spec: ModuleSpec | None = getattr(finder, "find_spec", _no_spec)(name, path, target)
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


def _no_spec(*_: object) -> None:
    return None


class _Loader:
    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        module.__loader__ = self._real
        if module.__spec__ is not None:
            module.__spec__.loader = self._real
        self._real.exec_module(module)
        try:
            __import__(f"_grid_resume.{_HOOKS[name]}", fromlist=["install"]).install(module)
        except Exception as error:
            print(
                f"[grid] Cannot hook this version of {name} ({error!r}). "
                "The script runs on, but is not saved or resumed for you.",
                file=sys.stderr,
            )


def _run_hidden_sitecustomize() -> None:
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
    if os.environ.get("GRID_RESUME_ROOT"):
        sys.meta_path.insert(0, _Finder)
    _run_hidden_sitecustomize()
