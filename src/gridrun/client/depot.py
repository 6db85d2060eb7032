"""Snapshots' bytes, carried through the server, or read from its bucket where it offers that."""

from collections.abc import Collection, Sequence
from http.client import HTTPResponse
from pathlib import Path

from blake3 import blake3

from gridrun.client.direct import DirectReads
from gridrun.client.http import Http, route
from gridrun.snapshots.entries import Piece, unpack_pieces
from gridrun.spec.errors import Damaged
from gridrun.spec.signed_urls import OFFER_HEADER
from gridrun.spec.units import MIB

_SNAPSHOT = "/internal/v1/snapshots/{}"
_BATCH = 10_000


class HttpDepot:
    def __init__(self, http: Http) -> None:
        self._http = http
        self._direct = DirectReads(http)

    def find(self, snapshot: str, hashes: Sequence[bytes]) -> list[Piece]:
        path = route(_SNAPSHOT + "/find", snapshot)
        return unpack_pieces(self._http.call("POST", path, b"".join(hashes)))

    def lease(self, snapshot: str, packs: Collection[int]) -> set[int]:
        path, wanted = route(_SNAPSHOT + "/lease", snapshot), list(packs)
        batches = (wanted[start : start + _BATCH] for start in range(0, len(wanted), _BATCH))
        return {lost for batch in batches for lost in self._http.json("POST", path, batch)}

    def check(self, snapshot: str, pack: int) -> None:
        self._http.call("POST", route(_SNAPSHOT + "/packs/{}/check", snapshot, pack))

    def put_pack(self, snapshot: str, pack: int, data: bytes) -> None:
        self._http.call("PUT", route(_SNAPSHOT + "/packs/{}", snapshot, pack), data)

    def seal(self, snapshot: str, manifest: Path) -> None:
        self._http.call("PUT", route(_SNAPSHOT + "/manifest", snapshot), manifest)

    def fetch_manifest(self, snapshot: str, destination: Path) -> None:
        def save(response: HTTPResponse) -> None:
            self._note_offer(response)
            digest = blake3()
            with open(destination, "wb") as file:
                while block := response.read(MIB):
                    digest.update(block)
                    file.write(block)
            if digest.hexdigest() != response.getheader("X-Blake3"):
                raise Damaged(f"The store has damaged the list of files of snapshot {snapshot}.")

        self._http.stream("GET", route(_SNAPSHOT + "/manifest", snapshot), b"", save)

    def read(self, snapshot: str, pack: int, offset: int, size: int) -> bytes:
        def take(response: HTTPResponse) -> bytes:
            self._note_offer(response)
            return response.read()

        if (data := self._direct.read(snapshot, pack, offset, size)) is not None:
            return data
        path = route(_SNAPSHOT + "/packs/{}", snapshot, pack, offset=offset, size=size)
        return self._http.stream("GET", path, b"", take)

    def _note_offer(self, response: HTTPResponse) -> None:
        self._direct.is_offered = response.getheader(OFFER_HEADER) is not None
