"""Downloads a URL to a file, and continues where an earlier try ended."""

import contextlib
import email.utils
import errno
import hashlib
import json
import re
import shutil
import time
from collections.abc import Callable
from datetime import UTC
from email.message import Message
from http.client import HTTPResponse
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from gridrun.client.datastores.web_request import (
    NETWORK_ERRORS,
    Interrupted,
    Source,
    interruption,
    without_secrets,
)
from gridrun.spec.errors import GridError, Refused, Unavailable
from gridrun.spec.units import MIB, format_size

__all__ = ["Downloaded", "download", "without_secrets"]

PAUSES_SECONDS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)  # between tries that get no further

_MAX_RETRY_AFTER_SECONDS = 60
_MAX_NAME = 255
_MAX_MTIME_NS = 2**63 - 1
_CONTENT_RANGE = re.compile(r"bytes ([0-9]{1,18})-[0-9]{1,18}/([0-9]{1,18})")


class Downloaded(NamedTuple):
    path: Path
    filename: str
    mtime_ns: int


class _Remote(NamedTuple):
    """What the bytes on disk are the start of. It is saved beside them."""

    url_hash: str
    validator: tuple[str, str] | None  # a header and its value, which change with the content
    size: int | None
    filename: str
    mtime_ns: int


def download(url: str, folder: Path, on_progress: Callable[[int, int | None], None]) -> Downloaded:
    """Fetch all of `url` into `folder`, which one process at a time may use.

    What an earlier call left there is used if the server says that the file is still the same.
    `on_progress` gets the bytes so far, which fall back if it starts over, and the total if known.
    """
    source = Source(url)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return _with_retries(_Transfer(source, folder, on_progress), source.shown)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        raise (Refused if full else GridError)(
            f"Cannot write the download of {source.shown} to {folder}: {error.strerror}. "
            f"{'Free some space' if full else 'Mend that'}, then run the command again."
        ) from error


