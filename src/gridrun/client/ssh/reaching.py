"""Finding a Session that can be entered, and the server that it is on."""

import os
from collections.abc import Callable

from gridrun.client import personal, remote
from gridrun.client.api import Client
from gridrun.spec.errors import Conflict, NotFound, Unauthorized
from gridrun.spec.home import Home
from gridrun.spec.sessions import SessionView


def running(
    client: Client, name: str, tell: Callable[[str], None] = lambda text: None
) -> SessionView:
    """Waits for one that is starting. Raises if it does not run, or is somebody else's."""

    def on_news(view: SessionView) -> None:
        if view["changing"] in (None, "resuming"):
            tell(f"Waiting for {name} to start{_because(view)}.")

    view: SessionView | None = client.sessions.get(name)
    if view and (view["state"] == "pending" or view["changing"]):
        view = client.sessions.settled(name, on_news=on_news)
    if view is None:
        raise NotFound(f"The Session {name} was deleted. `grid session create` makes another.")
    if view["state"] == "paused":
        raise Conflict(f"{name} is paused: `grid session resume {name}` brings it back.")
    if view["state"] != "running":
        raise Conflict(
            f"{name} has failed{_because(view)}. `grid session resume {name}` tries again."
        )
    if name != view["name"]:  # it names an owner, and the server says best who may enter
        client.sessions.connect(name, "ssh").close()
    return view


def server_of(client: Client) -> str:
    """Its URL, or nothing for the personal server."""
    address = client.http.address
    return "" if address.startswith("unix:") else address.rstrip("/")


def client_of(server: str) -> Client:
    """For that server, whichever one this environment would choose."""
    if not server:
        return Client(personal.connect(Home.from_environment()))
    named = os.environ.get("GRID_URL", "").rstrip("/") == server
    login = remote.chosen() if named else remote.saved()
    if not login or login.url.rstrip("/") != server:
        raise Unauthorized(f"You are not signed in to {server}. Run `grid login --url {server}`.")
    return Client(remote.connect(login))


def _because(view: SessionView) -> str:
    return f": {view['reason'].rstrip('.')}" if view["reason"] else ""
