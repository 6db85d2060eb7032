"""Takes snapshots in, and hands them out. Nothing that a client sends is trusted.

A snapshot is `open` while its packs arrive, `sealed` once its manifest is stored, `owned` when a
Run or a sync takes it, and `doomed` when that lets go. Until it is owned it has a lease, which
each call renews.
"""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, NoReturn, TypeVar

import sqlalchemy as sa
from blake3 import blake3

from gridrun.server.db.database import Database, Row
from gridrun.server.db.tables import packs, pieces, snapshot_packs, snapshots
from gridrun.server.store import Store
from gridrun.snapshots.entries import pack_pieces
from gridrun.snapshots.hashing import hash_file
from gridrun.snapshots.manifest import Manifest
from gridrun.snapshots.packs import MAX_PACK_SIZE, verify_pack
from gridrun.spec.errors import Conflict, Damaged, NotFound
from gridrun.spec.names import check_id

T = TypeVar("T")

LEASE_SECONDS = 24 * 3600
# Also for a snapshot that is not the caller's to read, which must look the same.
GONE = "These files were deleted or replaced while they were read. Try again."

_CHECKS_AT_ONCE = 16
_READING_SECONDS = 120

_GET = sa.select(snapshots).where(snapshots.c.id == sa.bindparam("id"))
_HOLDS = sa.select(snapshot_packs).where(
    snapshot_packs.c.snapshot_id == sa.bindparam("snapshot"),
    snapshot_packs.c.pack_id == sa.bindparam("pack"),
)
_SET = snapshots.update().where(snapshots.c.id == sa.bindparam("snapshot"))


class Writer(NamedTuple):
    """Only the user or the Placement that opened a snapshot may add to it, seal it and keep it."""

    team: str
    id: str

    def wrote(self, snapshot: Row) -> bool:
        return snapshot.team_id == self.team and snapshot.writer in (None, self.id)


def pack_key(team: str, pack: int) -> str:
    return f"{team}/packs/{pack:016x}"


def manifest_key(team: str, snapshot: str, manifest_hash: str) -> str:
    return f"{team}/manifests/{snapshot}-{manifest_hash[:16]}"


def in_batches(values: Iterable[T], size: int = 5000) -> Iterator[list[T]]:
    """Few enough at a time for one SQL statement."""
    rest = iter(values)
    while batch := list(itertools.islice(rest, size)):
        yield batch


def own(conn: sa.Connection, writer: Writer, snapshot: str) -> None:
    """Keep a sealed snapshot until `doom`. Each has one owner."""
    row = conn.execute(_GET, {"id": snapshot}).first()
    if row is None or not writer.wrote(row) or row.state != "sealed":
        raise Conflict("The upload is not complete, or was used before. Upload it again.")
    conn.execute(_SET, {"snapshot": snapshot, "state": "owned", "expires_at": None})


def doom(conn: sa.Connection, ids: Iterable[str]) -> None:
    """Give these snapshots to the collector."""
    for batch in in_batches(ids):
        conn.execute(
            snapshots.update().where(snapshots.c.id.in_(batch)).values(state="doomed", expires_at=0)
        )


def retire(conn: sa.Connection, ids: Sequence[str]) -> None:
    """As `doom`, but once nobody reads them."""
    conn.execute(
        snapshots.update().where(snapshots.c.id.in_(ids)).values(state="sealed", expires_at=0)
    )


def let_go_of_packs(conn: sa.Connection, snapshot: str, pack_ids: Iterable[int]) -> None:
    """Unlink packs from a snapshot. One that nothing else holds is doomed, and found no more."""
    links = snapshot_packs.c
    for batch in in_batches(pack_ids):
        conn.execute(
            snapshot_packs.delete().where(links.snapshot_id == snapshot, links.pack_id.in_(batch))
        )
        held = set(
            conn.scalars(sa.select(links.pack_id).where(links.pack_id.in_(batch)).distinct())
        )
        if unheld := set(batch) - held:
            conn.execute(packs.update().where(packs.c.id.in_(unheld)).values(state="doomed"))
            conn.execute(pieces.delete().where(pieces.c.pack_id.in_(unheld)))


def packs_of(conn: sa.Connection, snapshot: str) -> Sequence[int]:
    links = snapshot_packs.c
    return conn.scalars(sa.select(links.pack_id).where(links.snapshot_id == snapshot)).all()


