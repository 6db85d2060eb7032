"""The caller's environment variables: one private file for each Run, outside the database."""

import base64
import contextlib
import json
from pathlib import Path

from gridrun.server.vault import Vault
from gridrun.spec.errors import Damaged, Unavailable
from gridrun.spec.host import write_private
from gridrun.spec.wire import encode

_FORMAT = 1


class Variables:
    """With a vault, the files are encrypted."""

    def __init__(self, root: Path, vault: Vault | None = None) -> None:
        self.root = root
        self._vault = vault

    def save(self, run: str, variables: dict[str, str]) -> None:
        content: dict[str, object] = {"variables": variables}
        if self._vault:
            sealed = self._vault.seal(encode(variables), f"variables/{run}")
            content = {"sealed": base64.b64encode(sealed).decode()}
        try:
            write_private(self.root / run, encode({"format": _FORMAT, **content}))
        except OSError as error:
            raise Unavailable(f"Cannot write in {self.root}: {error.strerror}.") from error

    def load(self, run: str) -> dict[str, str]:
        try:
            content = json.loads((self.root / run).read_bytes())
            if self._vault and "sealed" in content:
                sealed = base64.b64decode(content["sealed"])
                return dict(json.loads(self._vault.open(sealed, f"variables/{run}")))
            return dict(content["variables"])
        except (OSError, ValueError, KeyError, Damaged) as error:
            raise Damaged(
                f"The Run's environment variables cannot be read from {self.root}. Submit it again."
            ) from error

    def delete(self, run: str) -> None:
        (self.root / run).unlink(missing_ok=True)

    def seal_again(self) -> None:
        for path in list(self.root.iterdir()) if self._vault else ():
            with contextlib.suppress(Damaged):
                self.save(path.name, self.load(path.name))
