"""Who did what. An entry is written in the transaction of its deed, and is never changed."""

import time

import sqlalchemy as sa

from gridrun.server.db.database import Database
from gridrun.server.db.tables import audit_log, teams
from gridrun.server.people.user import User
from gridrun.server.times import timestamp
from gridrun.spec.people import AuditEntry

WHOLE_SERVER = ""


def record(
    conn: sa.Connection,
    user: User,
    action: str,
    target: str,
    *,
    team: str | None = None,
    **detail: object,
) -> None:
    """`action` is NOUN.VERB. The admins of `team`, by default the user's, can read the entry."""
    conn.execute(
        audit_log.insert(),
        {
            "at": time.time(),
            "team_id": user.team if team is None else team or None,
            "user_name": user.name,
            "key_id": user.key,
            "address": user.address,
            "action": action,
            "target": target,
            "detail": {key: value for key, value in detail.items() if value not in (None, (), [])},
        },
    )


def entries(
    db: Database, user: User, *, by: str | None, action: str | None, before: int | None, limit: int
) -> list[AuditEntry]:
    """Newest first. `action` may be a noun alone."""
    log = audit_log.c
    query = sa.select(audit_log, teams.c.name.label("team")).outerjoin(teams)
    if not user.is_operator:
        query = query.where(log.team_id == user.team)
    if by is not None:
        query = query.where(log.user_name == by)
    if action is not None:
        of_noun = log.action.startswith(f"{action}.", autoescape=True)
        query = query.where((log.action == action) | of_noun)
    if before is not None:
        query = query.where(log.id < before)
    with db.read() as conn:
        rows = conn.execute(query.order_by(log.id.desc()).limit(limit)).all()
    return [
        {
            "id": row.id,
            "at": timestamp(row.at),
            "team": row.team,
            "user": row.user_name,
            "key": row.key_id,
            "address": row.address,
            "action": row.action,
            "target": row.target,
            "detail": row.detail,
        }
        for row in rows
    ]
