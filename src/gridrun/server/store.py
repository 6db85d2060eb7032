"""The object store, and the one that is a folder."""

import contextlib
import errno
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from gridrun.server.reserve import leave_room
from gridrun.spec.errors import Damaged, DiskFull, Unavailable
from gridrun.spec.host import remove_tree, sync_path
from gridrun.spec.units import MIB


class Store(Protocol):
    """An object is whole and durable once a write returns.

    A missing object is Damaged, and trouble that may pass is Unavailable.
    """

    def location(self, key: str) -> str: ...

    def draft(self) -> contextlib.AbstractContextManager[Path]: ...

    def put(self, key: str, data: bytes | bytearray) -> None: ...

    def put_draft(self, key: str, draft: Path) -> None: ...

    def read(self, key: str, offset: int, size: int) -> bytes: ...

    def stream(self, key: str) -> Iterator[bytes]: ...

    def signing_endpoint(self) -> str | None:
        """Where signed URLs lead. None if there are none to be had. Makes no request."""

    def signed_url(self, key: str, seconds: float) -> str | None: ...

    def has_lost(self, key: str, size: int) -> bool: ...

    def delete(self, key: str) -> None: ...


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root
        # On the store's file system, so that a draft becomes an object by a rename.
        self._drafts = root / "drafts"
        remove_tree(self._drafts)
        self._drafts.mkdir()

    def location(self, key: str) -> str:
        return str(self._root / key)

    @contextlib.contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty file to fill and give to `put_draft`. It is removed otherwise."""
        with self._explained():
            leave_room(self._drafts)
            descriptor, name = tempfile.mkstemp(dir=self._drafts)
            os.close(descriptor)
            try:
                yield Path(name)
            finally:
                Path(name).unlink(missing_ok=True)

    def put(self, key: str, data: bytes | bytearray) -> None:
        with self.draft() as draft:
            draft.write_bytes(data)
            self.put_draft(key, draft)

    def put_draft(self, key: str, draft: Path) -> None:
        with self._explained():
            path = self._root / key
            self._make_folder(path.parent)
            sync_path(draft)
            os.replace(draft, path)
            sync_path(path.parent)

    def read(self, key: str, offset: int, size: int) -> bytes:
        try:
            with open(self._root / key, "rb") as file:
                file.seek(offset)
                return file.read(size)
        except OSError as error:
            # With the whole folder away, as when a disk is unplugged, nothing is known to be lost.
            is_lost = error.errno in (errno.ENOENT, errno.EIO) and self._drafts.exists()
            kind = Damaged if is_lost else Unavailable
            raise kind(f"Cannot read {self.location(key)}: {error.strerror}.") from error

    def stream(self, key: str) -> Iterator[bytes]:
        offset = 0
        while block := self.read(key, offset, 4 * MIB):
            offset += len(block)
            yield block

    def signing_endpoint(self) -> str | None:
        return None

    def signed_url(self, key: str, seconds: float) -> str | None:
        return None

    def has_lost(self, key: str, size: int) -> bool:
        """True if the object is plainly gone or cut short."""
        try:
            return (self._root / key).stat().st_size != size
        except OSError as error:
            return error.errno == errno.ENOENT and os.path.exists(self._drafts)

    def delete(self, key: str) -> None:
        with self._explained():
            self._drafts.stat()  # or an absent store would seem to have nothing to delete
            (self._root / key).unlink(missing_ok=True)

    def _make_folder(self, folder: Path) -> None:
        if not folder.is_dir():
            self._make_folder(folder.parent)
            folder.mkdir(exist_ok=True)
            sync_path(folder.parent)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = f"Cannot write to the store in {self._root}: {error.strerror}."
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                advice = "Free some space, for one by deleting Runs or Datastore versions."
                raise DiskFull(f"{cause} {advice}") from error
            raise Unavailable(cause) from error
