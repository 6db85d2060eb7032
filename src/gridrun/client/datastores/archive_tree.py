"""What an archive may hold: paths that stay inside one tree, and no more than a limit."""

import os
import re
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from gridrun.snapshots.entries import Kind
from gridrun.spec.errors import InvalidInput, Refused
from gridrun.spec.terminal_text import printable
from gridrun.spec.units import GIB, count, format_size, parse_size

MAX_PATH = 4095
SPECIAL = Kind.DELETED  # how a reader lists a device, FIFO or socket, which a tree leaves out

_MAX_NAME = 255
_MAX_HOPS = 40  # as many links as Linux follows in one path
_MAX_MTIME_NS = 2**63 - 1
_LEAST_BYTES, _EXPANSION = GIB, 100
_LEAST_MEMBERS, _BYTES_PER_MEMBER = 2_000_000, 100
_ABSOLUTE = re.compile(rb"[/\\]|[A-Za-z]:[/\\]")
_CLIMBS = re.compile(rb"(?:\A|[/\\])\.\.(?:[/\\]|\Z)")
_NOTHING: Iterator[bytes] = iter(())


class Member(NamedTuple):
    """`blocks` is a file's content, 16 MiB at a time, and must be used before the next member.

    A hard link is a FILE with no blocks: its content is what the path `same_as` holds so far.
    """

    path: bytes
    kind: Kind
    mode: int
    mtime_ns: int
    size: int = 0
    link_target: bytes | None = None
    same_as: bytes | None = None
    blocks: Iterator[bytes] = _NOTHING


