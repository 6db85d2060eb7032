"""State that a browser or a terminal carries for the server, so strangers cost it no memory."""

import base64
import json
import secrets
import time

from gridrun.server.vault import Vault
from gridrun.spec.errors import Damaged, Forbidden
from gridrun.spec.wire import encode

LIFE_SECONDS = 600


class Slips:
    """Only this process can read them: strangers should not wear out the installation's key."""

    def __init__(self) -> None:
        self._vault = Vault([secrets.token_hex(32)])

    def write(self, purpose: str, *values: str) -> str:
        sealed = self._vault.seal(encode([int(time.monotonic()), *values]), purpose)
        return base64.urlsafe_b64encode(sealed).decode().rstrip("=")

    def read(self, purpose: str, slip: str) -> list[str]:
        try:
            sealed = base64.urlsafe_b64decode(f"{slip}==")
            written, *values = json.loads(self._vault.open(sealed, purpose))
        except (ValueError, Damaged) as error:
            raise Forbidden(
                "This sign-on is unknown: its address was cut short, it began in another browser, "
                "or the server has restarted. Start it again."
            ) from error
        if time.monotonic() - written > LIFE_SECONDS:
            raise Forbidden(f"This sign-on took over {LIFE_SECONDS // 60} minutes. Start it again.")
        return list(values)
