"""What an installation records about itself, one text under each key."""

import sqlalchemy as sa

from gridrun.server.db.tables import settings


def get(conn: sa.Connection, key: str) -> str | None:
    value: str | None = conn.scalar(sa.select(settings.c.value).where(settings.c.key == key))
    return value


def put(conn: sa.Connection, key: str, value: str) -> None:
    conn.execute(settings.delete().where(settings.c.key == key))
    conn.execute(settings.insert(), {"key": key, "value": value})
