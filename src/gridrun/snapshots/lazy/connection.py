"""Answers the kernel's requests for one mount. One thread does all that needs no waiting."""

import contextlib
import errno
import functools
import os
import select
import threading
from collections.abc import Callable, Iterator

from gridrun.snapshots.entries import Entry, Kind
from gridrun.snapshots.lazy import wire
from gridrun.snapshots.lazy.nodes import EMPTY, TOP, TOP_FOLDERS, Nodes, number_of
from gridrun.snapshots.lazy.tree import Tree, implied_folder
from gridrun.spec.errors import Damaged

# Given a range of a file, and a function to call later (with None for a failure) if it gives None.
Read = Callable[[Entry, int, int, Callable[[bytes | None], None]], bytes | None]

_AFTER_DOTS = 2
_MAX_RECENT = 256


class Connection:
    """Owns `device` and `tree`, and closes them when the mount is gone or at `close`."""

    def __init__(
        self,
        device: int,
        tree: Tree,
        read: Read,
        on_failure: Callable[[bytes, Exception], None],
        is_public: bool,
    ) -> None:
        self._device, self._tree, self._read, self._on_failure = device, tree, read, on_failure
        self._nodes = Nodes()
        self._recent: dict[int, Entry] = {}
        self._owner = os.geteuid(), os.getegid()
        self._is_public = is_public
        self._is_open = True
        self._closing = threading.Lock()  # so that no late reply goes to a reused descriptor
        self._woken, self._wake = os.pipe()
        os.set_blocking(device, False)
        self._thread = threading.Thread(target=self._serve, name="fuse", daemon=True)
        self._thread.start()

    def close(self) -> None:
        with self._closing:
            if self._is_open:
                self._is_open = False
                os.write(self._wake, b"\0")
        self._thread.join()

    def _serve(self) -> None:
        waiting = select.poll()
        waiting.register(self._device, select.POLLIN)
        waiting.register(self._woken, select.POLLIN)
        try:
            while self._is_open:
                try:
                    request = os.read(self._device, wire.MAX_REQUEST)
                except BlockingIOError:
                    waiting.poll()
                except FileNotFoundError:
                    continue  # The request was withdrawn.
                except OSError:
                    return  # The mount is gone.
                else:
                    self._handle(request)
        finally:
            with self._closing:
                self._is_open = False
                for descriptor in (self._device, self._woken, self._wake):
                    os.close(descriptor)
            self._tree.close()
            self._nodes.close()

    def _handle(self, request: bytes) -> None:
        operation, number, node = wire.REQUEST.unpack_from(request)
        try:
            answer = self._answer(operation, number, node, request[wire.REQUEST.size :])
        except Exception as error:  # The manifest is not trusted, and each request needs a reply.
            with contextlib.suppress(Exception):
                self._on_failure(self._nodes.path(node) or b".", error)
            answer = errno.EIO
        if answer is not None:
            self._reply(number, answer)

    def _answer(self, operation: int, number: int, node: int, body: bytes) -> bytes | int | None:
        """The reply's bytes, or an errno, or None for no reply at present."""
        match operation:
            case wire.READ:
                offset, size = wire.RANGE.unpack_from(body)
                later = functools.partial(self._reply_later, number)
                return self._read(self._entry(node), offset, size, later)
            case wire.LOOKUP:
                return self._look_up(node, body[: body.index(0)])
            case wire.READDIR | wire.READDIRPLUS:
                offset, size = wire.RANGE.unpack_from(body)
                return _up_to(size, self._list(node, offset, operation == wire.READDIRPLUS))
            case wire.GETATTR:
                return wire.status(self._attributes(node, self._entry(node)))
            case wire.READLINK:
                return self._entry(node).data or b""
            case wire.STATFS:
                return wire.file_system_status()
            case wire.INIT:
                return wire.greeting(body)
            case wire.FORGET | wire.BATCH_FORGET:
                return None
        # The kernel then stops asking. For opening and closing, it keeps its cache and succeeds.
        return errno.ENOSYS

    def _look_up(self, parent: int, name: bytes) -> bytes:
        if parent == TOP and (node := TOP_FOLDERS.get(name)):
            return wire.found(node, 0, self._attributes(node, self._entry(node)))
        if parent in (TOP, EMPTY):
            return wire.NO_NODE
        folder = self._path(parent)
        if (entry := self._tree.get(folder + b"/" + name if folder else name)) is None:
            return wire.NO_NODE
        node, generation = self._nodes.add(entry.path)
        self._remember(node, entry)
        return wire.found(node, generation, self._attributes(node, entry))

    def _list(self, parent: int, offset: int, with_nodes: bool) -> Iterator[bytes]:
        """The offset at which a listing goes on is the number of the child that came last."""
        if parent in (TOP, EMPTY):
            return
        folder = self._path(parent)
        dots = [(b".", parent), (b"..", number_of(folder.rpartition(b"/")[0])[0])]
        for resume_at, (name, node) in enumerate(dots[offset:], offset + 1):
            yield wire.NO_NODE * with_nodes + wire.listed(node, resume_at, Kind.FOLDER, name)
        after = self._nodes.path(offset) if offset > _AFTER_DOTS else None
        if offset > _AFTER_DOTS and after is None:
            return
        skipped = len(folder) + 1 if folder else 0
        for entry in self._tree.children(folder, after):
            node, generation = self._nodes.add(entry.path)
            record = wire.listed(node, node, entry.kind, entry.path[skipped:])
            if with_nodes:
                attributes = self._attributes(node, entry)
                record = wire.found(node, generation, attributes) + record
            yield record

    def _attributes(self, node: int, entry: Entry) -> bytes:
        shown = entry._replace(mode=entry.public_mode) if self._is_public else entry
        return wire.attributes(node, shown, *self._owner)

    def _entry(self, node: int) -> Entry:
        if entry := self._recent.get(node):
            return entry
        entry = implied_folder(b"") if node in (TOP, EMPTY) else self._tree.get(self._path(node))
        if entry is None:
            raise Damaged("The snapshot's manifest is damaged.")
        self._remember(node, entry)
        return entry

    def _remember(self, node: int, entry: Entry) -> None:
        if len(self._recent) >= _MAX_RECENT:
            self._recent.clear()
        self._recent[node] = entry

    def _path(self, node: int) -> bytes:
        if (path := self._nodes.path(node)) is None:
            raise Damaged("The table of the mount's files is damaged.")
        return path

    def _reply_later(self, number: int, data: bytes | None) -> None:
        with self._closing:
            if self._is_open:
                self._reply(number, errno.EIO if data is None else data)

    def _reply(self, number: int, answer: bytes | int) -> None:
        code, data = (answer, b"") if isinstance(answer, int) else (0, answer)
        head = wire.REPLY.pack(wire.REPLY.size + len(data), -code, number)
        with contextlib.suppress(OSError):  # The request was withdrawn, or the mount is gone.
            os.writev(self._device, (head, data))


def _up_to(size: int, records: Iterator[bytes]) -> bytes:
    taken = []
    for record in records:
        if (size := size - len(record)) < 0:
            break
        taken.append(record)
    return b"".join(taken)
