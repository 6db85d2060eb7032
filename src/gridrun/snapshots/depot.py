"""What writing and reading snapshots ask of the place that keeps them."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Protocol

from gridrun.snapshots.entries import Piece


class Depot(Protocol):
    """Every method may be called from several threads, and again after a failure.

    A snapshot begins with the first call that names it. From then on it leases each pack that it
    writes or is told of, so nothing that it relies on is collected under it.
    """

    def find(self, snapshot: str, hashes: Sequence[bytes]) -> list[Piece]:
        """Those of these pieces that are stored already."""

    def lease(self, snapshot: str, packs: Collection[int]) -> set[int]:
        """Lease packs, so as to copy entries that name them. Returns those that are not there."""

    def check(self, snapshot: str, pack: int) -> None:
        """Have a pack read whole. If it is damaged, `find` and `lease` offer it no more."""

    def put_pack(self, snapshot: str, pack: int, data: bytes) -> None: ...

    def seal(self, snapshot: str, manifest: Path) -> None:
        """Store the manifest, once all packs are stored."""

    def fetch_manifest(self, snapshot: str, destination: Path) -> None: ...

    def read(self, snapshot: str, pack: int, offset: int, size: int) -> bytes:
        """These bytes of a pack, unchecked. Raises Damaged if the pack is gone."""
