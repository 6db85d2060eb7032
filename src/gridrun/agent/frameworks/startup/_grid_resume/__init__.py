"""What the hooks of all libraries share."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

ROOT = os.path.realpath(os.environ["GRID_RESUME_ROOT"])
ATTEMPT = int(os.environ["GRID_RESUME_ATTEMPT"])
INTERVAL_SECONDS = float(os.environ["GRID_RESUME_SECONDS"])
OWNER = os.environ.get("GRID_EXPERIMENT_ID", "experiment")


def say(words: str) -> None:
    # A progress bar may have left a line open.
    sys.stderr.write(f"\n[grid] {words}\n")
    sys.stderr.flush()


@contextlib.contextmanager
def tolerating(failure: str) -> Iterator[None]:
    """No fault of a hook may end the script."""
    try:
        yield
    except Exception as error:
        say(f"{failure} ({error!r}). The script runs on.")


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """Send calls of `owner.name` to `around`, with the original as the first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    setattr(owner, name, wrapper)


def require(owner: Any, *names: str) -> None:
    """Raise before anything is wrapped, so that a library is hooked wholly or not at all."""
    for name in names:
        getattr(owner, name)
