"""A database, a data folder and a secret key belong together."""

import contextlib

import pytest

from gridrun.server.db.tables import secrets
from gridrun.server.installation import Installation
from gridrun.server.vault import secret_context
from gridrun.spec.errors import Conflict, Damaged, Refused
from gridrun.spec.home import Home
from gridrun.spec.server_settings import ServerSettings
from tests.support.storage import TeamDepot

OLD, NEW = "o" * 32, "n" * 32


@pytest.fixture
def opened(tmp_path, database_url):
    def open_one(folder="data", **settings):
        settings.setdefault("database", database_url or f"sqlite:///{tmp_path}/grid.db")
        return contextlib.closing(Installation(Home(tmp_path / folder), ServerSettings(**settings)))

    return open_one


def test_a_wrong_database_or_data_folder_is_refused(opened, tmp_path):
    with opened(secret_key=OLD) as site:
        depot = TeamDepot(site.snapshots, site.store, site.db, site.owner.team, tmp_path)
        with depot.writer() as writer:
            snapshot = writer.finish()
    with pytest.raises(Conflict, match="belongs to another database"):
        opened(secret_key=OLD, database=f"sqlite:///{tmp_path}/mistyped.db")
    with pytest.raises(Conflict, match="Give that key, or the data_dir"):
        opened("unmounted")
    for _ in range(2):
        with pytest.raises(Refused, match="Correct data_dir"):
            opened("unmounted", secret_key=OLD)
    with pytest.raises(Conflict, match="grid admin backup"):
        opened(secret_key=OLD, store=str(tmp_path / "elsewhere"))
    with opened(secret_key=OLD) as site:
        assert b"".join(site.snapshots.manifest(site.owner.team, snapshot)[1])


def test_a_key_is_changed_by_starting_once_with_both(opened):
    with opened(secret_key=OLD) as site:
        context = secret_context(site.owner.team, None, "variable", "TOKEN")
        row = {"id": "s", "team_id": site.owner.team, "kind": "variable", "name": "TOKEN"}
        sealed = site.vault.seal(b"value", context)
        with site.db.write() as conn:
            conn.execute(secrets.insert(), {**row, "sealed": sealed, "facts": {}, "updated_at": 0})
        site.variables.save("run", {"NAME": "plain-value"})
        assert b"plain-value" not in (site.variables.root / "run").read_bytes()
        token = site.vault.signed("of a running agent")
    with pytest.raises(Conflict, match="not the secret_key given"):
        opened(secret_key=NEW)
    with opened(secret_key=f"{NEW} {OLD}") as site:
        assert site.vault.is_signed(token)
    with opened(secret_key=NEW) as site, site.db.read() as conn:
        assert site.vault.open(conn.execute(secrets.select()).one().sealed, context) == b"value"
        assert site.variables.load("run") == {"NAME": "plain-value"}
    with pytest.raises(Conflict):
        opened(secret_key=OLD)


def test_a_lost_key_can_be_given_up_and_still_works_if_it_turns_up(opened):
    with opened(secret_key=OLD) as site:
        site.variables.save("run", {"A": "b"})
    with opened(secret_key=NEW, new_secret_key=True) as site, pytest.raises(Damaged):
        site.variables.load("run")
    with opened(secret_key=f"{NEW} {OLD}") as site:
        assert site.variables.load("run") == {"A": "b"}
