"""Which user a person from the provider is."""

import dataclasses
import itertools
import re
from collections.abc import Container

import sqlalchemy as sa

from gridrun.server.db.database import Row
from gridrun.server.db.tables import teams, users
from gridrun.server.installation import Installation
from gridrun.server.people import audit
from gridrun.server.people.accounts import insert_user
from gridrun.server.people.directory import user_of
from gridrun.server.people.user import User
from gridrun.server.sign_on.tokens import Identity
from gridrun.spec.errors import Forbidden
from gridrun.spec.people import NewUser, Role
from gridrun.spec.server_settings import ServerSettings


def admit(site: Installation, settings: ServerSettings, who: Identity, address: str) -> User:
    with site.people.changing() as conn:
        row = conn.execute(sa.select(users).where(users.c.subject == who.subject)).first()
        deed = None
        if row is None:
            row, deed = _at_first_sight(conn, settings, who)
        user = dataclasses.replace(enabled(user_of(row)), address=address or None)
        if deed:
            conn.execute(users.update().where(users.c.id == row.id).values(subject=who.subject))
            detail = {"email": who.email, "subject": who.subject, "role": user.role}
            audit.record(conn, user, deed, user.name, team=user.team, **detail)
    return user


def enabled(user: User) -> User:
    if user.is_disabled:
        raise Forbidden(f"An admin has disabled the user {user.name}. Ask them why.")
    return user


def may_join(email: str, domains: str) -> bool:
    allowed = {one.lstrip("@") for one in domains.lower().replace(",", " ").split()}
    return "*" in allowed or email.rpartition("@")[2] in allowed - {""}


def free_name(who: Identity, taken: Container[str]) -> str:
    """`taken` is in lower case."""
    nickname, mailbox = (text.partition("@")[0] for text in (who.nickname, who.email or ""))
    usable = [text for text in (mailbox, nickname) if re.search("[A-Za-z]", text)]
    words = (re.sub(r"[^a-z0-9._-]+", "-", text.lower()) for text in usable)
    stem = next(words, "user").lstrip("0123456789._-")[:40].rstrip("._-")
    stem = re.sub(r"-(exp[0-9]*)$", r"_\1", stem)  # such names are Experiments'
    names = itertools.chain([stem], (f"{stem}{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in taken)


def _at_first_sight(
    conn: sa.Connection, settings: ServerSettings, who: Identity
) -> tuple[Row, str]:
    """The user, and the action for the audit log."""
    if who.email is None:
        raise Forbidden(
            "The provider gave no verified email address for you, which a first sign-on needs. "
            "Verify yours there, or ask an admin for a key."
        )
    if row := conn.execute(sa.select(users).where(users.c.email == who.email)).first():
        if row.subject is not None:
            raise Forbidden(
                f"The user with the address {who.email} signs on with another account. If that "
                "was yours, ask an admin to set the address again with `grid admin user set`."
            )
        return row, "user.link"
    if not may_join(who.email, settings.oidc_domains):
        raise Forbidden(f"No user here has the address {who.email}. Ask an admin to add you.")
    if (
        team := conn.scalar(sa.select(teams.c.id).where(teams.c.name == settings.oidc_team))
    ) is None:
        raise Forbidden(
            f"The team {settings.oidc_team}, which new people join, does not exist. "
            "Ask the operator to add it."
        )
    name = free_name(who, {name.lower() for name in conn.scalars(sa.select(users.c.name))})
    role: Role = "viewer" if settings.oidc_role == "viewer" else "member"
    return insert_user(conn, team, NewUser(name=name, role=role, email=who.email)), "user.join"
