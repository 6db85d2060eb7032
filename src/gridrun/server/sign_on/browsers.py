"""A browser leaves for the provider, and comes back as a user. What for is the caller's matter."""

import logging
import re
import secrets
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from fastapi import Request, Response

from gridrun.server.installation import Installation
from gridrun.server.people.user import User
from gridrun.server.sign_on import pages
from gridrun.server.sign_on.admitting import admit
from gridrun.server.sign_on.provider import Provider
from gridrun.server.sign_on.slips import Slips
from gridrun.server.sign_on.turns import Turns
from gridrun.spec.errors import Forbidden, GridError
from gridrun.spec.server_settings import ServerSettings

T = TypeVar("T")

_log = logging.getLogger(__name__)


class Trip(NamedTuple):
    errand: str
    nonce: str
    verifier: str


class Browsers:
    def __init__(self, site: Installation, settings: ServerSettings) -> None:
        self._site, self._settings = site, settings
        self._provider = Provider(settings, f"{site.url}/auth/callback")
        self._slips, self._turns = Slips(), Turns()
        self._is_secure = site.url.startswith("https:")
        # With the prefix, a sibling domain cannot plant the cookie.
        self._cookie = "__Host-" * self._is_secure + "grid_sign_on"

    async def send_off(self, request: Request, errand: str) -> Response:
        """`errand` comes back in the Trip."""
        browser = self._browser(request) or secrets.token_hex(24)
        trip = Trip(errand, secrets.token_urlsafe(16), secrets.token_urlsafe(32))
        state = self._slips.write(f"state/{browser}", *trip)
        response = pages.redirect(
            await self._in_turn(
                request, lambda: self._provider.entrance(state, trip.nonce, trip.verifier)
            )
        )
        response.set_cookie(
            self._cookie, browser, secure=self._is_secure, httponly=True, samesite="lax"
        )
        return response

    def trip_of(self, request: Request) -> Trip:
        """Raises unless this is the browser that was sent off."""
        return Trip(*self.read(request, "state", request.query_params.get("state", "")))

    async def welcome(self, request: Request, trip: Trip) -> User:
        if not (code := request.query_params.get("code")):
            said = [request.query_params.get(name) for name in ("error", "error_description")]
            why = ": ".join(filter(None, said))[:200] or "it gave no reason"
            raise Forbidden(f"The provider did not sign you on ({why}). Start again.")

        def find() -> User:
            who = self._provider.identify(code, trip.nonce, trip.verifier)
            return admit(self._site, self._settings, who, address_of(request))

        return await self._in_turn(request, find)

    def write(self, request: Request, purpose: str, *values: str) -> str:
        """A slip that is good only in this browser, so a form that holds it cannot be forged."""
        return self._slips.write(f"{purpose}/{self._browser(request)}", *values)

    def read(self, request: Request, purpose: str, slip: str) -> list[str]:
        if not (browser := self._browser(request)):
            raise Forbidden(
                "This browser did not begin the sign-on, or refuses cookies. Start it again."
            )
        return self._slips.read(f"{purpose}/{browser}", slip)

    def _browser(self, request: Request) -> str:
        value = request.cookies.get(self._cookie, "")
        return value if re.fullmatch("[0-9a-f]{48}", value) else ""

    async def _in_turn(self, request: Request, work: Callable[[], T]) -> T:
        def logged() -> T:
            try:
                return work()
            except GridError as error:
                _log.warning("A sign-on from %s failed: %a", address_of(request), str(error))
                raise

        return await self._turns.take(address_of(request), logged)


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""
