"""Joins the parts of a lazy mount, and keeps reads that must wait away from those that need not."""

import functools
import os
import queue
import threading
from collections.abc import Callable
from pathlib import Path

from gridrun.snapshots.entries import Entry
from gridrun.snapshots.lazy.cache import DiskCache
from gridrun.snapshots.lazy.connection import Connection
from gridrun.snapshots.lazy.contents import Contents, NotCached
from gridrun.snapshots.lazy.prefetch import Prefetcher
from gridrun.snapshots.lazy.read_ahead import ReadAhead
from gridrun.snapshots.lazy.tree import Tree
from gridrun.snapshots.packs import MAX_PACK_SIZE
from gridrun.snapshots.reader import Snapshot

_MAX_WAITING_READS = 64
_MAX_REPORTED = 1000

_Reply = Callable[[bytes | None], None]


class LazyMount:
    """Serves a snapshot over FUSE descriptors, from threads of this process.

    `folder` caches about `limit` bytes of it for all processes that name that folder. `readers`
    is the number of packs fetched at once. `on_error` gets a line for each file that could not be
    read, from any thread. With `public`, any user can read all. This process must never touch the
    mount itself.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        folder: Path,
        *,
        limit: int,
        readers: int = 4,
        public: bool = False,
        on_error: Callable[[str], None],
    ) -> None:
        self._manifest = snapshot.manifest.path
        self._cache = DiskCache(folder, limit)
        self._prefetcher = Prefetcher(snapshot, self._cache, max(readers, 1))
        self._contents = Contents(snapshot, self._cache, self._prefetcher)
        self._window = min((readers + 1) * MAX_PACK_SIZE, limit // 2)
        self._is_public = public
        self._on_error = on_error
        self._connections: list[Connection] = []
        self._waiting: queue.SimpleQueue[tuple[Entry, int, int, _Reply] | None]
        self._waiting = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._threads = 0
        self._reported: set[bytes] = set()
        self._lock = threading.Lock()
        self._is_closed = False

    def serve(self, fd: int) -> None:
        """Start to answer a mounted descriptor, and own it. May be called for several mounts."""
        tree = Tree(self._manifest)
        read = functools.partial(self._read, ReadAhead(tree, self._window))
        self._connections.append(Connection(fd, tree, read, self._report, self._is_public))

    def close(self) -> None:
        """Stop serving and fetching, without waiting for the store. Later reads fail."""
        self._is_closed = True
        for connection in self._connections:
            connection.close()
        self._contents.close()
        self._prefetcher.close()
        for _ in range(self._threads):
            self._waiting.put(None)

    def _read(
        self, ahead: ReadAhead, entry: Entry, offset: int, size: int, later: _Reply
    ) -> bytes | None:
        if (size := min(size, entry.size - offset)) <= 0:
            return b""
        # Until the cache is full, every unit that a read misses is fetched anyway.
        if self._prefetcher.has_met_limit:
            for unit in ahead.after(entry, offset, size):
                if not self._cache.has(unit.name):
                    self._prefetcher.want(unit, evict=True)
        try:
            data = self._contents.read(entry, offset, size, may_wait=False)
        except NotCached:
            self._waiting.put((entry, offset, size, later))
            with self._lock:
                if not self._idle.acquire(blocking=False) and self._threads < _MAX_WAITING_READS:
                    self._threads += 1
                    threading.Thread(target=self._work, name="lazy-read", daemon=True).start()
            return None
        self._prefetcher.start()
        return data

    def _work(self) -> None:
        while (read := self._waiting.get()) and not self._is_closed:
            entry, offset, size, reply = read
            data = None
            try:
                data = self._contents.read(entry, offset, size, may_wait=True)
            except Exception as error:  # Whatever went wrong, the script must get its EIO.
                self._report(entry.path, error)
            finally:
                reply(data)
            self._idle.release()

    def _report(self, path: bytes, error: Exception) -> None:
        with self._lock:
            if self._is_closed or path in self._reported or len(self._reported) > _MAX_REPORTED:
                return
            self._reported.add(path)
            is_past_limit = len(self._reported) > _MAX_REPORTED
        line = " ".join(str(error).splitlines()) or type(error).__name__
        if is_past_limit:
            self._on_error(f"Over {_MAX_REPORTED:,} files cannot be read. No more are named.")
        else:
            self._on_error(f"Cannot read {os.fsdecode(path)!r}. {line}")
