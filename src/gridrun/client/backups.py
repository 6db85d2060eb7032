"""Downloads a backup into a file, and sends one back."""

import contextlib
import http.client
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from gridrun.client.http import Http, route
from gridrun.spec.backups import (
    PORTION,
    PULSE,
    SUMMARY,
    Header,
    Report,
    RestoreRequest,
    RestoreStatus,
    Summary,
    altered,
    key_id,
    read_archive,
)
from gridrun.spec.errors import Conflict, Damaged, GridError, Refused, Unreachable
from gridrun.spec.home import Home
from gridrun.spec.host import sync_path
from gridrun.spec.names import new_id
from gridrun.spec.wire import decode

Progress = Callable[[int, int], None]


def download(server: Http, path: Path, progress: Progress, *, overwrite: bool) -> Report:
    """The file appears only once it is whole and its checksum holds."""
    _check_place(path, overwrite=overwrite)
    with (
        _explained("write", path),
        tempfile.NamedTemporaryFile(dir=path.parent, prefix=".grid-backup-") as file,
    ):

        def consume(response: http.client.HTTPResponse) -> Report:
            while response.peek(1)[:1] == PULSE:
                response.read(1)

            def read(size: int) -> bytes:
                file.write(block := response.read(size))
                return block

            return _checked(read, progress)[1]

        try:
            report = server.stream("POST", "/internal/v1/backups", b"", consume, retry=False)
        except Unreachable as error:
            raise Refused(f"The backup failed, so no file was written. {error}") from error
        except Damaged as error:
            raise Refused("The backup was cut off, so no file was written. Try again.") from error
        file.flush()
        os.fsync(file.fileno())
        _check_place(path, overwrite=overwrite)
        os.replace(file.name, path)
        Path(file.name).touch(0o600)  # for the block's end to remove
        sync_path(path.parent)
    return report


@contextlib.contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    with _explained("read", path), open(path, "rb") as file:
        yield file


def verify(file: BinaryIO, progress: Progress) -> Header:
    return _checked(file.read, progress)[0]


def find_secret_key(header: Header, given: Path | None) -> tuple[str, Path] | None:
    """The key that sealed the backup, and its file: the given one, or one in GRID_HOME."""
    home = Home.from_environment()
    for path in [given] if given else [home.secret_key, Home(home.root / "shared").secret_key]:
        with _explained("read", path) if given else contextlib.suppress(OSError):
            for key in path.read_text(errors="replace").split():
                if key_id(key) == header.key_id:
                    return key, path
    if given:
        raise Refused(f"{given} does not hold the secret key of the server that was backed up.")
    return None


def upload(server: Http, file: BinaryIO, request: RestoreRequest, progress: Progress) -> Report:
    path, sent = route("/internal/v1/restores/{}", new_id()), 0
    server.json("PUT", path, request)
    try:
        while True:
            file.seek(sent)
            answer = server.call("POST", f"{path}?offset={sent}", file.read(PORTION))
            status = decode(answer, RestoreStatus)
            if status.report:
                return status.report
            progress(0, status.received - sent)
            sent = status.received
    except (KeyboardInterrupt, OSError):
        with contextlib.suppress(GridError):
            server.call("DELETE", path, retry=False)
        raise


def _checked(read: Callable[[int], bytes], progress: Progress) -> tuple[Header, Report]:
    def counted(size: int) -> bytes:
        progress(0, len(block := read(size)))
        return block

    header, members = read_archive(counted)
    summaries = [member.document(Summary) for member in members if member.name == SUMMARY]
    if not summaries:
        raise altered()
    if summaries[0].failure:
        raise Refused(f"The backup failed, so no file was written. {summaries[0].failure}")
    return header, summaries[0].report


def _check_place(path: Path, *, overwrite: bool) -> None:
    if os.path.exists(path) and not os.path.isfile(path):
        raise Refused(f"{path} is not a plain file. Give the name of a file to write.")
    if os.path.lexists(path) and not overwrite:
        raise Conflict(f"{path} exists. Choose another name, or add --overwrite.")


@contextlib.contextmanager
def _explained(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refused(f"Cannot {verb} {path}: {error.strerror or error}.") from error
