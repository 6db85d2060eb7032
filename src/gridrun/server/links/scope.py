"""Which files a link gives: each by its path and hash, so it never gives more than was chosen."""

from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from gridrun.spec.errors import Damaged
from gridrun.spec.wire import checked

SCOPE_FORMAT = 1


class Chosen(NamedTuple):
    position: int  # of its Experiment
    folder: str  # under which it is shown
    quoted_path: str  # as in a URL, since PostgreSQL's JSON takes only UTF-8
    size: int
    hash: str

    @property
    def path(self) -> bytes:
        return unquote_to_bytes(self.quoted_path)

    @property
    def shown(self) -> bytes:
        return b"%b/%b" % (self.folder.encode(), self.path)


@dataclass(frozen=True, kw_only=True)
class Scope:
    """The column `links.scope`."""

    format: int
    position: int | None  # if one Experiment was named
    attempt: int | None
    count: int
    bytes: int
    files: list[Chosen]


def read_scope(stored: dict[str, object]) -> Scope:
    if stored["format"] != SCOPE_FORMAT:
        raise Damaged("This link was made by a newer gridrun.")
    return checked(stored, Scope)
