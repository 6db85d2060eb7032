"""Teams and their users. A user is never deleted, since their work and the audit log name them."""

import dataclasses
import re

import sqlalchemy as sa

from gridrun.server.db import facts
from gridrun.server.db.database import Row
from gridrun.server.db.tables import teams, users
from gridrun.server.installation import Installation
from gridrun.server.people import audit
from gridrun.server.people.user import User
from gridrun.server.policy import checked_limit
from gridrun.spec.errors import Conflict, Forbidden, InvalidInput, NotFound, Refused
from gridrun.spec.names import check_name, new_id
from gridrun.spec.people import NewUser, PolicyChange, PolicyView, TeamView, UserChange, UserView
from gridrun.spec.wire import to_json

_USERS = sa.select(users, teams.c.name.label("team")).join(teams)


def describe_user(site: Installation, user: User) -> UserView:
    with site.db.read() as conn:
        return _view(site, conn.execute(_USERS.where(users.c.id == user.id)).one())


def list_teams(site: Installation, user: User, name: str | None = None) -> list[TeamView]:
    """The user's own team; for an operator, all."""
    with site.db.read() as conn:
        query = sa.select(teams) if name is None else _team_named(name)
        found = conn.execute(query.where(_in_reach(user, teams.c.id))).all()
        if name is not None and not found:
            raise _no_team(name)
        members = conn.execute(_USERS.where(_in_reach(user, teams.c.id))).all()
    members = sorted(members, key=lambda row: row.name)
    return [
        {"name": team.name, "members": [_view(site, m) for m in members if m.team_id == team.id]}
        for team in sorted(found, key=lambda row: row.name)
    ]


def add_team(site: Installation, user: User, name: str) -> TeamView:
    must_be_shared(site)
    with site.people.changing() as conn:
        if conn.execute(_team_named(check_name(name, "team"))).first():
            raise Conflict(f"A team named {name} exists. Choose another name.")
        conn.execute(teams.insert(), {"id": (team := new_id()), "name": name})
        audit.record(conn, user, "team.add", name, team=team)
    return {"name": name, "members": []}


def add_user(site: Installation, user: User, new: NewUser) -> UserView:
    must_be_shared(site)
    if new.operator:
        user.must_be_operator()
    with site.people.changing() as conn:
        team = user.team
        if new.team is not None:
            named = _team_named(new.team).where(_in_reach(user, teams.c.id))
            if (team := conn.scalar(named) or "") == "":
                raise _no_team(new.team)
        row = insert_user(conn, team, new)
        audit.record(
            conn,
            user,
            "user.add",
            new.name,
            team=team,
            role=row.role,
            operator=new.operator or None,
        )
    return _view(site, row)


def insert_user(conn: sa.Connection, team: str, new: NewUser) -> Row:
    """Within `Directory.changing`."""
    # Names that differ only in case would be mistaken for each other.
    same = sa.func.lower(users.c.name) == check_name(new.name, "user").lower()
    if conn.execute(sa.select(users.c.id).where(same)).first():
        raise Conflict(f"The user name {new.name} is taken. Choose another.")
    values = {
        "id": new_id(),
        "name": new.name,
        "team_id": team,
        "role": "admin" if new.operator else new.role,
        "operator": new.operator,
        "email": _free_email(conn, new.email, None),
    }
    conn.execute(users.insert(), values)
    return conn.execute(_USERS.where(users.c.id == values["id"])).one()


def change_user(site: Installation, user: User, name: str, change: UserChange) -> UserView:
    must_be_shared(site)
    if change.operator is not None or change.max_running is not None:
        user.must_be_operator()
    given = {key: value for key, value in vars(change).items() if value is not None}
    with site.people.changing() as conn:
        row = find_managed(conn, user, name)
        values = dict(given)
        if (limit := change.max_running) is not None:
            values["max_running"] = None if limit == "default" else checked_limit(limit)
        if change.email is not None:
            values |= {"email": _free_email(conn, change.email, row.id), "subject": None}
        if change.operator:
            values.setdefault("role", "admin")
        if values.get("operator", row.operator) and values.get("role", row.role) != "admin":
            raise Conflict("An operator is always an admin. Add `--operator off` for another role.")
        if values:
            conn.execute(users.update().where(users.c.id == row.id).values(values))
            audit.record(conn, user, "user.change", name, team=row.team_id, **given)
        if not conn.execute(sa.select(users).where(users.c.operator, ~users.c.disabled)).first():
            raise Conflict(f"{name} is the only operator. Make somebody else one first.")
        row = conn.execute(_USERS.where(users.c.id == row.id)).one()
    site.reconcile_soon.set()
    return _view(site, row)


def find_managed(conn: sa.Connection, user: User, name: str) -> Row:
    """A user whom this one may change, and act for."""
    named = _USERS.where(users.c.name == name, _in_reach(user, users.c.team_id))
    if (row := conn.execute(named).first()) is None:
        raise NotFound(f"There is no user named {name[:80]!r}. `grid team` lists your team.")
    if row.id != user.id:
        user.must_be_admin()
    if row.operator and not user.is_operator:
        raise Forbidden(f"{name} is an operator, whom only an operator may manage.")
    return row


def describe_policy(site: Installation) -> PolicyView:
    policy = site.policy
    return {
        "local": policy.local or policy.allows_all,
        "max_running": policy.max_running,
        "mounts": ["/"] if policy.allows_all else list(policy.mounts),
        "urls": ["*"] if policy.allows_all else list(policy.urls),
    }


def change_policy(site: Installation, user: User, change: PolicyChange) -> PolicyView:
    must_be_shared(site)
    with site.db.write(durable=True) as conn:
        facts.put(conn, "policy", to_json(site.stored_policy(conn).changed(change)))
        detail = dataclasses.asdict(change)
        audit.record(conn, user, "policy.change", "server", team=audit.WHOLE_SERVER, **detail)
    site.refresh_policy()
    site.reconcile_soon.set()
    return describe_policy(site)


def must_be_shared(site: Installation) -> None:
    if not site.is_shared:
        raise Refused(
            "A personal server has one user, who may do everything. For a team, start a shared "
            "one with `grid server start --foreground`, and `grid login` to it."
        )


def _in_reach(user: User, team: sa.Column[str]) -> sa.ColumnElement[bool]:
    return sa.true() if user.is_operator else team == user.team


def _team_named(name: str) -> sa.Select[str, str]:
    return sa.select(teams.c.id, teams.c.name).where(teams.c.name == name)


def _no_team(name: str) -> NotFound:
    return NotFound(f"You know no team named {name[:80]!r}. `grid team` lists those that you do.")


def _free_email(conn: sa.Connection, email: str | None, owner: str | None) -> str | None:
    if not email:
        return None
    if len(email) > 254 or not email.isprintable() or not re.fullmatch(r"[^@\s]+@[^@\s]+", email):
        raise InvalidInput(f"{email[:80]!a} is no email address.")
    if conn.scalar(sa.select(users.c.id).where(users.c.email == email.lower())) not in (
        None,
        owner,
    ):
        raise Conflict(f"Another user has the address {email}.")
    return email.lower()


def _view(site: Installation, row: Row) -> UserView:
    return {
        "name": row.name,
        "team": row.team,
        "role": row.role,
        "operator": row.operator,
        "disabled": row.disabled,
        "email": row.email,
        "max_running": site.policy.max_running if row.max_running is None else row.max_running,
    }
