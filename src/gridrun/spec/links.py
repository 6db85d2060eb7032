"""Links to artifacts, as the API takes and gives them."""

from dataclasses import dataclass
from typing import TypedDict

USUAL_LIFE = 24 * 3600.0
LONGEST_LIFE = 30 * USUAL_LIFE
MOST_FILES = 50_000
TOO_MANY_FILES = f"A link holds at most {MOST_FILES:,} files. Choose fewer with --match_regex."


@dataclass(frozen=True, kw_only=True)
class NewLink:
    request: str  # random; the same request again makes no second link
    name: str  # a Run's or an Experiment's
    attempt: int | None = None
    paths: dict[str, list[str]] | None = None  # by snapshot; None chooses every file
    expires_in: float = USUAL_LIFE  # seconds


class LinkView(TypedDict):
    id: str
    name: str  # OWNER:RUN or OWNER:EXPERIMENT
    user: str  # its maker
    state: str  # active; suspended while its maker is disabled or a viewer; ended
    files: int
    bytes: int
    created_at: str | None
    expires_at: str | None


class MadeLink(LinkView):
    url: str
    left_out: int  # such as symbolic links
    is_personal: bool
    is_unfinished: bool  # an Experiment may still change these files
