"""What installed packages need of each other."""

import importlib.metadata
from collections.abc import Collection, Iterable

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

# ipykernel does without it. It would listen on ports of the machine.
DEBUGGER = ("debugpy",)


def with_dependencies(wanted: Iterable[str], *, without: Collection[str] = ()) -> list[str]:
    """The names of those that are installed. What only `without` needs is left out with it."""
    todo = [Requirement(line) for line in wanted]
    seen: set[tuple[str, str]] = set()
    while todo:
        one = todo.pop()
        name = canonicalize_name(one.name)
        for extra in () if name in without else ("", *one.extras):
            if (name, extra) in seen:
                continue
            try:
                needs = map(Requirement, importlib.metadata.requires(name) or ())
            except importlib.metadata.PackageNotFoundError:
                continue
            seen.add((name, extra))
            todo += [n for n in needs if not n.marker or n.marker.evaluate({"extra": extra})]
    return sorted({name for name, _ in seen})
