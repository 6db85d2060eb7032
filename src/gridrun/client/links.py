"""Makes, lists and revokes links to artifacts."""

import itertools
import re
from typing import cast

from gridrun.client.api import Client
from gridrun.client.artifacts import list_files
from gridrun.client.http import route
from gridrun.spec.errors import Conflict, InvalidInput
from gridrun.spec.links import MOST_FILES, TOO_MANY_FILES, LinkView, MadeLink, NewLink
from gridrun.spec.names import new_id

_LINKS = "/internal/v1/links"


def create_link(
    client: Client, name: str, attempt: int | None, pattern: re.Pattern[str] | None, life: float
) -> MadeLink:
    """The pattern is matched here, since one can be made to keep a server busy for ever."""

    def create() -> MadeLink:
        paths = _matching_paths(client, name, attempt, pattern) if pattern else None
        new = NewLink(request=new_id(), name=name, attempt=attempt, paths=paths, expires_in=life)
        return cast(MadeLink, client.http.json("POST", _LINKS, new))

    try:
        return create()
    except Conflict:  # a running Experiment may just have stored anew
        return create()


def list_links(client: Client) -> list[LinkView]:
    return list(client.http.json("GET", _LINKS))


def revoke_link(client: Client, link_id: str) -> LinkView:
    return cast(LinkView, client.http.json("DELETE", route(_LINKS + "/{}", link_id)))


def _matching_paths(
    client: Client, name: str, attempt: int | None, pattern: re.Pattern[str]
) -> dict[str, list[str]]:
    found = (
        (one["snapshot"], entry.name)
        for one in client.artifact_sets(name, attempt)
        for entry in list_files(client, one, pattern)
    )
    paths: dict[str, list[str]] = {}
    for snapshot, path in itertools.islice(found, MOST_FILES):
        paths.setdefault(snapshot, []).append(path)
    if next(found, None):
        raise InvalidInput(TOO_MANY_FILES)
    return paths
