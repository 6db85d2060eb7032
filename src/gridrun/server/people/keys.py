"""API keys. Only a key's hash is stored, so it can be shown only once."""

import time

import sqlalchemy as sa

from gridrun.server.db.database import Row
from gridrun.server.db.tables import api_keys, users
from gridrun.server.installation import Installation
from gridrun.server.people import audit
from gridrun.server.people.accounts import find_managed
from gridrun.server.people.directory import hash_key, new_key, user_of
from gridrun.server.people.user import User
from gridrun.server.times import timestamp
from gridrun.spec.errors import Conflict, Forbidden, InvalidInput, NotFound
from gridrun.spec.names import check_name, new_id
from gridrun.spec.people import KeyView, NewKey
from gridrun.spec.server_settings import ServerSettings

_MOST_ACTIVE = 200
_LONGEST_LIFE = 100 * 365 * 86400

_KEYS = sa.select(api_keys, users.c.name.label("user"), users.c.team_id).join(users)


def list_keys(site: Installation, user: User, whose: str | None) -> list[KeyView]:
    with site.db.read() as conn:
        owner = find_managed(conn, user, whose or user.name)
        query = _KEYS.where(api_keys.c.user_id == owner.id).order_by(api_keys.c.created_at)
        return [_view(site, row) for row in conn.execute(query)]


def create_key(site: Installation, user: User, new: NewKey) -> KeyView:
    """A key that expires can make none for its own user that outlives it."""
    if user.is_in_session:
        raise Forbidden("A Session's key makes no other, which would outlast it.")
    if new.expires_in is not None and not 0 < new.expires_in <= _LONGEST_LIFE:
        raise InvalidInput("A key must last more than 0 seconds and at most 100 years.")
    expires_at = None if new.expires_in is None else time.time() + new.expires_in
    with site.people.changing() as conn:
        owner = find_managed(conn, user, new.user or user.name)
        ours = sa.select(api_keys.c.expires_at).where(api_keys.c.id == user.key)
        if owner.id == user.id and (latest := conn.scalar(ours)) is not None:
            expires_at = min(expires_at or latest, latest)
        key_id, key = insert_key(conn, owner.id, new.name, expires_at)
        audit.record(conn, user, "key.create", key_id, team=owner.team_id, owner=owner.name)
        row = conn.execute(_KEYS.where(api_keys.c.id == key_id)).one()
    return {**_view(site, row), "key": key}


def insert_key(
    conn: sa.Connection, user: str, name: str, expires_at: float | None, key: str | None = None
) -> tuple[str, str]:
    """The id and the key. Within `Directory.changing`."""
    now, key, keys = time.time(), key or new_key(), api_keys.c
    is_active = keys.revoked_at.is_(None) & (keys.expires_at.is_(None) | (keys.expires_at > now))
    active = sa.select(sa.func.count()).where(keys.user_id == user, is_active)
    if conn.execute(active).scalar_one() >= _MOST_ACTIVE:
        raise Conflict(f"A user can have {_MOST_ACTIVE} keys. End some with `grid keys revoke`.")
    values = {"user_id": user, "name": check_name(name, "key"), "hash": hash_key(key)}
    times = {"created_at": now, "expires_at": expires_at}
    conn.execute(api_keys.insert(), {"id": (key_id := new_id()[:12]), **values, **times})
    return key_id, key


def revoke_key(site: Installation, user: User, key_id: str) -> KeyView:
    this = api_keys.c.id == key_id
    with site.people.changing() as conn:
        row = conn.execute(_KEYS.where(this)).first()
        if row is None or not (row.team_id == user.team or user.is_operator):
            raise NotFound(f"There is no key with the id {key_id[:20]!r}. `grid keys` lists yours.")
        find_managed(conn, user, row.user)
        if row.revoked_at is None:
            conn.execute(api_keys.update().where(this).values(revoked_at=time.time()))
            audit.record(conn, user, "key.revoke", key_id, team=row.team_id, owner=row.user)
        return _view(site, conn.execute(_KEYS.where(this)).one())


def key_for_first_operator(site: Installation, settings: ServerSettings) -> tuple[str, str] | None:
    """At the first start, or when asked for: a user's name, and a key to print for them."""
    with site.people.changing() as conn:
        if conn.execute(sa.select(api_keys).limit(1)).first() and not settings.new_admin_key:
            return None
        operators = sa.select(users).where(users.c.operator, ~users.c.disabled)
        user = user_of(conn.execute(operators.order_by(users.c.name).limit(1)).one())
        given = None if settings.new_admin_key else settings.admin_key
        key_id, key = insert_key(conn, user.id, "from-start", None, given)
        audit.record(conn, user, "key.create", key_id, owner=user.name, by="the server's start")
    return None if given else (user.name, key)


def _view(site: Installation, row: Row) -> KeyView:
    has_expired = row.expires_at is not None and row.expires_at <= time.time()
    return {
        "id": row.id,
        "name": row.name,
        "user": row.user,
        "state": "revoked" if row.revoked_at else "expired" if has_expired else "active",
        "created_at": timestamp(row.created_at),
        "expires_at": timestamp(row.expires_at),
        "last_used_at": timestamp(site.people.used_at.get(row.id, row.last_used_at)),
    }
