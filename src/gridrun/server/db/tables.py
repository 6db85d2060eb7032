"""The schema as it is today. Each change to it needs a migration. Times are Unix seconds."""

import sqlalchemy as sa

from gridrun.spec.states import State

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

# SQLite numbers rows by itself only in a column of exactly the type INTEGER.
_Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _key(name: str, target: str, *, cascade: bool = False, **more: bool) -> sa.Column[str]:
    return sa.Column(
        name,
        sa.Text,
        sa.ForeignKey(target, ondelete="CASCADE" if cascade else None),
        nullable=more.get("nullable", False),
        primary_key=more.get("primary_key", False),
        index=more.get("index", False),
    )


teams = sa.Table(
    "teams",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
)

users = sa.Table(
    "users",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
    _key("team_id", "teams.id"),
    sa.Column("role", sa.Text, nullable=False, server_default="member"),
    sa.Column("operator", sa.Boolean, nullable=False, server_default="0"),
    sa.Column("disabled", sa.Boolean, nullable=False, server_default="0"),
    sa.Column("max_running", sa.Integer),
    sa.Column("default_cluster", sa.Text),
    sa.Column("email", sa.Text, index=True, unique=True),  # in lower case
    # The issuer and the subject of their first single sign-on, which from then on alone count.
    sa.Column("subject", sa.Text, index=True, unique=True),
)

