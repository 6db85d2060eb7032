"""The schema as it is today. Each change to it needs a migration. Times are Unix seconds."""

from gridrun.server.db.tables.columns import metadata
from gridrun.server.db.tables.installation import (
    api_keys,
    audit_log,
    cluster_log,
    clusters,
    secrets,
    settings,
    teams,
    users,
)
from gridrun.server.db.tables.metrics import curve_chunks, curves, rungs
from gridrun.server.db.tables.sessions import sessions, ssh_keys
from gridrun.server.db.tables.storage import (
    datastore_versions,
    datastores,
    packs,
    pieces,
    snapshot_packs,
    snapshots,
)
from gridrun.server.db.tables.work import (
    attempts,
    events,
    links,
    name_numbers,
    nodes,
    placements,
    run_datastores,
    run_specs,
    runs,
    syncs,
    workloads,
)

__all__ = [
    "api_keys",
    "attempts",
    "audit_log",
    "cluster_log",
    "clusters",
    "curve_chunks",
    "curves",
    "datastore_versions",
    "datastores",
    "events",
    "links",
    "metadata",
    "name_numbers",
    "nodes",
    "packs",
    "pieces",
    "placements",
    "run_datastores",
    "run_specs",
    "rungs",
    "runs",
    "secrets",
    "sessions",
    "settings",
    "snapshot_packs",
    "snapshots",
    "ssh_keys",
    "syncs",
    "teams",
    "users",
    "workloads",
]