class Snapshots:
    def __init__(self, db: Database, store: Store, clock: Callable[[], float] = time.time) -> None:
        self._db = db
        self._store = store
        self._clock = clock
        self._read_at: dict[str, float] = {}

    def open_after(
        self, conn: sa.Connection, writer: Writer, snapshot: str, earlier: Sequence[str]
    ) -> None:
        """Open a snapshot that takes the leases of interrupted ones, and ends those."""
        self._lease(conn, writer, snapshot)
        for one in earlier:
            _link(conn, snapshot, packs_of(conn, one))
        wrote = sa.select(sa.func.sum(snapshots.c.new_bytes)).where(snapshots.c.id.in_(earlier))
        conn.execute(_SET, {"snapshot": snapshot, "new_bytes": conn.scalar(wrote) or 0})
        doom(conn, earlier)

    def find(
        self, writer: Writer, snapshot: str, hashes: Sequence[bytes]
    ) -> list[tuple[bytes, int, int, int]]:
        team = writer.team
        by_key = dict(zip(piece_keys(team, hashes), hashes, strict=True))
        found = []
        with self._db.write() as conn:
            self._lease(conn, writer, snapshot)
            for keys in in_batches(by_key):
                rows = conn.execute(sa.select(pieces).where(pieces.c.key.in_(keys))).all()
                found += [(by_key[key], pack, start, size) for key, pack, start, size in rows]
            sound, unseen = _link_stored(conn, team, snapshot, {piece[1] for piece in found})
        sound -= self._lost_among(team, unseen)
        return [piece for piece in found if piece[1] in sound]

    def lease(self, writer: Writer, snapshot: str, pack_ids: Sequence[int]) -> list[int]:
        """Those that could not be leased."""
        with self._db.write() as conn:
            self._lease(conn, writer, snapshot)
            sound, unseen = _link_stored(conn, writer.team, snapshot, pack_ids)
        return sorted(set(pack_ids) - (sound - self._lost_among(writer.team, unseen)))

    def check(self, team: str, snapshot: str, pack: int) -> None:
        """A reader got wrong bytes. If the pack is to blame, its content will be stored anew."""
        try:
            verify_pack(pack, self.read(team, snapshot, pack, 0, MAX_PACK_SIZE))
        except Damaged:
            with self._db.write() as conn:
                _mark_damaged(conn, team, pack)

    def put_pack(self, writer: Writer, snapshot: str, pack: int, data: bytes | bytearray) -> None:
        team, listed = writer.team, verify_pack(pack, data)
        listing_hash = blake3(pack_pieces(listed)).hexdigest()
        this_pack = packs.c.id == pack
        # The row comes first, so that the collector knows of whatever a crash leaves behind.
        with self._db.write() as conn:
            self._lease(conn, writer, snapshot)
            row = conn.execute(sa.select(packs).where(this_pack)).first()
            if row is None:
                values = {"team_id": team, "size": len(data), "listing_hash": listing_hash}
                conn.execute(packs.insert(), {"id": pack, "state": "coming", **values})
            elif (row.team_id, row.listing_hash) != (team, listing_hash) or row.state == "doomed":
                raise Conflict("Another pack has this id, and a pack is never overwritten.")
            _link(conn, snapshot, [pack])
            if row is not None and row.state == "stored":
                return
        self._store.put(pack_key(team, pack), data)
        keys = piece_keys(team, [piece.hash for piece in listed])
        with self._db.write() as conn:
            if conn.scalar(sa.select(packs.c.state).where(this_pack)) in (None, "doomed"):
                self._take_back(pack_key(team, pack))
            stored = packs.update().where(this_pack, packs.c.state == "coming")
            if conn.execute(stored.values(state="stored")).rowcount and listed:
                more = snapshots.c.new_bytes + sum(piece.size for piece in listed)
                conn.execute(_SET.values(new_bytes=more), {"snapshot": snapshot})
                rows = ((key, *piece[1:]) for key, piece in zip(keys, listed, strict=True))
                self._db.add_pieces(conn, sorted(rows))

    def seal(self, writer: Writer, snapshot: str, draft: Path) -> None:
        with Manifest(draft) as manifest:
            manifest.check_rows()
            used, totals = manifest.packs(), manifest.totals()
        team, manifest_hash = writer.team, hash_file(draft).hex()
        with self._db.write() as conn:
            row = conn.execute(_GET, {"id": snapshot}).first()
            chosen = row.manifest_hash if row is not None and writer.wrote(row) else None
            if row is not None and chosen == manifest_hash and row.state in ("sealed", "owned"):
                return
            self._lease(conn, writer, snapshot)
            if chosen not in (None, manifest_hash):
                raise Conflict("This snapshot has another manifest.")
            stored = sa.select(packs.c.id).join(snapshot_packs).where(packs.c.state == "stored")
            if used and not used <= set(
                conn.scalars(stored.where(snapshot_packs.c.snapshot_id == snapshot))
            ):
                raise Damaged("The manifest names a pack that was not uploaded. Upload it again.")
            conn.execute(_SET, {"snapshot": snapshot, "manifest_hash": manifest_hash})
        self._store.put_draft(manifest_key(team, snapshot, manifest_hash), draft)
        with self._db.write() as conn:
            row = conn.execute(_GET, {"id": snapshot}).first()
            if row is None or row.state == "doomed" or row.manifest_hash != manifest_hash:
                self._take_back(manifest_key(team, snapshot, manifest_hash))
            if row.state == "open":
                conn.execute(_SET, {"snapshot": snapshot, "state": "sealed", **totals._asdict()})
                let_go_of_packs(conn, snapshot, set(packs_of(conn, snapshot)) - used)

    def manifest(self, team: str, snapshot: str) -> tuple[str, Iterator[bytes]]:
        """The manifest's hash and its bytes."""
        with self._db.read() as conn:
            row = _readable(conn, team, snapshot)
        self.note_read(snapshot)
        key = manifest_key(team, snapshot, row.manifest_hash)
        blocks = self._store.stream(key)
        # The first block is read here, where a failure can still be told.
        return row.manifest_hash, itertools.chain([next(blocks, b"")], blocks)

    def read(self, team: str, snapshot: str, pack: int, offset: int, size: int) -> bytes:
        return self._store.read(self.key_of_pack(team, snapshot, pack), offset, size)

    def key_of_pack(self, team: str, snapshot: str, pack: int) -> str:
        """For one who may read this snapshot, and is about to."""
        with self._db.read() as conn:
            _readable(conn, team, snapshot)
            if not conn.execute(_HOLDS, {"snapshot": snapshot, "pack": pack}).first():
                raise NotFound("These files lie in no such pack.")
        self.note_read(snapshot)
        return pack_key(team, pack)

    def note_read(self, snapshot: str) -> None:
        self._read_at[snapshot] = self._clock()

    def being_read(self) -> set[str]:
        """Those that a download may still need, though their owner has let go."""
        for snapshot, at in list(self._read_at.items()):
            if at < self._clock() - _READING_SECONDS:
                self._read_at.pop(snapshot, None)
        return set(self._read_at)

    def _take_back(self, key: str) -> NoReturn:
        """The upload ended while this object was written, so the collector may have missed it."""
        self._store.delete(key)
        raise Conflict("This upload is over. Start it again.")

    def _lost_among(self, team: str, sizes: Mapping[int, int]) -> set[int]:
        """Asks the store, since an upload that relies on a lost pack would be born damaged."""
        with ThreadPoolExecutor(_CHECKS_AT_ONCE) as pool:
            answers = pool.map(
                self._store.has_lost, [pack_key(team, p) for p in sizes], sizes.values()
            )
            lost = set(itertools.compress(sizes, answers))
        for pack in lost:
            with self._db.write() as conn:
                _mark_damaged(conn, team, pack)
        return lost

    def _lease(self, conn: sa.Connection, writer: Writer, snapshot: str) -> None:
        until = self._clock() + LEASE_SECONDS
        row = conn.execute(_GET, {"id": check_id(snapshot)}).first()
        if row is None:
            values = {"id": snapshot, "team_id": writer.team, "writer": writer.id}
            conn.execute(snapshots.insert(), {**values, "state": "open", "expires_at": until})
        elif not writer.wrote(row) or row.state != "open":
            raise Conflict("This upload is over. Start it again.")
        else:
            conn.execute(_SET, {"snapshot": snapshot, "expires_at": until})


