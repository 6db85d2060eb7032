"""The caller's environment variables: one private file for each Run, outside the database."""

import json
from pathlib import Path

from gridrun.spec.errors import Damaged, Unavailable
from gridrun.spec.host import write_private
from gridrun.spec.wire import encode

_FORMAT = 1


class Variables:
    def __init__(self, root: Path) -> None:
        self.root = root

    def save(self, run: str, variables: dict[str, str]) -> None:
        try:
            write_private(self.root / run, encode({"format": _FORMAT, "variables": variables}))
        except OSError as error:
            raise Unavailable(f"Cannot write in {self.root}: {error.strerror}.") from error

    def load(self, run: str) -> dict[str, str]:
        try:
            return dict(json.loads((self.root / run).read_bytes())["variables"])
        except (OSError, ValueError, KeyError) as error:
            raise Damaged(
                f"The Run's environment variables are gone from {self.root}. Submit it again."
            ) from error

    def delete(self, run: str) -> None:
        (self.root / run).unlink(missing_ok=True)
