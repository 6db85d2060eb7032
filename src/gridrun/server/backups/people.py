"""Which team and user of the target each one in a backup becomes."""

from dataclasses import dataclass, field

import sqlalchemy as sa

from gridrun.server.db import facts
from gridrun.server.db import tables as t
from gridrun.server.installation import Installation
from gridrun.server.people.accounts import find_managed
from gridrun.server.people.user import User
from gridrun.spec.backups import Header
from gridrun.spec.errors import Conflict, InvalidInput, Refused
from gridrun.spec.wire import decode, to_json


@dataclass(kw_only=True)
class Lineage:
    """What the target remembers of an installation that was restored onto it. Stored as JSON."""

    format: int = 1
    ids: dict[str, str] = field(default_factory=dict)  # of teams and users, where they differ
    audited: int = 0  # the last entry of its audit log that is here

    def save(self, conn: sa.Connection, header: Header) -> None:
        facts.put(conn, _fact(header), to_json(self))


def match_people(
    site: Installation, copy: sa.Connection, header: Header, user: User, owner: str | None
) -> tuple[Lineage, User | None]:
    """Also gives the user who gets everything, if the backup is a personal one."""
    if header.shared and not site.is_shared:
        raise Refused("This is a shared server's backup. `grid login` to a shared server first.")
    if header.shared and owner is not None:
        raise InvalidInput("--owner is for a personal backup. This one names its own users.")
    with site.db.read() as live:
        remembered = facts.get(live, _fact(header))
        lineage = decode(remembered or "{}", Lineage)
        if not header.shared:
            heir = site.people.users[find_managed(live, user, owner or user.name).id]
            lineage.ids = {
                **dict.fromkeys(copy.scalars(sa.select(t.teams.c.id)), heir.team),
                **dict.fromkeys(copy.scalars(sa.select(t.users.c.id)), heir.id),
            }
            return lineage, heir
        if remembered is None and header.installation != site.id:
            lineage.ids = _namesakes_on_new_server(live, copy)
    return lineage, None


def _namesakes_on_new_server(live: sa.Connection, copy: sa.Connection) -> dict[str, str]:
    """Only its first team and user are merged. Others of one name may be strangers."""
    ids = {}
    for table in (t.teams, t.users):
        first, *others = live.execute(sa.select(table.c.id, table.c.name).limit(2))
        if others:
            raise Conflict(
                "A shared server's backup goes onto a new server, and this one has teams or users "
                "of its own. Start a server with an empty database, and restore it there."
            )
        if namesake := copy.scalar(sa.select(table.c.id).where(table.c.name == first.name)):
            ids[namesake] = first.id
    return ids


def _fact(header: Header) -> str:
    return f"restored/{header.installation}"
