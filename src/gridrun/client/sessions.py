"""The routes for Sessions and SSH keys."""

import socket
import threading
import time
from collections.abc import Callable
from typing import Literal, cast

from gridrun.client.http import Http, route
from gridrun.spec.errors import NotFound
from gridrun.spec.run import Submission
from gridrun.spec.sessions import MachineChange, NewSshKey, SessionView, SshKeyView

_SESSIONS, _ONE = "/api/v1/sessions", "/api/v1/sessions/{}"
_KEYS = "/api/v1/ssh-keys"


class Sessions:
    """What changes a Session returns once that is recorded. `settled` waits for the rest."""

    def __init__(self, http: Http) -> None:
        self._http = http

    def all(self, *, team: bool = False) -> list[SessionView]:
        return list(self._http.json("GET", route(_SESSIONS, team=team)))

    def get(self, name: str) -> SessionView:
        return cast(SessionView, self._http.json("GET", route(_ONE, name)))

    def create(self, submission: Submission) -> str:
        return str(self._http.json("POST", "/internal/v1/sessions", submission)["name"])

    def pause(self, name: str) -> None:
        self._http.call("POST", route(_ONE + "/pause", name))

    def resume(self, name: str) -> None:
        self._http.call("POST", route(_ONE + "/resume", name))

    def delete(self, name: str) -> None:
        self._http.call("DELETE", route(_ONE, name))

    def change(self, name: str, change: MachineChange) -> list[str]:
        """Of one that is paused. Gives warnings."""
        return list(self._http.json("PATCH", route(_ONE, name), change)["warnings"])

    def log(self, name: str) -> bytes:
        """Of its build and its services, when it last ran."""
        return self._http.call("GET", route("/internal/v1/sessions/{}/log", name))

    def settled(
        self,
        name: str,
        timeout: float | None = None,
        on_news: Callable[[SessionView], None] = lambda view: None,
    ) -> SessionView | None:
        """It, once it is neither pending nor changing; None if it is gone. Raises TimeoutError."""
        started, last = time.monotonic(), None
        while True:
            try:
                view = self.get(name)
            except NotFound:
                return None
            if view["state"] != "pending" and view["changing"] is None:
                return view
            if last != (last := (view["state"], view["reason"])):
                on_news(view)
            if timeout is not None and time.monotonic() - started >= timeout:
                raise TimeoutError(f"{name} is still {view['changing'] or view['state']}.")
            time.sleep(min(0.5, 0.05 + (time.monotonic() - started) / 50))

    def connect(self, name: str, service: Literal["ssh", "exec"]) -> socket.socket:
        """A socket that leads to its SSH server, for its owner alone."""
        from gridrun.client.websocket import open_websocket, splice

        self.get(name)  # which starts a personal server, and finds its new address
        far = open_websocket(self._http, route("/internal/v1/sessions/{}/{}", name, service))
        ours, theirs = socket.socketpair()
        threading.Thread(target=splice, args=(far, ours), daemon=True).start()
        return theirs

    def ssh_keys(self) -> list[SshKeyView]:
        return list(self._http.json("GET", _KEYS))

    def add_ssh_key(self, new: NewSshKey) -> SshKeyView:
        """The same key again changes nothing."""
        return cast(SshKeyView, self._http.json("POST", _KEYS, new))

    def remove_ssh_key(self, id_or_name: str) -> SshKeyView:
        return cast(SshKeyView, self._http.json("DELETE", route(_KEYS + "/{}", id_or_name)))
