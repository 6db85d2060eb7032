"""Turns pieces into stored packs, leaving out those that are stored already."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from gridrun.snapshots.depot import Depot
from gridrun.snapshots.entries import Piece
from gridrun.snapshots.packs import PackBuilder

# Each pack on its way holds 16 MiB of memory.
_PACKS_IN_FLIGHT = 4


class Packer:
    def __init__(self, depot: Depot, snapshot: str) -> None:
        self.new_bytes = 0
        self._depot = depot
        self._snapshot = snapshot
        self._open = PackBuilder()
        self._sent: deque[tuple[PackBuilder, Future[None]]] = deque()
        self._senders = ThreadPoolExecutor(_PACKS_IN_FLIGHT, thread_name_prefix="pack")

    def place(self, contents: Sequence[tuple[bytes, bytes]]) -> list[Piece]:
        """The place of each (hash, bytes), which is good once `finish` has returned."""
        if not contents:
            return []
        # Gathered before asking, so that a pack that lands in between is in one of the two.
        known = dict(self._open.pieces)
        for pack, _ in self._sent:
            known.update(pack.pieces)
        if unknown := list({digest for digest, _ in contents if digest not in known}):
            known.update((piece.hash, piece) for piece in self._depot.find(self._snapshot, unknown))
        for digest, data in contents:
            if digest not in known:
                if not self._open.has_room_for(len(data)):
                    self._send()
                known[digest] = self._open.add(digest, data)
                self.new_bytes += len(data)
        return [known[digest] for digest, _ in contents]

    def finish(self) -> None:
        if self._open.pieces:
            self._send()
        while self._sent:
            self._sent.popleft()[1].result()

    def close(self) -> None:
        self._senders.shutdown(wait=False, cancel_futures=True)

    def _send(self) -> None:
        while self._sent and (len(self._sent) >= _PACKS_IN_FLIGHT or self._sent[0][1].done()):
            self._sent.popleft()[1].result()
        pack, self._open = self._open, PackBuilder()
        self._sent.append((pack, self._senders.submit(self._put, pack)))

    def _put(self, pack: PackBuilder) -> None:
        self._depot.put_pack(self._snapshot, pack.id, pack.seal())
