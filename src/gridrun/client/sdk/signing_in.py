"""`gridrun.login`."""

import contextlib
import os
import warnings
from pathlib import Path

from gridrun.client.signing_in import sign_in, target
from gridrun.spec.errors import InvalidInput


def login(
    username: str | None = None,
    api_key: str | None = None,
    *,
    url: str | None = None,
    ca_file: str | os.PathLike[str] | None = None,
) -> None:
    """Use a shared server from now on, here and in `grid`, as `grid login` does.

    `url` and `api_key` default to GRID_URL and GRID_API_KEY. The key must be `username`'s.
    """
    if not (key := api_key or os.environ.get("GRID_API_KEY")):
        raise InvalidInput("There is no key to sign in with. Give api_key, or set GRID_API_KEY.")
    with contextlib.closing(target(url, Path(ca_file) if ca_file else None)) as http:
        sign_in(http, key, username, lambda text: warnings.warn(text, stacklevel=4))
