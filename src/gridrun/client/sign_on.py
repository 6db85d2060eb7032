"""Single sign-on, from a terminal. The browser may be on another machine."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable

from gridrun.client.http import Http
from gridrun.spec.errors import GridError, InvalidInput, Refused, Unavailable

_POLL_SECONDS = 1.0
_MOST_FAILURES = 30


def is_offered(http: Http) -> bool:
    """Raises if what answers is no gridrun server."""
    try:
        methods = http.json("GET", "/auth/methods")
    except (InvalidInput, Refused, Unavailable):
        raise
    except GridError as error:
        raise _not_ours(http) from error
    if not (isinstance(methods, dict) and "sign_on" in methods):
        raise _not_ours(http)
    return bool(methods["sign_on"])


def get_key(http: Http, tell: Callable[[str], None]) -> str:
    """Waits until the person has signed on, or the server says that the time is up."""
    started = http.json("POST", "/auth/terminal")
    tell("Open this address in a browser, on any machine:")
    tell(f"  {started['url']}")
    tell(f"Sign on there, and then type this code: {started['code']}")
    open_browser(started["url"])
    failures = 0
    while True:
        time.sleep(_POLL_SECONDS)
        try:
            key = http.json("POST", "/auth/terminal/key", {"ticket": started["ticket"]})["key"]
        except Unavailable:
            if (failures := failures + 1) > _MOST_FAILURES:
                raise
            continue
        if key:
            return str(key)
        failures = 0


def open_browser(url: str) -> None:
    # Without a display, Python would choose a text browser, which would take over the terminal.
    has_one = any(os.environ.get(name) for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))
    is_at_a_mac = sys.platform == "darwin" and "SSH_CONNECTION" not in os.environ
    if not ((has_one or is_at_a_mac) and url.startswith(("https://", "http://"))):
        return
    # In a process of its own, since a browser may block, and prints to standard output.
    with contextlib.suppress(OSError, ValueError):
        subprocess.Popen(
            [sys.executable, "-I", "-m", "webbrowser", "-t", url],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )


def _not_ours(http: Http) -> GridError:
    return Unavailable(f"What answers at {http.address} is no gridrun server. Check the address.")
