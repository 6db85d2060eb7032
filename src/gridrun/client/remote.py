"""The server that the user named, by variables or by `grid login`, and patience with it."""

import json
import os
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from gridrun.client.http import Http
from gridrun.spec.errors import (
    ConfigError,
    DiskFull,
    GridError,
    ServerFault,
    Unauthorized,
    Unavailable,
    Unreachable,
)
from gridrun.spec.home import Home
from gridrun.spec.host import write_private
from gridrun.spec.wire import encode

_FORMAT = 1
# A server that has answered is given this long to restart, as are its database and its store.
_OUTAGE_SECONDS = 120
_QUICK_TRIES, _QUICK_SECONDS = 5, 5
_FAULT_TRIES = 3  # waiting mends no bug


@dataclass(frozen=True, kw_only=True)
class Login:
    url: str
    key: str = field(repr=False)
    authority: str | None = None


def is_chosen() -> bool:
    return bool(os.environ.get("GRID_URL")) or os.path.exists(Home.from_environment().login)


def chosen() -> Login | None:
    """Variables win over the saved login, whose key goes to no server but its own."""
    url, key = os.environ.get("GRID_URL", ""), os.environ.get("GRID_API_KEY", "").strip()
    if not (url and key):
        earlier = saved()
        if earlier and url.rstrip("/") in ("", earlier.url):
            authority = authority_in_environment() or earlier.authority
            return Login(url=earlier.url, key=checked_key(key or earlier.key), authority=authority)
        if not url:
            return None
        raise Unauthorized(
            "GRID_URL is set, and GRID_API_KEY holds no key. Set both, or run `grid login`."
        )
    return Login(url=url, key=checked_key(key), authority=authority_in_environment())


def checked_key(key: str) -> str:
    if not (key and key.isascii() and key.isprintable()):
        raise Unauthorized("The API key is empty, or holds a character that no key has.")
    return key


def authority_in_environment() -> str | None:
    path = os.environ.get("GRID_CA_FILE")
    return read_authority(Path(path)) if path else None


def read_authority(path: Path) -> str:
    try:
        return path.read_bytes().decode("ascii", "ignore")
    except OSError as error:
        raise ConfigError(f"Cannot read the certificate {path}: {error.strerror}.") from error


def saved() -> Login | None:
    path = Home.from_environment().login
    try:
        stored = json.loads(path.read_bytes())
        return Login(url=stored["url"], key=stored["key"], authority=stored["authority"])
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"Cannot read {path}. Run `grid login` or `grid logout`.") from error


def save(login: Login) -> None:
    home = Home.from_environment()
    home.folder(home.login.parent.name)
    write_private(home.login, encode({"format": _FORMAT, **vars(login)}))


def forget() -> bool:
    """False if there was no login."""
    try:
        Home.from_environment().login.unlink()
    except FileNotFoundError:
        return False
    return True


def connect(login: Login) -> Http:
    trouble = threading.local()

    def recover(error: GridError, failures: int) -> None:
        if failures == 1:
            trouble.since = time.monotonic()
        if isinstance(error, Unauthorized):
            mend = "Set GRID_API_KEY to" if os.environ.get("GRID_API_KEY") else "`grid login` with"
            raise Unauthorized(f"{error} {mend} a key of {login.url}.") from error
        if not isinstance(error, Unavailable) or isinstance(error, DiskFull):
            raise error
        if isinstance(error, ServerFault) and failures >= _FAULT_TRIES:
            raise error
        if http.has_answered:
            if time.monotonic() - trouble.since > _OUTAGE_SECONDS:
                raise error
        elif not isinstance(error, Unreachable):
            raise error
        elif failures > _QUICK_TRIES or time.monotonic() - trouble.since > _QUICK_SECONDS:
            mend = "Try again, or `grid logout` to use this machine."
            if os.environ.get("GRID_URL"):
                mend = "Check GRID_URL, or try again."
            raise Unreachable(f"{error} {mend}") from error
        time.sleep(0.05 * 2 ** min(failures, _QUICK_TRIES))

    http = Http(login.url, login.key, recover, authority=login.authority)
    return http
