"""`grid login` and `gridrun.login`: a key is tried before it is saved."""

import ipaddress
import os
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from gridrun.client import remote
from gridrun.client.http import Http
from gridrun.client.people import People
from gridrun.spec.errors import GridError, InvalidInput, Unauthorized
from gridrun.spec.people import UserView


def target(url: str | None, ca_file: Path | None) -> Http:
    """A connection to the server meant, with no key yet. By default it is the last one."""
    try:
        earlier = remote.saved()
    except GridError:
        earlier = None
    url = url or os.environ.get("GRID_URL") or (earlier.url if earlier else None)
    if not url:
        raise InvalidInput("Say which server, as in `grid login --url https://grid.example.org`.")
    url = (url if "://" in url else f"https://{url}").strip().rstrip("/")
    if "@" in url:
        raise InvalidInput("The server's address must not hold a user or a key. Leave that out.")
    authority = remote.read_authority(ca_file) if ca_file else remote.authority_in_environment()
    if authority is None and earlier and earlier.url == url:
        authority = earlier.authority
    return Http(url, "", _give_up, authority=authority)


def sign_in(http: Http, key: str, username: str | None, warn: Callable[[str], None]) -> UserView:
    http.key = remote.checked_key(key.strip())
    try:
        user = People(http).me()
    except Unauthorized as error:
        raise Unauthorized(f"{error} Ask an admin of {http.address} for a new one.") from error
    if username not in (None, user["name"], user["email"]):
        raise Unauthorized(f"This key is {user['name']}'s, not {username}'s. Nothing was saved.")
    remote.save(remote.Login(url=http.address, key=http.key, authority=http.authority))
    if _is_in_the_clear(http.address):
        warn("Your key and secrets will cross the network unencrypted. Prefer an https:// address.")
    for name, saved in (("GRID_URL", http.address), ("GRID_API_KEY", http.key)):
        if os.environ.get(name, "").rstrip("/") not in ("", saved):
            warn(f"{name} is set, and wins over this login. Unset it.")
    return user


def _give_up(error: GridError, failures: int) -> None:
    raise error


def _is_in_the_clear(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        is_here = ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_here = host == "localhost"
    return url.startswith("http:") and not is_here
