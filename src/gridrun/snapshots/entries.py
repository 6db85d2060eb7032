"""The things that a snapshot is made of."""

import enum
import os
from typing import NamedTuple


class Found(NamedTuple):
    """A file, folder or link on disk, by its path under the root that is being stored."""

    path: bytes
    stat: os.stat_result
    link_target: bytes | None = None


class Kind(enum.IntEnum):
    FILE = 1
    FOLDER = 2
    LINK = 3
    DELETED = 4  # hides the entry of that path in the base snapshot