api_keys = sa.Table(
    "api_keys",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    _key("user_id", "users.id", index=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("hash", sa.Text, nullable=False, unique=True),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("expires_at", sa.Double),
    sa.Column("revoked_at", sa.Double),
    sa.Column("last_used_at", sa.Double),
)

# Credentials are here too, with another kind than "secret".
secrets = sa.Table(
    "secrets",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    _key("team_id", "teams.id", index=True),
    _key("owner_id", "users.id", nullable=True),  # none for the whole team's
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("sealed", sa.LargeBinary, nullable=False),
    sa.Column("facts", sa.JSON, nullable=False),  # what may be shown of it
    sa.Column("updated_at", sa.Double, nullable=False),
)

audit_log = sa.Table(
    "audit_log",
    metadata,
    sa.Column("id", _Serial, primary_key=True),
    sa.Column("at", sa.Double, nullable=False),
    _key("team_id", "teams.id", nullable=True),
    sa.Column("user_name", sa.Text, nullable=False),
    sa.Column("key_id", sa.Text),
    sa.Column("address", sa.Text),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("target", sa.Text, nullable=False),
    sa.Column("detail", sa.JSON, nullable=False),
    sa.Index(None, "team_id", "id"),
    sqlite_autoincrement=True,
)

snapshots = sa.Table(
    "snapshots",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    _key("team_id", "teams.id"),
    sa.Column("state", sa.Text, nullable=False),  # open, sealed, owned, doomed
    # When it may be collected. An owned one has no such time.
    sa.Column("expires_at", sa.Double, index=True),
    sa.Column("writer", sa.Text),  # the user or the Placement that opened it
    sa.Column("manifest_hash", sa.Text),
    sa.Column("files", sa.BigInteger),
    sa.Column("bytes", sa.BigInteger),
    # File content in the packs that it wrote.
    sa.Column("new_bytes", sa.BigInteger, nullable=False, server_default="0"),
)

packs = sa.Table(
    "packs",
    metadata,
    sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
    _key("team_id", "teams.id"),
    sa.Column("state", sa.Text, nullable=False, index=True),  # coming, stored, damaged, doomed
    sa.Column("size", sa.BigInteger, nullable=False),
    sa.Column("listing_hash", sa.Text, nullable=False),
)

# A pack lives as long as it has a row here. For an open snapshot, the row is its lease.
snapshot_packs = sa.Table(
    "snapshot_packs",
    metadata,
    _key("snapshot_id", "snapshots.id", primary_key=True),
    sa.Column("pack_id", sa.BigInteger, sa.ForeignKey("packs.id"), primary_key=True, index=True),
)

pieces = sa.Table(
    "pieces",
    metadata,
    # Keyed with the team, so that no team learns what another has stored.
    sa.Column("key", sa.LargeBinary, primary_key=True),
    sa.Column("pack_id", sa.BigInteger, nullable=False, index=True),
    sa.Column("start", sa.Integer, nullable=False),
    sa.Column("size", sa.Integer, nullable=False),
    sqlite_with_rowid=False,
)

runs = sa.Table(
    "runs",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    _key("team_id", "teams.id"),
    _key("owner_id", "users.id"),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("cluster", sa.Text, nullable=False),
    sa.Column("command", sa.JSON, nullable=False),
    _key("code_id", "snapshots.id", index=True),
    sa.Column("image", sa.Text),  # once its Dockerfile is built
    sa.Column("outcome", sa.Text),  # its final state
    sa.Column("wait_reason", sa.Text),
    sa.Column("round", sa.Integer, nullable=False, server_default="0"),  # retries by hand
    sa.Column("stopped", sa.Boolean, nullable=False),
    *(sa.Column(state.value, sa.Integer, nullable=False) for state in State),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("finished_at", sa.Double, index=True),
    sa.UniqueConstraint("owner_id", "name"),
)

# The last number that a default name has had, so that downloads of a deleted Run stay its own.
name_numbers = sa.Table(
    "name_numbers",
    metadata,
    _key("owner_id", "users.id", primary_key=True),
    sa.Column("stem", sa.Text, primary_key=True),
    sa.Column("last", sa.Integer, nullable=False),
)

# Apart from `runs`, whose row is written anew at every move of an Experiment.
run_specs = sa.Table(
    "run_specs",
    metadata,
    _key("run_id", "runs.id", cascade=True, primary_key=True),
    sa.Column("spec", sa.Text, nullable=False),
    sa.Column("built_packages", sa.JSON(none_as_null=True)),
)

# An Experiment is a workload that has a Run and a position in it.
workloads = sa.Table(
    "workloads",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("kind", sa.Text, nullable=False),
    _key("team_id", "teams.id"),
    _key("owner_id", "users.id"),
    _key("run_id", "runs.id", cascade=True, nullable=True),
    sa.Column("position", sa.Integer),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("reason", sa.Text),
    sa.Column("exit_code", sa.Integer),
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("retries_used", sa.Integer, nullable=False, server_default="0"),
    sa.Column("setbacks", sa.Integer, nullable=False, server_default="0"),
    sa.Column("seconds_used", sa.Double, nullable=False, server_default="0"),
    sa.Column("not_before", sa.Double),  # set while it is queued to be tried again
    sa.Column("args", sa.JSON, nullable=False),
    sa.Column("params", sa.JSON, nullable=False),
    sa.Column("notes", sa.JSON(none_as_null=True)),
    sa.Column("started_at", sa.Double),
    sa.Column("finished_at", sa.Double),
    sa.UniqueConstraint("run_id", "position"),
    sa.Index(None, "run_id", "state", "position"),
)

attempts = sa.Table(
    "attempts",
    metadata,
    _key("workload_id", "workloads.id", cascade=True, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("outcome", sa.Text),
    sa.Column("reason", sa.Text),
    sa.Column("exit_code", sa.Integer),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("ended_at", sa.Double),
)

placements = sa.Table(
    "placements",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    _key("workload_id", "workloads.id", cascade=True, index=True),
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Column("cluster", sa.Text, nullable=False),
    sa.Column("allocation", sa.Text, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("reclaim", sa.Text),  # a drill: announced or sudden
    sa.Column("reclaim_node", sa.Integer, nullable=False, server_default="0"),
    sa.Column("size", sa.Integer, nullable=False, server_default="1"),  # its number of nodes
    sa.Column("builds_image", sa.Text),  # in place of running the script
    sa.Column("abort_at", sa.Double),  # from when its nodes are told that another has failed
    # It did not start, by no fault that counts against its Attempt.
    sa.Column("excused", sa.Boolean, nullable=False, server_default="0"),
    sa.Column("stop_asked_at", sa.Double),
    sa.Column("ended_at", sa.Double, index=True),
)

nodes = sa.Table(
    "nodes",
    metadata,
    _key("placement_id", "placements.id", cascade=True, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("token_hash", sa.Text, nullable=False),
    sa.Column("agent", sa.Text),  # the one that claimed it
    sa.Column("machine", sa.Text),
    sa.Column("notice", sa.Text),  # an Outcome: why the backend takes it away
    # The last three are only for a group.
    sa.Column("peer", sa.Text),
    sa.Column("trouble_at", sa.Double),
    sa.Column("ending", sa.Text),  # a NodeEnd
)

syncs = sa.Table(
    "syncs",
    metadata,
    sa.Column("id", _Serial, primary_key=True),
    _key("placement_id", "placements.id", cascade=True, index=True),
    sa.Column("node", sa.Integer, nullable=False),
    _key("snapshot_id", "snapshots.id", index=True),
    sa.Column("resumable", sa.Boolean, nullable=False, server_default="1"),
    sa.Column("created_at", sa.Double, nullable=False),
    sqlite_autoincrement=True,
)

events = sa.Table(
    "events",
    metadata,
    sa.Column("id", _Serial, primary_key=True),
    _key("run_id", "runs.id", cascade=True, nullable=True),
    _key("workload_id", "workloads.id", cascade=True, index=True),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("reason", sa.Text),
    sa.Column("at", sa.Double, nullable=False),
    sa.Index(None, "run_id", "id"),
    sqlite_autoincrement=True,
)

# Whoever has a link's token can download these artifacts.
links = sa.Table(
    "links",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("token_hash", sa.Text, nullable=False, unique=True),
    _key("owner_id", "users.id", index=True),
    _key("run_id", "runs.id", cascade=True, index=True),
    sa.Column("scope", sa.JSON, nullable=False),  # which of the Run's, with no id in it
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("expires_at", sa.Double, nullable=False),
)

clusters = sa.Table(
    "clusters",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("settings", sa.Text, nullable=False),
    sa.Column("sealed", sa.LargeBinary, nullable=False),
    sa.Column("deletion", sa.Text),  # asked or forced
    sa.Column("created_at", sa.Double, nullable=False),
)

cluster_log = sa.Table(
    "cluster_log",
    metadata,
    sa.Column("id", _Serial, primary_key=True),
    sa.Column("cluster", sa.Text, nullable=False),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("text", sa.Text, nullable=False),
    sa.Index(None, "cluster", "id"),
    sqlite_autoincrement=True,
)

settings = sa.Table(
    "settings",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
)

# A row outlives its last version, so that no number is used twice.
datastores = sa.Table(
    "datastores",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    _key("team_id", "teams.id"),
    _key("owner_id", "users.id"),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("last_version", sa.Integer, nullable=False),
    sa.Column("sync_origin", sa.Text),
    sa.Column("sync_due_at", sa.Double, index=True),
    sa.Column("sync_problem", sa.Text),
    sa.UniqueConstraint("owner_id", "name"),
)

datastore_versions = sa.Table(
    "datastore_versions",
    metadata,
    _key("snapshot_id", "snapshots.id", cascade=True, primary_key=True),
    _key("datastore_id", "datastores.id"),
    sa.Column("version", sa.Integer),  # none while it is incomplete
    sa.Column("upload_key", sa.Text, nullable=False),
    sa.Column("origin", sa.Text, nullable=False),
    sa.Column("digest", sa.Text),
    sa.Column("skipped", sa.JSON(none_as_null=True)),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.UniqueConstraint("datastore_id", "version"),
)

run_datastores = sa.Table(
    "run_datastores",
    metadata,
    _key("run_id", "runs.id", cascade=True, primary_key=True),
    _key(
        "snapshot_id", "datastore_versions.snapshot_id", cascade=True, primary_key=True, index=True
    ),
)
