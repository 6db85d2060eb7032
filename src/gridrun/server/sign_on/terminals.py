"""Terminals that wait for a key.

A terminal holds a ticket, and shows a link and a code. Whoever opens the link must sign on and type
the code. Until then the server remembers nothing, so a flood of starts displaces nobody.
"""

import dataclasses
import hmac
import re
import secrets
import threading
import time
from typing import Generic, NamedTuple, TypeVar

from gridrun.server.installation import Installation
from gridrun.server.people import audit
from gridrun.server.people.keys import insert_key
from gridrun.server.people.user import User
from gridrun.server.sign_on.admitting import enabled
from gridrun.server.sign_on.slips import LIFE_SECONDS, Slips
from gridrun.spec.errors import Conflict, Forbidden, Throttled

T = TypeVar("T")

_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"  # which spell no word, and look like no digit
_CODE_LENGTH = 8
_MOST_MISTAKES = 10
_MOST_REMEMBERED = 10_000


class Terminal(NamedTuple):
    id: str
    code: str
    address: str


class Terminals:
    def __init__(self, site: Installation, key_life: float) -> None:
        self._site, self._key_life = site, key_life
        self._slips = Slips()
        self._approving = threading.Lock()
        self._keys = _Recent[tuple[str, str]]()  # by terminal: a user's id and their key
        self._refused = _Recent[bool]()  # apart from the keys, as strangers can fill it
        self._mistakes = _Recent[int]()  # by user

    def start(self, address: str) -> dict[str, str]:
        code = "".join(secrets.choice(_LETTERS) for _ in range(_CODE_LENGTH))
        terminal = Terminal(secrets.token_urlsafe(9), code, address)
        return {
            "url": f"{self._site.url}/auth/start?link={self._slips.write('link', *terminal)}",
            "code": f"{code[:4]}-{code[4:]}",
            "ticket": self._slips.write("ticket", terminal.id),
        }

    def behind(self, link: str) -> Terminal:
        return Terminal(*self._slips.read("link", link))

    def refuse(self, terminal: Terminal) -> None:
        self._refused.put(terminal.id, True)

    def approve(self, terminal: Terminal, user_id: str, typed: str, address: str) -> bool:
        """False if the code is wrong. A form that is sent twice makes one key."""
        with self._approving:
            user = enabled(self._site.people.users[user_id])
            if (mistakes := self._mistakes.get(user.id) or 0) >= _MOST_MISTAKES:
                raise Throttled(
                    f"You typed too many wrong codes. Start again in {LIFE_SECONDS // 60} minutes."
                )
            if not hmac.compare_digest(re.sub("[^A-Z]", "", typed.upper()), terminal.code):
                self._mistakes.put(user.id, mistakes + 1)
                return False
            if earlier := self._keys.get(terminal.id):
                if earlier[0] != user.id:
                    raise Conflict("Somebody else has signed this terminal on. Start again.")
            elif self._refused.get(terminal.id):
                raise Conflict("The terminal has stopped waiting. Start again.")
            else:
                key = self._new_key(dataclasses.replace(user, address=address or None), terminal)
                self._keys.put(terminal.id, (user.id, key))
            return True

    def key_for(self, ticket: str) -> str | None:
        """None while the browser is not done. An answer may be lost, so it can be asked again."""
        (terminal,) = self._slips.read("ticket", ticket)
        if approved := self._keys.get(terminal):
            return approved[1]
        if self._refused.get(terminal):
            # The reason may name the person, who has not said that this terminal is theirs.
            raise Forbidden("The sign-on was refused. The page in the browser says why.")
        return None

    def _new_key(self, user: User, terminal: Terminal) -> str:
        with self._site.people.changing() as conn:
            key_id, key = insert_key(conn, user.id, "sign-on", time.time() + self._key_life)
            audit.record(
                conn, user, "user.sign_on", user.name, key=key_id, terminal=terminal.address
            )
        return key


class _Recent(Generic[T]):
    """Forgets what is older than a sign-on, and the oldest when it is full."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[float, T]] = {}
        self._lock = threading.Lock()

    def get(self, name: str) -> T | None:
        with self._lock:
            self._forget()
            return self._entries[name][1] if name in self._entries else None

    def put(self, name: str, value: T) -> None:
        with self._lock:
            self._entries.pop(name, None)
            self._entries[name] = (time.monotonic(), value)
            self._forget()

    def _forget(self) -> None:
        while self._entries:
            name, (at, _) = next(iter(self._entries.items()))
            if len(self._entries) <= _MOST_REMEMBERED and time.monotonic() - at <= LIFE_SECONDS:
                return
            del self._entries[name]
