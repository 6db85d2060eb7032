"""Find the caller's Python and ask it about itself."""

import ast
import os
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

_SECONDS_TO_ANSWER = 30
_MARK = "gridrun-answer:"

# It imports only what start-up has loaded: json or platform would double the time it takes.
_QUESTION = f"""
import os, site, sys
system = os.uname()
version = sys.version.split()[0].rstrip("+")
name = sys.implementation.name if hasattr(sys, "implementation") else "cpython"
sites = getattr(site, "getsitepackages", list)() + [site.USER_SITE]
answer = dict(
    executable=sys.executable,
    prefix=sys.prefix,
    path=[entry for entry in sys.path if entry],
    site_folders=[entry for entry in sys.path if entry in sites],
    markers=dict(
        implementation_name=name,
        implementation_version="%d.%d.%d" % getattr(
            getattr(sys, "implementation", None), "version", sys.version_info)[:3],
        os_name=os.name,
        platform_machine=system[4],
        platform_python_implementation=dict(cpython="CPython", pypy="PyPy").get(name, name),
        platform_release=system[2],
        platform_system=system[0],
        platform_version=system[3],
        python_full_version=version,
        python_version="%d.%d" % sys.version_info[:2],
        sys_platform=sys.platform,
    ),
)
sys.stdout.write("\\n{_MARK}%s\\n" % (repr if sys.version_info[0] < 3 else ascii)(answer))
sys.stdout.flush()
os._exit(0)
"""


@dataclass(frozen=True, kw_only=True)
class Interpreter:
    command: str  # as found on PATH
    executable: str
    prefix: str
    path: list[str]
    site_folders: list[str]
    markers: dict[str, str]

    @property
    def version(self) -> str:
        return self.markers["python_full_version"]

    @property
    def behind_shim(self) -> bool:
        return os.path.dirname(self.command) != os.path.dirname(self.executable)


def find_python(folder: Path, variables: Mapping[str, str]) -> Interpreter | None:
    """The first `python`, else `python3`, on PATH that works when started in `folder`."""
    for name in ("python", "python3"):
        command = shutil.which(name, path=variables.get("PATH", os.defpath))
        if command and (found := inspect_python(command, folder, variables)):
            return found
    return None


def inspect_python(command: str, folder: Path, variables: Mapping[str, str]) -> Interpreter | None:
    """None if it does not answer, as a pyenv shim does not for a version that is not selected."""
    try:
        output = subprocess.run(
            [os.path.abspath(command), "-c", _QUESTION],
            cwd=folder if folder.is_dir() else None,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=_SECONDS_TO_ANSWER,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    _, marked, answer = output.decode(errors="replace").rpartition(_MARK)
    if not marked:
        return None
    return Interpreter(command=command, **ast.literal_eval(answer.partition("\n")[0]))
