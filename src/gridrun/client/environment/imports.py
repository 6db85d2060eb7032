"""Find which installed packages a project imports."""

import ast
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from gridrun.client.environment.installed import Distribution

_NOT_SOURCE = {"build", "dist", "__pycache__", "node_modules", "site-packages", "grid_artifacts"}


def imported_packages(
    folder: Path, installed: dict[str, Distribution]
) -> tuple[set[str], set[str]]:
    """The distributions that the code imports, and the modules that none of them provides."""
    sources = list(_sources(folder))
    own = {part for path in sources for part in path.relative_to(folder).with_suffix("").parts}
    providers = _providers(installed)
    names, unknown = set(), set()
    for path in sources:
        for module in _imports(path):
            top = module.partition(".")[0]
            if top in sys.stdlib_module_names or _is_own(
                top, (path.parent, folder, folder / "src")
            ):
                continue
            if found := _provider(module, providers):
                names.add(found)
            elif top not in own and top not in providers:
                unknown.add(top)
    return names, unknown


def _sources(root: Path) -> Iterator[Path]:
    for folder, inner, names in os.walk(root):
        if folder != str(root) and ("pyvenv.cfg" in names or "conda-meta" in inner):
            inner.clear()
            continue
        inner[:] = [name for name in inner if name[0] != "." and name not in _NOT_SOURCE]
        yield from (Path(folder, name) for name in names if name.endswith(".py"))


def _imports(path: Path) -> Iterator[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _is_own(name: str, folders: tuple[Path, ...]) -> bool:
    """A folder with no __init__.py, such as wandb's logs, does not hide an installed package."""
    return any(
        os.path.isfile(folder / f"{name}.py") or os.path.isfile(folder / name / "__init__.py")
        for folder in folders
    )


def _providers(installed: dict[str, Distribution]) -> dict[str, set[str]]:
    """The distributions that have files in each package, by its dotted name."""
    providers: dict[str, set[str]] = {}
    for name, distribution in installed.items():
        record = _lines(Path(distribution.location, "RECORD"))
        files = [line.partition(",")[0] for line in record]
        modules = [file.partition(".")[0] for file in files if file.endswith((".py", ".so"))]
        for module in modules + _lines(Path(distribution.location, "top_level.txt")):
            parts = module.split("/")
            for length in range(1, len(parts) + 1):
                providers.setdefault(".".join(parts[:length]), set()).add(name)
    return providers


def _provider(module: str, providers: dict[str, set[str]]) -> str | None:
    """Many distributions share a namespace such as `google`, so the longest match decides."""
    while module and module not in providers:
        module = module.rpartition(".")[0]
    return min(providers[module], key=lambda name: (len(name), name)) if module else None


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8", errors="replace").splitlines()
    except OSError:
        return []
