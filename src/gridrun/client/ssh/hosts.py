"""A Session as a host for OpenSSH."""

import hashlib
import os
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gridrun.spec.errors import Refused
from gridrun.spec.home import Home
from gridrun.spec.host import write_private
from gridrun.spec.names import check_name

SUFFIX = ".gridrun"
# ssh has no way to escape these.
_UNSPEAKABLE = re.compile(r"[\x00-\x1f\x7f]|\$\{")


@dataclass(frozen=True)
class Host:
    server: str  # empty for the personal one
    name: str

    def __post_init__(self) -> None:
        check_name(self.name, "Session")  # a server's word must not become a line of a config

    @property
    def alias(self) -> str:
        """The name that no host of the user's has."""
        return self.name + SUFFIX

    def file(self, suffix: str) -> Path:
        return Home.from_environment().folder("ssh") / f"{self._identity}.{suffix}"

    def pin(self, host_key: str) -> None:
        """The server is trusted for the key, so it replaces any that the name had before."""
        line = " ".join([self._identity, *host_key.split()[:2]]).encode() + b"\n"
        file = self.file("known_hosts")
        if not (file.exists() and file.read_bytes() == line):
            write_private(file, line)

    def options(self, identities: Sequence[Path], *, short: bool = False) -> list[str]:
        """Each is both a line of a config and a value for `ssh -o`."""
        return [
            # Shared connections are told apart by this name.
            f"HostName {self._identity}",
            f"HostKeyAlias {self._identity}",
            f"ProxyCommand {self._proxy_command(short)}",
            f"UserKnownHostsFile {_quoted(self.file('known_hosts'))}",
            "StrictHostKeyChecking yes",
            "CheckHostIP no",
            "PreferredAuthentications publickey",
            "ServerAliveInterval 30",
            *(f"IdentityFile {_quoted(f)}" for f in identities if not _UNSPEAKABLE.search(str(f))),
        ]

    def block(self, identities: Sequence[Path], *, short: bool = False) -> str:
        lines = (f"    {option}\n" for option in self.options(identities, short=short))
        return f"Host {self.name if short else self.alias}\n{''.join(lines)}"

    @property
    def _identity(self) -> str:
        which = os.fsencode(f"{self.server or Home.from_environment().root}\n{self.name}")
        return f"{self.name.lower()[:20]}-{hashlib.sha256(which).hexdigest()[:10]}"

    def _proxy_command(self, short: bool) -> str:
        """It needs no variable and no folder, and holds no key."""
        words = ["/usr/bin/env", f"GRID_HOME={Home.from_environment().root}"]
        installed = Path(__file__).parents[3]
        if installed in map(Path.absolute, map(Path, _python_path())):
            words.append(f"PYTHONPATH={installed}")
        words += [sys.executable, "-P", "-m", "gridrun.cli", "session", "proxy"]
        words += [f"--server={self.server}", *(["--short"] if short else []), self.name]
        return _spoken(shlex.join(words))


def _python_path() -> list[str]:
    return [folder for folder in os.environ.get("PYTHONPATH", "").split(":") if folder]


def _quoted(path: Path) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", _spoken(str(path))) + '"'


def _spoken(text: str) -> str:
    if found := _UNSPEAKABLE.search(text):
        raise Refused(
            f"ssh cannot be given a path with {found[0]!r} in it. Keep GRID_HOME and gridrun "
            "in folders with plainer names, or use `grid session exec`."
        )
    return text.replace("%", "%%")
