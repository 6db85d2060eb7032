"""The backup file, and the messages of a restore.

The file is a tar archive: the header, the database, variables, logs, manifests, packs, the summary,
and last the BLAKE3 of all bytes before it.
"""

import hmac
import tarfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from blake3 import blake3

from gridrun.spec.errors import Damaged, InvalidInput, Refused
from gridrun.spec.units import MIB
from gridrun.spec.wire import decode

T = TypeVar("T")

FORMAT = 1
HEADER, DATABASE, SUMMARY, _CHECKSUM = "backup.json", "database.sqlite", "summary.json", "blake3"
PULSE = b"\n"  # what a server sends while the archive is not ready, and no part of it
PORTION = 8 * MIB  # of the file, in one request of a restore

_TAR_BLOCK = 512
_LARGEST_DOCUMENT = 64 * MIB
_MOST_WARNINGS = 100


@dataclass(frozen=True, kw_only=True)
class Header:
    format: int = FORMAT
    version: str = ""  # of gridrun
    revision: str = ""  # of the database
    installation: str = ""
    shared: bool = False
    key_id: str = ""  # of the secret key
    created_at: float = 0


@dataclass(kw_only=True)
class Report:
    """What a backup holds, or what a restore added."""

    counts: dict[str, int] = field(default_factory=dict)  # by table
    warnings: list[str] = field(default_factory=list)  # the first of them
    warning_count: int = 0

    def warn(self, text: str) -> None:
        self.warning_count += 1
        if len(self.warnings) < _MOST_WARNINGS:
            self.warnings.append(text)


@dataclass(frozen=True, kw_only=True)
class Summary:
    report: Report
    deleted_runs: list[str] = field(default_factory=list)  # meanwhile, so their files are not here
    failure: str | None = None  # why the server gave up


@dataclass(frozen=True, kw_only=True)
class RestoreRequest:
    owner: str | None = None
    secret_key: str | None = field(default=None, repr=False)
    without_secrets: bool = False
    rename: bool = False


@dataclass(frozen=True, kw_only=True)
class RestoreStatus:
    received: int  # bytes of the file
    report: Report | None = None  # once it is done


class Member(NamedTuple):
    name: str
    size: int
    blocks: Iterable[bytes]

    def whole(self, limit: int = _LARGEST_DOCUMENT) -> bytes:
        if self.size > limit:
            raise altered()
        return b"".join(self.blocks)

    def document(self, shape: type[T]) -> T:
        try:
            return decode(self.whole(), shape)
        except InvalidInput as error:
            raise altered() from error


def write_archive(members: Iterable[Member]) -> Iterator[bytes]:
    digest = blake3()
    for member in members:
        for block in _framed(member):
            digest.update(block)
            yield block
    yield _ending(digest.hexdigest())


def read_archive(read: Callable[[int], bytes]) -> tuple[Header, Iterator[Member]]:
    """`read` gives less than it is asked for only at the end. The last step checks the checksum."""
    members = _members(read)
    try:
        first = next(members, None)
    except Damaged:
        first = None
    if first is None or first.name != HEADER:
        raise Damaged("This is not a file that `grid admin backup` wrote.")
    header = first.document(Header)
    if header.format > FORMAT:
        raise too_new(header)
    return header, members


def key_id(secret_key: str) -> str:
    """As the server's vault derives it. It tells nothing of the key."""
    return hmac.digest(secret_key.encode(errors="surrogateescape"), b"id", "sha256")[:8].hex()


def altered() -> Damaged:
    return Damaged("The backup is cut short or was altered. Use another copy of it.")


def too_new(header: Header) -> Refused:
    return Refused(
        f"A newer gridrun, {header.version[:40]}, wrote this backup. "
        "Upgrade the server and the client to restore it."
    )


def _members(read: Callable[[int], bytes]) -> Iterator[Member]:
    digest = blake3()

    def take(size: int) -> Iterator[bytes]:
        while size:
            if not (block := read(min(size, MIB))):
                raise altered()
            digest.update(block)
            size -= len(block)
            yield block

    while True:
        head = read(_TAR_BLOCK)
        try:
            info = tarfile.TarInfo.frombuf(head, "ascii", "replace")
        except tarfile.HeaderError as error:
            raise altered() from error
        if info.name == _CHECKSUM or info.size < 0:
            ending = _ending(digest.hexdigest())
            if head + read(len(ending)) != ending:
                raise altered()
            return
        digest.update(head)
        blocks = take(info.size)
        yield Member(info.name, info.size, blocks)
        for unread in (blocks, take(-info.size % _TAR_BLOCK)):
            for _ in unread:
                pass


def _framed(member: Member) -> Iterator[bytes]:
    info = tarfile.TarInfo(member.name)
    info.size, info.mode = member.size, 0o600
    yield info.tobuf(tarfile.GNU_FORMAT)  # which holds any size in one block
    yield from member.blocks
    yield bytes(-member.size % _TAR_BLOCK)


def _ending(checksum: str) -> bytes:
    member = Member(_CHECKSUM, len(checksum), [checksum.encode()])
    return b"".join(_framed(member)) + bytes(2 * _TAR_BLOCK)
