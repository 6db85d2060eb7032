"""Fetches from a git host for a client, with a stored credential that the client never sees.

Only the two requests of a fetch by smart HTTP are made, so nothing can be pushed.
"""

import contextlib
import http.client
import urllib.request
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import cast
from urllib.parse import urljoin

import anyio
from fastapi import Response
from fastapi.responses import RedirectResponse, StreamingResponse
from starlette.types import Receive, Scope, Send

from gridrun.server import secrets
from gridrun.server.handover import basic_authorization
from gridrun.server.installation import Installation
from gridrun.server.people import audit
from gridrun.server.people.user import User
from gridrun.spec.errors import Forbidden, InvalidInput, NotFound, Refused, Unavailable
from gridrun.spec.secrets import CredentialView, git_credential_for, plain_git_url
from gridrun.spec.version import VERSION

_REFS, _PACK = "/info/refs?service=git-upload-pack", "/git-upload-pack"
_AT_ONCE, _AT_ONCE_EACH = 32, 8
_SILENCE_SECONDS = 60
_LONGEST_SECONDS = 3600
_BLOCK = 256 * 1024

# Apart from the threads that serve all other requests, which a slow host must not use up.
_threads = anyio.CapacityLimiter(_AT_ONCE)
_fetching: Counter[str] = Counter()


async def relay(
    site: Installation, user: User, place: str, headers: Mapping[str, str], wants: bytes | None
) -> Response:
    """`place` is SCHEME/HOST/PATH. Without `wants`, the answer lists the repository's refs."""
    url = plain_git_url(place.replace("/", "://", 1).replace(" ", "%20"))
    if url is None:
        raise InvalidInput("The server relays only URLs like https://HOST/PATH.")
    with contextlib.ExitStack() as held:
        held.enter_context(_turn(user))
        answer = await anyio.to_thread.run_sync(
            _ask, site, user, url, headers, wants, limiter=_threads
        )
        held.enter_context(answer)
        if answer.status in (301, 302, 303, 307, 308) and wants is None:
            return _moved(url, answer.headers.get("Location", ""))
        kind = f"application/x-git-upload-pack-{'advertisement' if wants is None else 'result'}"
        if answer.status in (401, 403):
            raise Forbidden(f"{url} refuses the stored token. Replace it: `grid credentials add`.")
        if answer.status == 404:
            raise NotFound(f"{url} does not exist, or the stored token may not read it.")
        if answer.status != 200 or answer.headers.get_content_type() != kind:
            raise Refused(f"{url} does not answer as git does (HTTP status {answer.status}).")
        return _Relayed(answer, kind, held.pop_all())


@contextlib.contextmanager
def _turn(user: User) -> Iterator[None]:
    if _fetching.total() >= _AT_ONCE or _fetching[user.id] >= _AT_ONCE_EACH:
        raise Unavailable("The server is relaying too many clones. Try again soon.")
    _fetching[user.id] += 1
    try:
        yield
    finally:
        _fetching[user.id] -= 1


def _ask(
    site: Installation, user: User, url: str, asked: Mapping[str, str], wants: bytes | None
) -> http.client.HTTPResponse:
    known = cast(list[CredentialView], secrets.list_stored(site, user, "credential"))
    if (chosen := git_credential_for(url, known)) is None:
        raise NotFound(f"No stored git credential is for {url}. Run `grid credentials add`.")
    site.policy.check_url(url)
    with site.db.read() as conn:
        owner = None if chosen["team"] else user.id
        values = secrets.values_of(site, conn, user.team, owner, "credential", chosen["name"])
    if values.get("url") != chosen["details"]["url"]:
        raise Unavailable(f"The credential {chosen['name']} was replaced just now. Try again.")
    if wants is None:
        with site.db.write() as conn:
            audit.record(conn, user, "credential.fetch", chosen["name"], url=url)
    headers = {
        name: value
        for name in ("Git-Protocol", "Content-Encoding")
        if (value := asked.get(name, "")) and value.isascii() and value.isprintable()
    }
    headers["Authorization"] = f"Basic {basic_authorization(values)}"
    headers["User-Agent"] = f"git/2 (gridrun {VERSION})"  # some hosts serve only what says git/
    if wants is not None:
        headers["Content-Type"] = "application/x-git-upload-pack-request"
    # With no handler for errors, no redirect is followed.
    opener = urllib.request.OpenerDirector()
    if url.startswith("https:"):
        opener.add_handler(urllib.request.ProxyHandler())
        opener.add_handler(urllib.request.HTTPSHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    request = urllib.request.Request(url + (_REFS if wants is None else _PACK), wants, headers)
    try:
        return cast(http.client.HTTPResponse, opener.open(request, timeout=_SILENCE_SECONDS))
    except (OSError, UnicodeError, http.client.HTTPException) as error:
        why = getattr(error, "reason", "it gave no answer")
        raise Refused(f"The server cannot reach {url}: {why}.") from error


def _moved(url: str, location: str) -> Response:
    """Sends git to the new place by way of the relay, where it is checked like any other."""
    new = None
    with contextlib.suppress(ValueError):
        new = plain_git_url(urljoin(url + _REFS, location).removesuffix(_REFS))
    if new is None or new == url:
        raise Refused(f"{url} redirects to what is no repository. Give its present URL.")
    # Relative, since a proxy may serve this server under a path of its own.
    return RedirectResponse("../" * (url.count("/") + 1) + new.replace("://", "/") + _REFS, 302)


class _Relayed(StreamingResponse):
    """If it breaks off, git finds its stream cut short and says so."""

    def __init__(
        self, answer: http.client.HTTPResponse, kind: str, held: contextlib.ExitStack
    ) -> None:
        super().__init__(_blocks(answer), media_type=kind, headers={"Cache-Control": "no-store"})
        self._held = held

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._held, anyio.move_on_after(_LONGEST_SECONDS):
            await super().__call__(scope, receive, send)


async def _blocks(answer: http.client.HTTPResponse) -> AsyncIterator[bytes]:
    with contextlib.suppress(OSError, http.client.HTTPException):
        while block := await anyio.to_thread.run_sync(answer.read1, _BLOCK, limiter=_threads):
            yield block
