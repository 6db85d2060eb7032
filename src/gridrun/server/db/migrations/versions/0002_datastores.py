"""Datastores, their versions, and the choice of a store."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "settings",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("key", name=op.f("pk_settings")),
    )
    op.create_table(
        "datastores",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("team_id", sa.Text(), nullable=False),
        sa.Column("owner_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("last_version", sa.Integer(), nullable=False),
        sa.Column("sync_origin", sa.Text(), nullable=True),
        sa.Column("sync_due_at", sa.Double(), nullable=True),
        sa.Column("sync_problem", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["owner_id"], ["users.id"], name=op.f("fk_datastores_owner_id")),
        sa.ForeignKeyConstraint(["team_id"], ["teams.id"], name=op.f("fk_datastores_team_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_datastores")),
        sa.UniqueConstraint("owner_id", "name", name=op.f("uq_datastores_owner_id_name")),
    )
    op.create_index(op.f("ix_datastores_sync_due_at"), "datastores", ["sync_due_at"], unique=False)
    op.create_table(
        "datastore_versions",
        sa.Column("snapshot_id", sa.Text(), nullable=False),
        sa.Column("datastore_id", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=True),
        sa.Column("upload_key", sa.Text(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=True),
        sa.Column("skipped", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["datastore_id"], ["datastores.id"], name=op.f("fk_datastore_versions_datastore_id")
        ),
        sa.ForeignKeyConstraint(
            ["snapshot_id"],
            ["snapshots.id"],
            name=op.f("fk_datastore_versions_snapshot_id"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("snapshot_id", name=op.f("pk_datastore_versions")),
        sa.UniqueConstraint(
            "datastore_id", "version", name=op.f("uq_datastore_versions_datastore_id_version")
        ),
    )
    op.create_table(
        "run_datastores",
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("snapshot_id", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["run_id"], ["runs.id"], name=op.f("fk_run_datastores_run_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["snapshot_id"],
            ["datastore_versions.snapshot_id"],
            name=op.f("fk_run_datastores_snapshot_id"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("run_id", "snapshot_id", name=op.f("pk_run_datastores")),
    )
    op.create_index(
        op.f("ix_run_datastores_snapshot_id"), "run_datastores", ["snapshot_id"], unique=False
    )
    op.add_column(
        "snapshots", sa.Column("new_bytes", sa.BigInteger(), server_default="0", nullable=False)
    )
