"""A real shared server, and its people, each with a laptop of their own."""

import contextlib
import http.client
import itertools
import json
import re
import signal
import subprocess
from typing import NamedTuple

from tests.support.grid import Grid, eventually
from tests.support.services import free_port


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)


class Person(Grid):
    """`person("status")` runs `grid` as them. `person.request(...)` uses their key."""

    def __init__(self, server, name, key):
        folder = server.folder / "people" / name
        super().__init__(folder / "home", folder / "project", GRID_URL=server.url, GRID_API_KEY=key)
        self.server, self.name, self.key = server, name, key

    def request(self, method, path, body=None, **options):
        return self.server.request(method, path, body, key=self.key, **options)

    def api(self, method, path, body=None):
        """The JSON of a request that must succeed."""
        answer = self.request(method, path, body)
        assert answer.status == 200, answer.body
        return answer.json()


class SharedServer:
    """`settings` become flags, and `env` the server's variables. A restart keeps the port."""

    def __init__(self, folder, *, env=None, **settings):
        self.folder = folder
        self.machine = Grid(folder / "home", folder / "cwd", **(env or {}))
        self.data = self.machine.home / "shared"
        self.settings = {"host": "127.0.0.1", "port": free_port(), **settings}
        self.url = f"http://{self.settings['host']}:{self.settings['port']}"
        self.process = self.admin = None
        self._numbers = itertools.count(1)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.machine.close()
            raise
        return self

    def __exit__(self, *_):
        self.machine.close()
        self.process.wait()

    @property
    def output(self):
        """All that it has printed and logged."""
        return (self.folder / "output").read_text()

    def command(self, **changes):
        given = {key: value for key, value in (self.settings | changes).items() if value != ""}
        return ["server", "start", "--foreground", *(f"--{k}={v}" for k, v in given.items())]

    def start(self, **changes):
        with open(self.folder / "output", "a") as output:
            before = output.tell()
            self.process = self.machine.spawn(
                *self.command(**changes), stdout=output, stderr=subprocess.STDOUT
            )

        def listens():
            assert self.process.poll() is None, self.output
            return "listens at" in self.output[before:]

        eventually(listens, "the server")
        if printed := re.search(r"grid_[0-9a-f]{48}", self.output[before:]):
            self.admin = Person(self, "admin", printed[0])

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(60)

    @contextlib.contextmanager
    def suspended(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def new_team(self):
        return self.admin.api("POST", "/api/v1/teams", {"name": self._fresh("team")})["name"]

    def person(self, team=None, role="member", *, name=None, **more):
        """A new user. Without `team`, of a new team."""
        name, team = name or self._fresh(role), team or self.new_team()
        self.admin.api("POST", "/api/v1/users", {"name": name, "team": team, "role": role, **more})
        person = Person(self, name, self.admin.api("POST", "/api/v1/keys", {"user": name})["key"])
        person.team = team
        return person

    def request(self, method, path, body=None, *, key=None, headers=None):
        """A body that is not bytes is sent as JSON."""
        headers = ({"Authorization": f"Bearer {key}"} if key else {}) | (headers or {})
        if not (body is None or isinstance(body, bytes)):
            body = json.dumps(body).encode()
        place = (self.settings["host"], self.settings["port"])
        with contextlib.closing(http.client.HTTPConnection(*place, timeout=120)) as connection:
            connection.request(method, path, body, headers)
            answer = connection.getresponse()
            return Answer(answer.status, answer.headers, answer.read())

    def _fresh(self, stem):
        return f"{stem}{next(self._numbers)}"
