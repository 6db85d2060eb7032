"""Reads packs straight from the server's bucket, by signed URL.

The bucket's word counts for nothing: what it sends is checked here, and after any fault the
caller reads through the server. So only the server can make data count as lost or damaged.
"""

import bisect
import contextlib
import http.client
import json
import ssl
import threading
import time
import weakref
from dataclasses import dataclass
from urllib.parse import urlsplit

from blake3 import blake3

from gridrun.client.http import Http, route
from gridrun.snapshots.entries import Piece, pack_pieces, unpack_pieces
from gridrun.snapshots.packs import verify_pack
from gridrun.spec.errors import Damaged, GridError
from gridrun.spec.signed_urls import SignedPack, suits
from gridrun.spec.units import KIB

_CONNECT_SECONDS = 2
_SILENCE_SECONDS = 10
_SHUNNED_SECONDS = 300
# Below this, one request to the server is cheaper than the three that a new pack takes.
_WORTH_A_URL = 256 * KIB
_KEPT_URLS = 32
_TAIL = 16 * KIB
_TRAILER_SIZE = 16  # a pack's last bytes, which start with the size of the list before them
_LISTED_SIZE = len(pack_pieces([Piece(b"", 0, 0, 0)]))


@dataclass
class _Grant:
    signed: SignedPack
    until: float  # on the monotonic clock
    listing: bytes | None = None


class DirectReads:
    """Safe to use from several threads. It does nothing until `is_offered` is set."""

    def __init__(self, server: Http) -> None:
        self.is_offered = False
        self._server = server
        self._shunned_until = 0.0
        self._lock = threading.Lock()
        self._grants: dict[tuple[str, int], _Grant] = {}
        self._idle: dict[tuple[str, str], list[http.client.HTTPConnection]] = {}
        self._trust: ssl.SSLContext | None = None
        weakref.finalize(self, _close_all, self._idle)

    def read(self, snapshot: str, pack: int, offset: int, size: int) -> bytes | None:
        """None if the server has to be asked for these bytes."""
        if not self.is_offered or time.monotonic() < self._shunned_until:
            return None
        grant = self._grants.get((snapshot, pack))
        if grant is None or grant.until <= time.monotonic():
            grant = self._ask(snapshot, pack) if size >= _WORTH_A_URL else None
        if grant is None:
            return None
        try:
            return self._checked(grant, pack, range(offset, min(offset + size, grant.signed.size)))
        except (OSError, ValueError, http.client.HTTPException, Damaged):
            self._shun()
            return None

    def _ask(self, snapshot: str, pack: int) -> _Grant | None:
        path, asked_at = "/internal/v1/snapshots/{}/packs/{}/url", time.monotonic()
        try:
            answer = json.loads(self._server.call("GET", route(path, snapshot, pack), retry=False))
        except (GridError, ValueError):
            return None  # reading through the server tells of this, or waits it out
        if not (answer and suits(answer["url"], self._server.address)):
            self._shun()
            return None
        signed = SignedPack(**{name: answer[name] for name in SignedPack.__annotations__})
        with self._lock:
            self._grants.pop((snapshot, pack), None)
            grant = self._grants[snapshot, pack] = _Grant(signed, asked_at + signed.seconds)
            if len(self._grants) > _KEPT_URLS:
                del self._grants[next(iter(self._grants))]
        return grant

    def _checked(self, grant: _Grant, pack: int, span: range) -> bytes | None:
        """None for a span that is not made of whole pieces, and so cannot be checked."""
        signed = grant.signed
        if len(span) == signed.size:
            data = self._get(signed.url, span)
            _check_listing(signed, pack_pieces(verify_pack(pack, data)))
            return data
        if grant.listing is None:
            grant.listing = self._listing(signed)
        pieces = _pieces_within(grant.listing, span)
        if not pieces or (pieces[0].offset, _end(pieces[-1])) != (span.start, span.stop):
            return None
        view = memoryview(data := self._get(signed.url, span))
        for piece in pieces:
            start = piece.offset - span.start
            if blake3(view[start : start + piece.size]).digest() != piece.hash:
                raise Damaged("The bucket sent wrong bytes.")
        return data

    def _listing(self, signed: SignedPack) -> bytes:
        tail = self._get(signed.url, range(signed.size)[-_TAIL:])
        needed = int.from_bytes(tail[-_TRAILER_SIZE:][:4], "little") + _TRAILER_SIZE
        if needed > len(tail):
            tail = self._get(signed.url, range(signed.size)[-needed:])
        return _check_listing(signed, tail[-needed:-_TRAILER_SIZE])

    def _get(self, url: str, span: range) -> bytes:
        """It sends no header of gridrun's, and follows no redirect."""
        parts = urlsplit(url)
        idle = self._idle.setdefault((parts.scheme, parts.netloc), [])
        target = f"{parts.path}?{parts.query}"
        # The bucket may have closed a connection that lay idle.
        with contextlib.suppress(IndexError, ConnectionError, ssl.SSLError):
            return _exchange(idle.pop(), target, span, idle)
        return _exchange(self._connection(parts.scheme, parts.netloc), target, span, idle)

    def _connection(self, scheme: str, host: str) -> http.client.HTTPConnection:
        if scheme == "http":
            return http.client.HTTPConnection(host, timeout=_CONNECT_SECONDS)
        with self._lock:
            if self._trust is None:
                self._trust = ssl.create_default_context()
                if self._server.authority:
                    self._trust.load_verify_locations(cadata=self._server.authority)
        return http.client.HTTPSConnection(host, timeout=_CONNECT_SECONDS, context=self._trust)

    def _shun(self) -> None:
        self._shunned_until = time.monotonic() + _SHUNNED_SECONDS
        _close_all(self._idle)


def _exchange(
    connection: http.client.HTTPConnection,
    target: str,
    span: range,
    idle: list[http.client.HTTPConnection],
) -> bytes:
    try:
        if connection.sock is None:
            connection.connect()
        connection.sock.settimeout(_SILENCE_SECONDS)
        connection.request("GET", target, headers={"Range": f"bytes={span.start}-{span[-1]}"})
        with connection.getresponse() as response:
            if response.status not in (200, 206) or response.length != len(span):
                raise http.client.HTTPException(f"The bucket answered {response.status}.")
            data = response.read()
    except BaseException:
        connection.close()
        raise
    idle.append(connection)
    return data


def _close_all(idle: dict[tuple[str, str], list[http.client.HTTPConnection]]) -> None:
    for connections in list(idle.values()):
        with contextlib.suppress(IndexError):
            while True:
                connections.pop().close()


def _check_listing(signed: SignedPack, listing: bytes) -> bytes:
    if blake3(listing).hexdigest() != signed.listing_hash:
        raise Damaged("The bucket sent another pack.")
    return listing


def _pieces_within(listing: bytes, span: range) -> list[Piece]:
    """Those that start in the span. Only they are unpacked, since a pack can list 32,768."""

    def offset_at(start: int) -> int:
        return unpack_pieces(listing[start : start + _LISTED_SIZE])[0].offset

    starts = range(0, len(listing), _LISTED_SIZE)
    first, last = (bisect.bisect_left(starts, at, key=offset_at) for at in (span.start, span.stop))
    return unpack_pieces(listing[first * _LISTED_SIZE : last * _LISTED_SIZE])


def _end(piece: Piece) -> int:
    return piece.offset + piece.size
