"""HTTP to a gridrun server, over TCP or a Unix socket, with nothing slow to import."""

import contextlib
import functools
import http.client
import json
import socket
import ssl
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlencode, urlsplit

from gridrun.spec.errors import (
    GridError,
    InvalidInput,
    Refused,
    Unavailable,
    Unreachable,
    error_from_wire,
)
from gridrun.spec.host import short_socket_path
from gridrun.spec.units import MIB
from gridrun.spec.version import CLIENT_PROTOCOL, PROTOCOL_HEADER, VERSION, VERSION_HEADER
from gridrun.spec.wire import encode_request

T = TypeVar("T")

_TIMEOUT_SECONDS = 300
_CONNECT_SECONDS = 10  # off the company's network, a server does not refuse: it is silent
_PROXY_REFUSALS = (408, 413, 429)  # what a proxy in front of a real server may answer
_PROXY_FINDS_NONE = (502, 503, 504)
_NOT_OURS = "What answers at {} is no gridrun server: {}. Check the address."


class Http:
    """Safe to use from several threads. Every route may be called twice, so failures are retried.

    `recover(error, failures)` runs after each failure. It returns to try again, or raises.
    """

    def __init__(
        self,
        address: str,
        key: str,
        recover: Callable[[GridError, int], None],
        *,
        authority: str | None = None,
    ) -> None:
        self.address = address
        self.key = key
        self.authority = authority  # a certificate to trust beside the system's, as PEM
        self.has_answered = False
        self._recover = recover
        self._idle: list[http.client.HTTPConnection] = []

    def json(self, method: str, path: str, value: object = None, *, retry: bool = True) -> Any:
        body = b"" if value is None else encode_request(value)
        answer = self.call(method, path, body, retry=retry)
        try:
            return json.loads(answer)
        except ValueError as error:
            raise Unavailable(_NOT_OURS.format(self.address, "it sent no JSON")) from error

    def call(
        self, method: str, path: str, body: bytes | Path = b"", *, retry: bool = True
    ) -> bytes:
        return self.stream(method, path, body, lambda response: response.read(), retry=retry)

    def stream(
        self,
        method: str,
        path: str,
        body: bytes | Path,
        consume: Callable[[http.client.HTTPResponse], T],
        *,
        retry: bool = True,
    ) -> T:
        failures = 0
        while True:
            try:
                with self._exchange(method, path, body) as response:
                    return consume(response)
            except GridError as error:
                if not retry:
                    raise
                self._recover(error, failures := failures + 1)

    def connected(self, path: str) -> tuple[socket.socket, str, dict[str, str]]:
        """A new socket, past TLS, and the URL and the headers with which to upgrade it."""
        connection = _connection_to(self.address, self.authority)
        try:
            connection.connect()
        except OSError as error:
            raise Unreachable(f"Cannot reach the server at {self.address}: {error}.") from error
        url = urlsplit("//localhost" if self.address.startswith("unix:") else self.address)
        return connection.sock, f"ws://{url.netloc}{url.path.rstrip('/')}{path}", self._headers()

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    @contextlib.contextmanager
    def _exchange(
        self, method: str, path: str, body: bytes | Path
    ) -> Iterator[http.client.HTTPResponse]:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = _connection_to(self.address, self.authority)
        try:
            try:
                self._send(connection, method, path, body)
                response = connection.getresponse()
            except ssl.SSLCertVerificationError as error:
                raise Refused(
                    f"The certificate of {self.address} is not trusted: {error.verify_message}. "
                    "If your own authority signed it, give that to `grid login --ca_file`."
                ) from error
            except OSError as error:
                raise ConnectionError(error.errno, error.strerror or str(error)) from error
            if response.status >= 300:
                raise refusal(self.address, response.status, response.read())
            self.has_answered = True
            yield response
        except (ConnectionError, TimeoutError, ssl.SSLError, http.client.HTTPException) as error:
            connection.close()
            self.close()
            why = getattr(error, "strerror", None) or "the connection broke"
            raise Unreachable(f"Cannot reach the server at {self.address}: {why}.") from error
        except BaseException:
            connection.close()
            raise
        self._idle.append(connection)

    def _headers(self) -> dict[str, str]:
        headers = {VERSION_HEADER: VERSION, PROTOCOL_HEADER: str(CLIENT_PROTOCOL)}
        return headers | ({"Authorization": f"Bearer {self.key}"} if self.key else {})

    def _send(
        self, connection: http.client.HTTPConnection, method: str, path: str, body: bytes | Path
    ) -> None:
        if not self.address.startswith("unix:"):
            path = urlsplit(self.address).path.rstrip("/") + path
            if connection.sock is None:
                connection.connect()
            connection.sock.settimeout(_TIMEOUT_SECONDS)
        headers = self._headers()
        # A server that refuses a large body closes early, and its answer says more than the break.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
            if isinstance(body, Path):
                with open(body, "rb") as file:
                    headers["Content-Length"] = str(body.stat().st_size)
                    connection.request(method, path, file, headers)
            else:
                connection.request(method, path, body, headers)


def route(template: str, *names: object, **query: object) -> str:
    """A path with each name escaped into its `{}`, and the parameters that are not None."""
    if any(name == "" or "/" in str(name) for name in names):
        raise InvalidInput("A name cannot be empty or hold a slash.")
    path = template.format(*(quote(str(name), safe="", errors="replace") for name in names))
    given: Mapping[str, object] = {key: value for key, value in query.items() if value is not None}
    return f"{path}?{urlencode(given, doseq=True, errors='replace')}" if given else path


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, path: Path) -> None:
        super().__init__("localhost", timeout=_TIMEOUT_SECONDS, blocksize=MIB)
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, MIB)
        self.sock.settimeout(self.timeout)
        with short_socket_path(self._path) as path:
            self.sock.connect(path)


def _connection_to(address: str, authority: str | None) -> http.client.HTTPConnection:
    if address.startswith("unix:"):
        return _UnixConnection(Path(address.removeprefix("unix:")))
    with contextlib.suppress(ValueError, http.client.InvalidURL):
        url = urlsplit(address)
        if url.scheme in ("http", "https") and url.hostname and url.path.isascii():
            url.hostname.encode("idna")  # as a socket would, which fails on an empty label
            patience: dict[str, Any] = {"timeout": _CONNECT_SECONDS, "blocksize": MIB}
            if url.scheme == "http":
                return http.client.HTTPConnection(url.hostname, url.port, **patience)
            trust = _trusting(authority)
            return http.client.HTTPSConnection(url.hostname, url.port, context=trust, **patience)
    raise InvalidInput(f"{address!r} is no server's address. Write it like https://HOST:PORT.")


@functools.cache
def _trusting(authority: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if authority:
        try:
            context.load_verify_locations(cadata=authority)
        except (ssl.SSLError, TypeError) as error:
            raise Refused("The authority's file holds no certificate in PEM form.") from error
    return context


def refusal(address: str, status: int, body: bytes) -> GridError:
    try:
        answer = json.loads(body)
        return error_from_wire(answer["error"], answer["message"])
    except (ValueError, KeyError, TypeError):
        if status < 500 and status not in _PROXY_REFUSALS:
            return Unavailable(_NOT_OURS.format(address, f"it sent HTTP status {status}"))
        if status in _PROXY_FINDS_NONE:
            return Unreachable(f"The proxy at {address} finds no server (HTTP status {status}).")
        if status == 413:
            return Refused(f"The proxy at {address} refuses a body this large. Raise its limit.")
        return Unavailable(f"The server failed with HTTP status {status}. Its log says why.")