def _mark_damaged(conn: sa.Connection, team: str, pack: int) -> None:
    this = (packs.c.id == pack, packs.c.team_id == team, packs.c.state == "stored")
    if conn.execute(packs.update().where(*this).values(state="damaged")).rowcount:
        conn.execute(pieces.delete().where(pieces.c.pack_id == pack))


def _readable(conn: sa.Connection, team: str, snapshot: str) -> Row:
    row = conn.execute(_GET, {"id": snapshot}).first()
    if row is None or row.team_id != team or row.state not in ("sealed", "owned"):
        raise NotFound(GONE)
    return row


def _link_stored(
    conn: sa.Connection, team: str, snapshot: str, pack_ids: Iterable[int]
) -> tuple[set[int], dict[int, int]]:
    """Those that could be linked, and the size of each that was not linked before."""
    sizes = {}
    query = sa.select(packs.c.id, packs.c.size, packs.c.team_id, packs.c.state)
    for batch in in_batches(pack_ids):
        rows = conn.execute(query.where(packs.c.id.in_(batch)))
        sizes.update({pack: size for pack, size, *facts in rows if facts == [team, "stored"]})
    return set(sizes), {pack: sizes[pack] for pack in _link(conn, snapshot, sizes)}


def _link(conn: sa.Connection, snapshot: str, pack_ids: Iterable[int]) -> list[int]:
    """Gives those that were not linked before."""
    links, added = snapshot_packs.c, list[int]()
    for batch in in_batches(pack_ids):
        linked = sa.select(links.pack_id).where(
            links.snapshot_id == snapshot, links.pack_id.in_(batch)
        )
        if new := set(batch) - set(conn.scalars(linked)):
            rows = [{"snapshot_id": snapshot, "pack_id": pack} for pack in new]
            conn.execute(snapshot_packs.insert(), rows)
            added += new
    return added


def piece_keys(team: str, hashes: Iterable[bytes]) -> list[bytes]:
    prefix = bytes.fromhex(team)
    return [prefix + digest for digest in hashes]
