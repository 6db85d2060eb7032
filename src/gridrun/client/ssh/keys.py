"""The user's SSH keys on this machine. No private key is ever sent, or kept."""

import contextlib
import json
import os
import re
import subprocess
from collections.abc import Collection
from pathlib import Path

from gridrun.client.api import Client
from gridrun.spec.errors import InvalidInput
from gridrun.spec.home import Home
from gridrun.spec.host import write_private
from gridrun.spec.sessions import NewSshKey, SshKeyView
from gridrun.spec.units import KIB
from gridrun.spec.wire import encode

_FORMAT = 1
_DEFAULTS = ("id_ed25519", "id_ecdsa", "id_rsa", "id_ed25519_sk", "id_ecdsa_sk")
_LINE = re.compile(r"((?:ssh|ecdsa|sk)-[\w@.-]+)[ \t]+(AAAA[A-Za-z0-9+/]+=*)(?:[ \t].*)?")
_PRIVATE = re.compile(r"PRIVATE KEY|PuTTY-User-Key-File")
_LONGEST = 64 * KIB


def register(client: Client, name: str, given: str) -> SshKeyView:
    """`given` is a public key's line, or its file, or `-` for standard input."""
    key, file = public_key(given)
    added = client.sessions.add_ssh_key(NewSshKey(name=name, key=key))
    if file and file.is_file() and file not in (known := _remembered()):
        stored = {"format": _FORMAT, "files": [*map(str, known), str(file)]}
        write_private(Home.from_environment().folder("ssh") / "keys.json", encode(stored))
    return added


def public_key(given: str) -> tuple[str, Path | None]:
    """Its type and its base64, and the file that held them. No error repeats what may be secret."""
    file, text, source = None, given, "That"
    if not (_PRIVATE.search(given) or _LINE.match(given.strip())):
        file = None if given == "-" else Path(os.path.expanduser(given)).absolute()
        try:
            with open(file or 0, "rb", closefd=bool(file)) as opened:
                text = opened.read(_LONGEST).decode("utf-8-sig", "replace")
        except OSError as error:
            raise InvalidInput(
                f"KEY is neither a public key nor a file that can be read ({error.strerror}). "
                "Give one such as ~/.ssh/id_ed25519.pub, which `ssh-keygen` makes."
            ) from None
        source = given if file else "Standard input"
    if _PRIVATE.search(text):
        public = f"{given}.pub" if file and os.path.exists(f"{file}.pub") else "its .pub file"
        raise InvalidInput(f"{source} is a private key, and was not sent. Give {public}.")
    lines = [line for line in map(str.strip, text.splitlines()) if line and line[0] != "#"]
    if len(lines) != 1 or not (found := _LINE.fullmatch(lines[0])):
        raise InvalidInput(
            f"{source} is not one public key. Give one line that starts with its type, as in "
            "~/.ssh/id_ed25519.pub."
        )
    return f"{found[1]} {found[2]}", file


def default_public_key() -> Path | None:
    files = (Path.home() / ".ssh" / f"{name}.pub" for name in _DEFAULTS)
    return next((file for file in files if _key_in(file)), None)


def identities(registered: Collection[SshKeyView]) -> list[Path]:
    """The files that ssh should try: those of registered keys, and then its usual ones.

    Naming any file makes ssh forget the usual ones, and one of them may be registered later.
    """
    # Given a public key whose private one is in no file beside it, ssh asks its agent.
    found = [
        private if file.suffix == ".pub" and (private := file.with_suffix("")).exists() else file
        for file in _files_of(registered)
    ]
    usual = (Path.home() / ".ssh" / name for name in _DEFAULTS)
    return list(dict.fromkeys([*found, *filter(os.path.exists, usual)]))


def has_any(registered: Collection[SshKeyView]) -> bool:
    """Whether one is in a file here, or in the SSH agent."""
    if _files_of(registered):
        return True
    try:
        held = subprocess.run(["ssh-add", "-L"], capture_output=True, timeout=5).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False
    return any(one["key"].encode() in held for one in registered)


def _files_of(registered: Collection[SshKeyView]) -> list[Path]:
    keys = {one["key"] for one in registered}
    files = [*_remembered(), *sorted(Path.home().glob(".ssh/*.pub"))]
    return [file for file in files if _key_in(file) in keys]


def _key_in(file: Path) -> str | None:
    with contextlib.suppress(InvalidInput):
        if os.path.isfile(file):
            return public_key(str(file))[0]
    return None


def _remembered() -> list[Path]:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        stored = (Home.from_environment().root / "ssh" / "keys.json").read_bytes()
        return [Path(file) for file in json.loads(stored)["files"]]
    return []
