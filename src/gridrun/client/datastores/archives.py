"""Reads a zip or tar archive as a tree, without writing any of it to disk."""

import contextlib
import lzma
import os
import re
import sqlite3
import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from gridrun.client.datastores.archive_tar import holds_tar, tar_members
from gridrun.client.datastores.archive_tree import Allowance, Member, Tree
from gridrun.client.datastores.archive_zip import holds_zip, zip_members
from gridrun.spec.errors import Damaged, GridError, Refused
from gridrun.spec.terminal_text import one_line, printable

__all__ = ["Member", "is_archive", "members"]

_T = TypeVar("_T")

_ARCHIVE_SUFFIX = re.compile(r"\.(zip|tar(\.(gz|bz2|xz))?|tgz|tbz2?|txz)\Z", re.IGNORECASE)
_SUFFIX = re.compile(r"\.[a-z0-9]{1,12}\Z", re.IGNORECASE)
# A version, a compression, or the program that served the file: none says what is in it.
_UNTELLING_SUFFIX = re.compile(
    r"\.(v?[0-9]+|gz|bz2|xz|php|aspx?|ashx|jsp|cgi|download|tmp)\Z", re.IGNORECASE
)
_WEB_PAGE = re.compile(rb"<(!doctype html|html|head|body|\?xml)", re.IGNORECASE)
# What the decompressors and the readers of each format raise on bad bytes.
_FAULTS = (EOFError, OSError, ValueError, zlib.error, lzma.LZMAError, struct.error)


def is_archive(path: Path, filename: str) -> bool:
    """Whether to unpack the file. Raises if `filename` promises an archive and it is none."""
    promised = _ARCHIVE_SUFFIX.search(filename)
    if not promised and _SUFFIX.search(filename) and not _UNTELLING_SUFFIX.search(filename):
        return False
    with open(path, "rb") as file:
        if holds_tar(file) or holds_zip(file):
            return True
        file.seek(0)
        head = file.read(1024)
    if not promised:
        return False
    if _WEB_PAGE.search(head):
        raise Refused(
            f"{printable(filename)} is a web page, not an archive. "
            "Use the direct link to the file, one that needs no sign-in or confirmation."
        )
    raise Damaged(
        f"{printable(filename)} is named like an archive, but holds no readable zip or tar. "
        "Check the file at its source."
    )


def members(
    path: Path, on_skip: Callable[[bytes, str], None], on_progress: Callable[[int], None]
) -> Iterator[Member]:
    """Each folder once and before its content; symbolic links last.

    A file's path may come again, and the later one replaces the earlier. The archive is known
    to be whole and safe only when the iteration has ended without an error.
    """
    with open(path, "rb") as file, contextlib.closing(sqlite3.connect("")) as index:
        size = os.fstat(file.fileno()).st_size
        allowance = Allowance(size, os.environ)
        read = zip_members if not holds_tar(file) and holds_zip(file) else tar_members
        tree = Tree(index, allowance, on_skip)

        def reporting(blocks: Iterator[bytes], name: bytes) -> Iterator[bytes]:
            while block := _next_or_damaged(blocks, name):
                on_progress(file.tell())
                yield block

        listed = read(file, allowance)
        try:
            while member := _next_or_damaged(listed, b""):
                blocks = reporting(member.blocks, member.path)
                yield from tree.add(member._replace(blocks=blocks))
                for _ in blocks:  # content that was not wanted must still match its checksum
                    pass
                if not member.size:
                    on_progress(file.tell())
            yield from tree.links()
        except sqlite3.OperationalError as error:
            raise GridError(
                f"Cannot keep the archive's list of names in the temporary folder: {error}. "
                "Free some space there, or set TMPDIR."
            ) from error
        on_progress(size)


def _next_or_damaged(items: Iterator[_T], name: bytes) -> _T | None:
    try:
        return next(items, None)
    except _FAULTS as error:
        where = f" at '{one_line(os.fsdecode(name), 200)}'" if name else ""
        why = "it is cut short" if isinstance(error, EOFError) else one_line(str(error), 200)
        raise Damaged(
            f"The archive is damaged{where}: {why}. Check the file at its source."
        ) from error
