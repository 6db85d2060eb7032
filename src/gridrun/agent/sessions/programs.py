"""gridrun's own programs inside a Session, where every variable is the user's to set."""

import os
import sys
from pathlib import Path

from gridrun.agent.bundle.starter import DISARMED
from gridrun.spec.container import AGENT

IS_BUNDLED = sys.executable.startswith(f"{AGENT}/")


def own_command(module: str, *, restores: bool = False) -> list[str]:
    """Calls the module's `main`, with this process's packages whatever HOME and PYTHONPATH are.

    With `restores`, what it starts inherits the variables as they were given.
    """
    path = [entry for entry in sys.path if os.path.isabs(entry)]
    code = f"from {module} import main; main()"
    if restores and IS_BUNDLED:
        code = f"from {__name__} import restore_variables; restore_variables(); {code}"
    return [sys.executable, "-I", "-c", f"import sys; sys.path[:] = {path!a}; {code}"]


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


def restore_variables() -> None:
    import ssl

    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # OpenSSL reads the bundle's OPENSSL_CONF, once
    given = given_variables()
    os.environ.clear()
    os.environ.update(given)


def uv() -> str:
    if IS_BUNDLED:
        return f"{AGENT}/bin/uv"
    from uv import find_uv_bin

    return find_uv_bin()
