"""gridrun's own programs inside a Session, where every variable is the user's to set."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from gridrun.agent.bundle.starter import DISARMED
from gridrun.spec.container import AGENT

IS_BUNDLED = sys.executable.startswith(f"{AGENT}/")


def own_command(module: str, *, defaults: Mapping[str, str] | None = None) -> list[str]:
    """Calls the module's `main`, with this process's packages whatever HOME and PYTHONPATH are.

    With `defaults`, what it starts inherits the variables as they were given, over those.
    """
    path = [entry for entry in sys.path if os.path.isabs(entry)]
    code = f"from {module} import main; main()"
    if IS_BUNDLED and defaults is not None:
        code = f"from {__name__} import restore; restore({dict(defaults)!a}); {code}"
    return [sys.executable, "-I", "-c", f"import sys; sys.path[:] = {path!a}; {code}"]


def grid_command() -> list[str]:
    # The bundle's OpenSSL does not know where the image keeps its authorities. The agent does.
    trusted = {name: value for name, value in os.environ.items() if name == "SSL_CERT_FILE"}
    return own_command("gridrun.cli.main", defaults=trusted)


def given_variables() -> dict[str, str]:
    """Those that this process was started with, which the bundle changes for its own sake."""
    if not IS_BUNDLED:
        return dict(os.environ)
    variables = {}
    for entry in os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0"):
        name, equals, value = entry.partition("=")
        if name and equals:
            variables[f"L{name[1:]}" if name.startswith(DISARMED) else name] = value
    return variables


def restore(defaults: dict[str, str]) -> None:
    import ssl

    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # OpenSSL reads the bundle's OPENSSL_CONF, once
    given = defaults | given_variables()
    os.environ.clear()
    os.environ.update(given)


def uv() -> str:
    if IS_BUNDLED:
        return f"{AGENT}/bin/uv"
    from uv import find_uv_bin

    return find_uv_bin()
