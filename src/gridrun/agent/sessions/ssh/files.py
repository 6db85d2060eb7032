"""SFTP, which also serves scp where the machine has none."""

import asyncio
import os
import posixpath
from collections.abc import Callable
from typing import Any

import asyncssh


class Files(asyncssh.SFTPServer):
    """Paths start at the home folder.

    A file of a Datastore may have to be fetched, so content is read in a thread: the same loop
    carries the keystrokes of every shell.
    """

    def __init__(
        self, channel: asyncssh.SSHServerChannel[bytes], home: str, on_use: Callable[[], None]
    ) -> None:
        super().__init__(channel)
        self._home, self._on_use = os.fsencode(home), on_use

    def map_path(self, path: bytes) -> bytes:
        if path == b"~" or path.startswith(b"~/"):
            path = b"." + path[1:]
        return posixpath.join(self._home, path)

    async def open(self, path: bytes, pflags: int, attrs: asyncssh.SFTPAttrs) -> object:
        self._on_use()
        return await asyncio.to_thread(super().open, path, pflags, attrs)

    async def read(self, file_obj: Any, offset: int, size: int) -> bytes:
        self._on_use()
        return await asyncio.to_thread(os.pread, file_obj.fileno(), size, offset)

    def write(self, file_obj: Any, offset: int, data: bytes) -> int:
        self._on_use()
        file_obj.seek(offset)
        rest = memoryview(data)
        while rest:  # a disk that fills up takes a part, and only the next write fails
            rest = rest[file_obj.write(rest) :]
        return len(data)

    async def fsync(self, file_obj: Any) -> None:
        await asyncio.to_thread(os.fsync, file_obj.fileno())

    def exit(self) -> None:
        # OpenSSH's scp reports a failure if its SFTP server ends without a status.
        if self.channel.get_subsystem():
            self.channel.exit(0)