class Allowance:
    """How much an archive of a given size may expand to."""

    def __init__(self, archive_size: int, environment: Mapping[str, str]) -> None:
        self.size = max(_LEAST_BYTES, _EXPANSION * archive_size)
        self.members = max(_LEAST_MEMBERS, archive_size // _BYTES_PER_MEMBER)
        if text := environment.get("GRID_UNPACK_LIMIT"):
            self.size = parse_size(text, "GRID_UNPACK_LIMIT")
        if text := environment.get("GRID_UNPACK_MEMBERS"):
            if not re.fullmatch("[0-9]{1,15}", text):
                raise InvalidInput(
                    f"GRID_UNPACK_MEMBERS is {text!r}, which is no count. Write it like 5000000."
                )
            self.members = int(text)

    def check(self, size: int, members: int) -> None:
        if size > self.size:
            raise Refused(
                f"The archive expands to more than the limit of {format_size(self.size)}. "
                "If you trust it, raise the limit with GRID_UNPACK_LIMIT=SIZE."
            )
        if members > self.members:
            raise Refused(
                f"The archive holds more than the limit of {count(self.members, 'member')}. "
                "If you trust it, raise the limit with GRID_UNPACK_MEMBERS=COUNT."
            )


class Tree:
    """Turns members as an archive lists them into members of a sound tree.

    The paths seen are kept in `index`, an empty database, so that memory does not grow.
    """

    def __init__(
        self,
        index: sqlite3.Connection,
        allowance: Allowance,
        on_skip: Callable[[bytes, str], None],
    ) -> None:
        self._index = index
        self._allowance = allowance
        self._on_skip = on_skip
        self._size = self._members = 0
        self._last_folder = b""
        index.execute("PRAGMA journal_mode = OFF")
        index.execute("PRAGMA cache_size = -16384")
        index.execute(
            "CREATE TABLE seen (path BLOB PRIMARY KEY, kind, size, target, mtime_ns) WITHOUT ROWID"
        )

    def add(self, listed: Member) -> Iterator[Member]:
        """The folders that `listed` needs, then itself unless it is a link or is left out."""
        self._charge(listed.size, 1)
        path = clean_path(listed.path)
        if not path:
            if listed.kind != Kind.FOLDER:
                raise _refusal(listed.path, "has no name")
            return
        member = listed._replace(
            path=path,
            mode=listed.mode & 0o777 | (0o500 if listed.kind == Kind.FOLDER else 0o400),
            mtime_ns=max(-_MAX_MTIME_NS, min(listed.mtime_ns, _MAX_MTIME_NS)),
        )
        yield from self._parents(member)
        if member.same_as is not None:
            linked = self._hard_link(member, member.same_as)
            if linked is None:
                return
            member = linked
        if member.kind == SPECIAL:
            self._on_skip(path, "a device, FIFO or socket")
            return
        is_new = self._record(member)
        if member.kind == Kind.FILE or (member.kind == Kind.FOLDER and is_new):
            yield member

    def links(self) -> Iterator[Member]:
        """The symbolic links. Where one leads is known only after the last member."""
        rows = self._index.execute(
            "SELECT path, target, mtime_ns FROM seen WHERE kind = ?", (int(Kind.LINK),)
        )
        for path, target, mtime_ns in rows:
            if fault := self._follow(path, target):
                self._on_skip(path, fault)
            else:
                yield Member(path, Kind.LINK, 0o777, mtime_ns, link_target=target)

    def _charge(self, size: int, members: int) -> None:
        self._size += size
        self._members += members
        self._allowance.check(self._size, self._members)

    def _parents(self, member: Member) -> Iterator[Member]:
        folder = parent = member.path.rpartition(b"/")[0]
        if parent == self._last_folder:
            return
        missing = []
        while folder and (seen := self._find(folder)) is None:
            missing.append(folder)
            folder = folder.rpartition(b"/")[0]
        if folder and seen and seen.kind != Kind.FOLDER:
            holder = f"the {seen.kind.name.lower()} {_shown(folder)}"
            raise _refusal(member.path, f"lies under {holder}")
        self._charge(0, len(missing))
        for folder in reversed(missing):
            implied = Member(folder, Kind.FOLDER, 0o755, member.mtime_ns)
            self._record(implied)
            yield implied
        self._last_folder = parent

    def _hard_link(self, member: Member, target: bytes) -> Member | None:
        if _ABSOLUTE.match(target) or _CLIMBS.search(target):
            raise _refusal(member.path, "is a hard link that leads outside the archive")
        seen = self._find(clean_path(target))
        if seen is None or seen.kind == Kind.FOLDER:
            self._on_skip(member.path, "a hard link to no file in the archive")
            return None
        if seen.path == member.path:  # how GNU tar stores a file that it was given twice
            return None
        if seen.kind == Kind.LINK:
            return member._replace(kind=Kind.LINK, link_target=seen.link_target, same_as=None)
        self._charge(seen.size, 0)  # a download writes each one out in full
        return member._replace(size=seen.size, same_as=seen.path)

    def _record(self, member: Member) -> bool:
        """Whether the path is new."""
        row = (member.path, int(member.kind), member.size, member.link_target, member.mtime_ns)
        if self._index.execute("INSERT OR IGNORE INTO seen VALUES (?,?,?,?,?)", row).rowcount:
            return True
        if (seen := self._find(member.path)) and seen.kind != member.kind:
            kinds = f"a {seen.kind.name.lower()} and a {member.kind.name.lower()}"
            raise _refusal(member.path, f"is both {kinds}")
        self._index.execute("REPLACE INTO seen VALUES (?,?,?,?,?)", row)
        return False

    def _find(self, path: bytes) -> Member | None:
        query = "SELECT kind, size, target FROM seen WHERE path = ?"
        row = self._index.execute(query, (path,)).fetchone()
        return Member(path, Kind(row[0]), 0, 0, row[1], row[2]) if row else None

    def _follow(self, link: bytes, target: bytes) -> str | None:
        """Walk a link as the kernel would. Returns why it leads nowhere, or None."""
        if not target or b"\0" in target or len(target) > MAX_PATH:
            return "a dangling link"
        here, _, name = link.rpartition(b"/")
        ahead = [name]
        hops, fault = 0, None
        while ahead:
            part = ahead.pop()
            if part == b"..":
                if not here:
                    raise _refusal(link, "is a link that leads outside the archive")
                here = here.rpartition(b"/")[0]
            elif part not in (b"", b"."):
                step = here + b"/" + part if here else part
                seen = self._find(step)
                if seen and seen.link_target:
                    if seen.link_target.startswith(b"/"):
                        raise _refusal(link, "is a link that leads outside the archive")
                    if (hops := hops + 1) > _MAX_HOPS:
                        return "a loop of links"
                    ahead += reversed(seen.link_target.split(b"/"))
                    continue
                if not seen or seen.kind == Kind.LINK or (ahead and seen.kind == Kind.FILE):
                    fault = "a dangling link"
                here = step
        return fault


def clean_path(name: bytes) -> bytes:
    """`name` without empty and `.` parts. A backslash may separate parts, for all one knows."""
    if _ABSOLUTE.match(name):
        raise _refusal(name, "has an absolute path")
    if _CLIMBS.search(name):
        raise _refusal(name, "has '..' in its path")
    if b"\0" in name:
        raise _refusal(name, "has a NUL byte in its name")
    parts = [part for part in name.split(b"/") if part not in (b"", b".")]
    path = b"/".join(parts)
    if len(path) > _MAX_NAME and (len(path) > MAX_PATH or max(map(len, parts)) > _MAX_NAME):
        limits = f"{_MAX_NAME} bytes for a name or {MAX_PATH:,} for a path"
        raise _refusal(name, f"is past the limit of {limits}")
    return path


def _refusal(name: bytes, fault: str) -> Refused:
    return Refused(
        f"The archive was refused, because its member {_shown(name)} {fault}. If you trust it, "
        "unpack it yourself and create the Datastore from the folder."
    )


def _shown(name: bytes) -> str:
    return f"'{printable(os.fsdecode(name[:300]))}'"
