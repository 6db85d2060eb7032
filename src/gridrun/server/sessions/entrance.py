"""Where a Session's pages are served, and the tickets and cookies with which its owner enters.

A notebook runs scripts in its visitor's browser, so it must not share an origin with the server's
own pages. On a shared server it must not share a host name with another's notebook either, since
cookies know no ports.
"""

import ipaddress
import re
import secrets
import time
from urllib.parse import urlsplit

from gridrun.server.installation import Installation
from gridrun.server.people.user import User

ENTER = "grid-enter"
PASS_SECONDS = 7 * 86400

_LABEL = "([0-9a-f]{16})"
_TICKET_SECONDS = 120


def domain_of(site: Installation) -> str | None:
    """Under which each Session has its host name. None for a server that has only an address."""
    assert site.settings is not None
    host = site.settings.session_domain.lower() or urlsplit(site.url).hostname or ""
    try:
        return "localhost" if ipaddress.ip_address(host).is_loopback else None
    except ValueError:
        return host


def jupyter_path(site: Installation, label: str) -> str:
    return "/" if site.is_shared else f"/sessions/{label}/"


def label_in(site: Installation, host: str, path: str) -> str | None:
    """The Session that a request is for."""
    if not site.is_shared:
        found = re.match(f"/sessions/{_LABEL}/", path)
    elif domain := domain_of(site):
        found = re.fullmatch(rf"{_LABEL}\.{re.escape(domain)}\.?(:[0-9]+)?", host.lower())
    else:
        return None
    return found[1] if found else None


def entry_url(site: Installation, label: str, user: User) -> str | None:
    if not site.is_shared:
        origin = site.gateway_url
    elif domain := domain_of(site):
        url = urlsplit(site.url)
        origin = f"{url.scheme}://{label}.{domain}" + (f":{url.port}" if url.port else "")
    else:
        return None
    ticket = _signed(site, f"ticket{secrets.token_hex(8)}", label, _TICKET_SECONDS, user.key)
    return f"{origin}{jupyter_path(site, label)}{ENTER}?ticket={ticket}"


class Doorman:
    """For the event loop."""

    def __init__(self, site: Installation) -> None:
        self._site = site
        self._spent: dict[str, float] = {}  # tickets, until they would have expired

    def pass_for(self, ticket: str, label: str) -> str | None:
        """The cookie for a good ticket, which is then spent."""
        site, now = self._site, time.time()
        self._spent = {spent: until for spent, until in self._spent.items() if until > now}
        if (parts := self._parts(ticket, "ticket", label)) is None or ticket in self._spent:
            return None
        # An earlier server may have seen it spent.
        if float(parts[2]) / 1000 - _TICKET_SECONDS < site.opened_at:
            return None
        self._spent[ticket] = now + _TICKET_SECONDS
        return _signed(site, "pass", label, PASS_SECONDS, parts[3] or None)

    def admits(self, cookie: str, label: str) -> bool:
        return self._parts(cookie, "pass", label) is not None

    def _parts(self, token: str, kind: str, label: str) -> list[str] | None:
        """It lasts no longer than the API key that asked for it."""
        parts = token.split(".")
        if not (len(parts) == 5 and self._site.vault.is_signed(token)):
            return None
        is_ours = parts[0].startswith(kind) and parts[1] == label
        is_good = is_ours and float(parts[2]) / 1000 > time.time()
        return parts if is_good and self._site.people.is_good(parts[3] or None) else None


def _signed(site: Installation, kind: str, label: str, seconds: float, key: str | None) -> str:
    return site.vault.signed(f"{kind}.{label}.{int((time.time() + seconds) * 1000)}.{key or ''}")
