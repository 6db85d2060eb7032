"""What a browser sees on its way to signing a terminal on."""

from urllib.parse import parse_qsl

from fastapi import Request, Response
from starlette.concurrency import run_in_threadpool

from gridrun.server.installation import Installation
from gridrun.server.sign_on import pages
from gridrun.server.sign_on.browsers import Browsers, address_of
from gridrun.server.sign_on.terminals import Terminals
from gridrun.spec.errors import Forbidden, InvalidInput
from gridrun.spec.server_settings import ServerSettings
from gridrun.spec.units import parse_duration


class Visits:
    def __init__(self, site: Installation, settings: ServerSettings) -> None:
        self.terminals = Terminals(site, parse_duration(settings.oidc_key_life, "oidc_key_life"))
        self._site = site
        self._browsers = Browsers(site, settings)
        self._form_url = f"{site.url}/auth/confirm"

    async def start(self, request: Request) -> Response:
        link = request.query_params.get("link", "")
        self.terminals.behind(link)
        return await self._browsers.send_off(request, link)

    async def come_back(self, request: Request) -> Response:
        trip = self._browsers.trip_of(request)
        terminal = self.terminals.behind(trip.errand)
        try:
            user = await self._browsers.welcome(request, trip)
        except (Forbidden, InvalidInput):
            self.terminals.refuse(terminal)
            raise
        # The provider's code works once, so the form has an address that can be loaded again.
        slip = self._browsers.write(request, "form", trip.errand, user.id)
        return pages.redirect(f"{self._form_url}?slip={slip}")

    def ask(self, request: Request, slip: str, *, was_wrong: bool = False) -> Response:
        link, user = self._browsers.read(request, "form", slip)
        name, address = self._site.people.users[user].name, self.terminals.behind(link).address
        return pages.code_form(self._form_url, slip, name, address, was_wrong=was_wrong)

    async def confirm(self, request: Request, body: bytes) -> Response:
        form = dict(parse_qsl(body.decode(errors="replace")))
        slip, typed = form.get("slip", ""), form.get("code", "")
        link, user = self._browsers.read(request, "form", slip)
        terminal, address = self.terminals.behind(link), address_of(request)
        if await run_in_threadpool(self.terminals.approve, terminal, user, typed, address):
            return pages.done()
        return self.ask(request, slip, was_wrong=True)
