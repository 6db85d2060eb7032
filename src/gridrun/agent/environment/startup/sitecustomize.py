"""Make editable installs import from an Experiment's copy of the code.

The script's own Python (3.8 or later) runs this as it starts, after its .pth files. Putting the
copy on PYTHONPATH would not do: every folder in it would shadow the standard library and installed
packages, and a package whose folder has another name would not be found.

GRID_CODE_MOVES holds the copy, then each tree that it stands for, one a line.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

_COPY, *_TREES = os.environ.get("GRID_CODE_MOVES", "").split("\n")
_originals: dict[str, str] = {}


class _LeftOutFinder:
    """Finds the submodules that a snapshot ignores: compiled extensions, a generated version."""

    @staticmethod
    def find_spec(name: str, path: list[str] | None, target: object = None) -> ModuleSpec | None:
        folders = [
            original + folder[len(moved) :]
            for folder in path or ()
            for moved, original in _originals.items()
            if _within(str(folder), moved)
        ]
        return PathFinder.find_spec(name, folders) if folders else None


def _within(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def _moved(path: str) -> str:
    """The same place in the copy, if the copy has it."""
    real = os.path.realpath(path)
    if not os.path.isabs(path) or _within(real, os.path.realpath(_COPY)):
        return path
    if os.path.basename(real).startswith("__editable__."):
        real = _linked_folder(real)
    for tree in sorted(_TREES, key=len, reverse=True):
        if _within(real, tree):
            moved = os.path.normpath(os.path.join(_COPY, os.path.relpath(real, tree)))
            # setuptools names a lone module without its suffix.
            if os.path.exists(moved) or os.path.exists(moved + ".py"):
                _originals[moved] = real
                if os.path.isfile(moved):
                    _originals[os.path.dirname(moved)] = os.path.dirname(real)
                return moved
    return path


def _linked_folder(links: str) -> str:
    """The source folder that setuptools' strict mode mirrors in a tree of links."""
    for folder, _, names in os.walk(links):
        for name in names:
            link = os.path.join(folder, name)
            tail, target = link[len(links) :], os.path.realpath(link)
            if target != link and target.endswith(tail):
                return target[: -len(tail)]
    return links


def _move_imports() -> None:
    given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    sys.path[:] = [entry if entry in given else _moved(entry) for entry in sys.path]
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable___"):  # setuptools
            tables = [getattr(module, "MAPPING", {}), getattr(module, "NAMESPACES", {})]
        elif name == "editables.redirector":  # Hatch and PDM
            tables = [getattr(module.RedirectingFinder, "_redirections", {})]
        else:
            continue
        for table in tables:
            for key, place in table.items():
                table[key] = _moved(place) if isinstance(place, str) else list(map(_moved, place))
    sys.meta_path.append(_LeftOutFinder)  # type: ignore[arg-type]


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
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    _move_imports()
    _run_hidden_sitecustomize()
