"""The public keys with which a user enters their Sessions."""

import base64
import hashlib
import time

import sqlalchemy as sa

from gridrun.server.db.database import Row
from gridrun.server.db.tables import ssh_keys
from gridrun.server.installation import Installation
from gridrun.server.people import audit
from gridrun.server.people.user import User
from gridrun.server.times import timestamp
from gridrun.spec.errors import Conflict, InvalidInput, NotFound
from gridrun.spec.names import check_name, new_id
from gridrun.spec.sessions import NewSshKey, SshKeyView

_MOST_KEYS = 100


def keys_of(conn: sa.Connection, user: str) -> list[Row]:
    query = sa.select(ssh_keys).where(ssh_keys.c.user_id == user)
    return list(conn.execute(query.order_by(ssh_keys.c.created_at)))


def list_keys(site: Installation, user: User) -> list[SshKeyView]:
    with site.db.read() as conn:
        return [_view(row) for row in keys_of(conn, user.id)]


def add_key(site: Installation, user: User, new: NewSshKey) -> SshKeyView:
    name, key = check_name(new.name, "key"), _plain(new.key)
    with site.db.write(durable=True) as conn:
        known = keys_of(conn, user.id)
        if same := next((row for row in known if row.key == key), None):
            return _view(same)
        if any(row.name == name for row in known):
            raise Conflict(f"Another of your keys is named {name}. Choose another name.")
        if len(known) >= _MOST_KEYS:
            raise Conflict(f"A user can have {_MOST_KEYS} SSH keys. `grid ssh-keys rm` one.")
        row = {"id": new_id()[:12], "user_id": user.id, "name": name, "key": key}
        conn.execute(ssh_keys.insert(), {**row, "created_at": time.time()})
        audit.record(conn, user, "ssh_key.add", name)
        return _view(keys_of(conn, user.id)[-1])


def remove_key(site: Installation, user: User, which: str) -> SshKeyView:
    with site.db.write(durable=True) as conn:
        known = keys_of(conn, user.id)
        if (row := next((one for one in known if which in (one.id, one.name)), None)) is None:
            raise NotFound(f"You have no SSH key {which[:80]!r}. `grid ssh-keys list` lists them.")
        conn.execute(ssh_keys.delete().where(ssh_keys.c.id == row.id))
        audit.record(conn, user, "ssh_key.remove", row.name)
    return _view(row)


def _plain(line: str) -> str:
    """Its type and its base64. Options, which authorized_keys would obey, are refused."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_ssh_public_key

    key = " ".join(line.split()[:2])
    try:
        if len(line.strip().splitlines()) != 1 or key.startswith("ssh-dss") or "-cert-" in key:
            raise ValueError
        base64.b64decode(key.partition(" ")[2], validate=True)
        load_ssh_public_key(key.encode())
    except (ValueError, UnsupportedAlgorithm, NotImplementedError) as error:
        raise InvalidInput(
            "This is no SSH public key. Give the one line of a file such as ~/.ssh/id_ed25519.pub."
        ) from error
    return key


def _view(row: Row) -> SshKeyView:
    digest = hashlib.sha256(base64.b64decode(row.key.partition(" ")[2])).digest()
    return {
        "id": row.id,
        "name": row.name,
        "key": row.key,
        "fingerprint": f"SHA256:{base64.b64encode(digest).decode().rstrip('=')}",
        "created_at": timestamp(row.created_at),
    }
