"""Stored secrets and credentials. Values leave only for an Attempt, or for their own git host."""

import json
import time
from typing import cast

import sqlalchemy as sa

from gridrun.server.db.database import Row
from gridrun.server.db.tables import secrets
from gridrun.server.installation import Installation
from gridrun.server.people import audit
from gridrun.server.people.user import User
from gridrun.server.times import timestamp
from gridrun.server.vault import secret_context
from gridrun.spec.errors import Damaged, NotFound, Refused
from gridrun.spec.names import new_id
from gridrun.spec.secrets import (
    SHOWN_FIELDS,
    CredentialView,
    NewCredential,
    NewSecret,
    Noun,
    SecretView,
    check_stored_name,
    check_value,
    checked_credential,
)
from gridrun.spec.wire import encode

MOST_STORED = 200  # of each noun, for a person and for a team

_FORMAT = 1


def list_stored(site: Installation, user: User, noun: Noun) -> list[SecretView]:
    """By name, the caller's own before the team's."""
    with site.db.read() as conn:
        rows = conn.execute(_usable(user.team, user.id, noun)).all()
    return sorted(map(_view, rows), key=lambda one: (one["name"], one["team"]))


def set_secret(site: Installation, user: User, name: str, new: NewSecret, team: bool) -> SecretView:
    values = {"value": check_value(new.value, "The secret")}
    return _store(site, user, "secret", name, team, values, {})


def set_credential(
    site: Installation, user: User, name: str, new: NewCredential, team: bool
) -> CredentialView:
    values = checked_credential(new)
    details = {key: values[key] for key in SHOWN_FIELDS if key in values}
    facts: dict[str, object] = {"kind": new.kind, "details": details}
    stored = _store(site, user, "credential", name, team, values | {"kind": new.kind}, facts)
    return cast(CredentialView, stored)


def delete(site: Installation, user: User, noun: Noun, name: str, team: bool) -> SecretView:
    this = _of_holder(user, noun, team) & (secrets.c.name == check_stored_name(noun, name))
    with site.db.write(durable=True) as conn:
        if (row := conn.execute(sa.select(secrets).where(this)).first()) is None:
            whose = "Your team has" if team else "You have"
            raise NotFound(
                f"{whose} no {noun} named {name}. `grid {noun}s` lists them; a team's needs --team."
            )
        conn.execute(secrets.delete().where(this))
        audit.record(conn, user, f"{noun}.delete", name, whole_team=team or None)
    return _view(row)


def values_of(
    site: Installation, conn: sa.Connection, team: str, owner: str | None, noun: Noun, name: str
) -> dict[str, str]:
    """Of the owner's, else of the team's. A credential's include its `kind`."""
    named = _usable(team, owner, noun).where(secrets.c.name == check_stored_name(noun, name))
    row = conn.execute(named.order_by(secrets.c.owner_id.is_(None))).first()
    mend = f"`grid secrets set {name}`" if noun == "secret" else f"`grid credentials add {name}`"
    if row is None:
        raise NotFound(f"There is no {noun} named {name}. Store it with {mend}.")
    try:
        opened = site.vault.open(row.sealed, secret_context(team, row.owner_id, noun, name))
    except Damaged as error:
        raise Damaged(f"The {noun} {name} is unreadable. {error} Run {mend} again.") from error
    return dict(json.loads(opened)["values"])


def _store(
    site: Installation,
    user: User,
    noun: Noun,
    name: str,
    team: bool,
    values: dict[str, str],
    facts: dict[str, object],
) -> SecretView:
    held, owner = _of_holder(user, noun, team), None if team else user.id
    this = held & (secrets.c.name == check_stored_name(noun, name))
    content = encode({"format": _FORMAT, "values": values})
    sealed = site.vault.seal(content, secret_context(user.team, owner, noun, name))
    with site.db.write(durable=True) as conn:
        # By its id, a restore knows that the secret is here already.
        earlier = conn.scalar(secrets.delete().where(this).returning(secrets.c.id))
        if (conn.scalar(sa.select(sa.func.count()).where(held)) or 0) >= MOST_STORED:
            raise Refused(f"There are {MOST_STORED} {noun}s already. Delete one first.")
        conn.execute(
            secrets.insert().values(
                id=earlier or new_id(),
                team_id=user.team,
                owner_id=owner,
                kind=noun,
                name=name,
                sealed=sealed,
                facts={"format": _FORMAT, "updated_by": user.name, **facts},
                updated_at=time.time(),
            )
        )
        audit.record(conn, user, f"{noun}.set", name, whole_team=team or None)
        return _view(conn.execute(sa.select(secrets).where(this)).one())


def _usable(team: str, owner: str | None, noun: Noun) -> sa.Select[*tuple[object, ...]]:
    whose = secrets.c.owner_id.is_(None) | (secrets.c.owner_id == owner)
    return sa.select(secrets).where(secrets.c.team_id == team, secrets.c.kind == noun, whose)


def _of_holder(user: User, noun: Noun, team: bool) -> sa.ColumnElement[bool]:
    """The rows that a change may touch."""
    if team:
        user.must_be_admin()
    whose = secrets.c.owner_id.is_(None) if team else secrets.c.owner_id == user.id
    return sa.and_(secrets.c.team_id == user.team, secrets.c.kind == noun, whose)


def _view(row: Row) -> SecretView:
    shown = {key: row.facts[key] for key in ("kind", "details", "updated_by") if key in row.facts}
    known = {"team": row.owner_id is None, "updated_at": timestamp(row.updated_at)}
    return cast(SecretView, {"name": row.name, **known, **shown})