class _Transfer:
    def __init__(
        self, source: Source, folder: Path, on_progress: Callable[[int, int | None], None]
    ) -> None:
        self._source = source
        self._url_hash = hashlib.sha256(source.address.encode()).hexdigest()
        self._body = folder / "download"
        self._note = folder / "download.json"
        self._on_progress = on_progress
        self._unconfirmed_end: int | None = None

    def held(self) -> int:
        return self._body.stat().st_size if self._body.exists() else 0

    def attempt(self) -> Downloaded | None:
        """One request. None means that it went well, and that another is needed."""
        remote, headers = self._saved(), {}
        # One byte of overlap, so that a complete file is confirmed like a partial one.
        start = self.held() - 1
        if remote and remote.validator and start >= 0:
            headers = {"Range": f"bytes={start}-", "If-Range": remote.validator[1]}
        with self._source.get(headers) as response:
            if response.status == 200:
                remote, start = self._start_over(response), 0
            elif remote and (size := _continued_size(response, remote, start)) is not None:
                remote = remote._replace(size=size)
            else:
                self._note.unlink(missing_ok=True)
                raise Interrupted("the server could not continue the download")
            self._check_room(remote.size, start)
            end = self._receive(response, start, remote.size)
        if remote.size is not None and end != remote.size:
            raise Interrupted("the connection closed before the end of the file")
        if remote.size is None and not response.chunked and end != self._unconfirmed_end:
            # Such a body ends when the connection does, so only a second answer can vouch for it.
            earlier, self._unconfirmed_end = self._unconfirmed_end, end
            if earlier is None:
                return None
            raise Interrupted("the server gives no length, and its answers differ in length")
        return Downloaded(self._body, remote.filename, remote.mtime_ns)

    def _saved(self) -> _Remote | None:
        try:
            remote = _Remote(**json.loads(self._note.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return None
        return remote if remote.url_hash == self._url_hash else None

    def _start_over(self, response: HTTPResponse) -> _Remote:
        headers = response.headers
        modified = _seconds(headers.get("Last-Modified"))
        remote = _Remote(
            self._url_hash,
            _validator(headers),
            response.length,
            _filename(headers, self._source.address, response.url),
            time.time_ns() if modified is None else min(modified * 10**9, _MAX_MTIME_NS),
        )
        # In this order, a kill never leaves one file's bytes with another's note.
        self._body.write_bytes(b"")
        self._note.write_text(json.dumps(remote._asdict()))
        return remote

    def _check_room(self, size: int | None, start: int) -> None:
        disk = shutil.disk_usage(self._body.parent)
        if size is not None and disk.total and size - start > disk.free:
            raise Refused(
                f"{self._source.shown} needs {format_size(size - start)} more in "
                f"{self._body.parent}, where {format_size(disk.free)} is free. "
                "Free some space, then run the command again."
            )

    def _receive(self, response: HTTPResponse, position: int, size: int | None) -> int:
        with open(self._body, "r+b") as file:
            file.seek(position)
            while True:
                self._on_progress(position, size)
                try:
                    data = response.read1(MIB)
                except (ValueError, *NETWORK_ERRORS) as error:
                    raise interruption(error) from None
                if not data:
                    return position
                position += file.write(data)
                file.flush()


def _with_retries(transfer: _Transfer, shown: str) -> Downloaded:
    """Tries are counted only while they get no further than the best one."""
    furthest, failures = transfer.held(), 0
    while True:
        try:
            if downloaded := transfer.attempt():
                return downloaded
        except Interrupted as trouble:
            if transfer.held() > furthest:
                furthest, failures = transfer.held(), 0
            if failures == len(PAUSES_SECONDS):
                raise Unavailable(
                    f"Cannot download {shown} after {failures + 1} tries: {trouble}. "
                    "Check the URL and the network, then run the command again."
                ) from None
            time.sleep(max(PAUSES_SECONDS[failures], min(trouble.wait, _MAX_RETRY_AFTER_SECONDS)))
            failures += 1


def _continued_size(response: HTTPResponse, remote: _Remote, start: int) -> int | None:
    """The file's size, if this is the same file from `start` on. Some servers ignore If-Range."""
    span = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", "").strip())
    if response.status != 206 or not span or int(span[1]) != start or not remote.validator:
        return None
    header, value = remote.validator
    same = response.headers.get(header, value) == value and remote.size in (None, int(span[2]))
    return int(span[2]) if same else None


def _validator(headers: Message) -> tuple[str, str] | None:
    tag = headers.get("ETag", "")
    if tag and tag.isprintable() and not tag.startswith("W/"):
        return "ETag", tag
    date = headers.get("Last-Modified", "")
    modified, now = _seconds(date), _seconds(headers.get("Date"))
    # A file written in this very second could change again and keep its date.
    if modified is not None and date.isprintable() and (now is None or modified < now):
        return "Last-Modified", date
    return None


def _seconds(date: str | None) -> int | None:
    try:
        moment = email.utils.parsedate_to_datetime(date or "")
    except (ValueError, OverflowError):
        return None
    return max(0, int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()))


def _filename(headers: Message, asked: str, answered: str) -> str:
    """The server's name for the file, else that of either URL, one with a suffix first."""
    from_urls = [_safe_name(unquote(urlsplit(url).path)) for url in (asked, answered)]
    from_urls.sort(key=lambda name: "." not in name)
    return next(filter(None, [_safe_name(_offered_name(headers)), *from_urls]), "download")


def _offered_name(headers: Message) -> str:
    try:
        parameters = headers.get_params([], header="Content-Disposition")
    except (TypeError, ValueError):  # what `email` makes of a malformed continuation
        return ""
    names = [value for key, value in parameters if key == "filename"]
    for name in names:
        if isinstance(name, tuple):  # `filename*`, which names its encoding and comes first
            with contextlib.suppress(ValueError):
                return email.utils.collapse_rfc2231_value(name)
    plain = next((name for name in names if isinstance(name, str)), "")
    with contextlib.suppress(UnicodeError):
        return plain.encode("latin-1").decode()
    return plain


def _safe_name(text: str) -> str:
    last = re.split(r"[/\\]", text.rstrip("/"))[-1]
    name = "".join(filter(str.isprintable, last)).strip()
    # The end is what is kept of a long name, because the suffix says what the file is.
    return name.encode()[-_MAX_NAME:].decode(errors="ignore") if name.strip(".") else ""
