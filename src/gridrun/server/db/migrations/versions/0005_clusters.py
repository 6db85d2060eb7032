"""Clusters, groups of nodes, and images."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "cluster_log",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("cluster", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_cluster_log")),
        sqlite_autoincrement=True,
    )
    op.create_index(
        op.f("ix_cluster_log_cluster_id"), "cluster_log", ["cluster", "id"], unique=False
    )
    op.create_table(
        "clusters",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("settings", sa.Text(), nullable=False),
        sa.Column("sealed", sa.LargeBinary(), nullable=False),
        sa.Column("deletion", sa.Text(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_clusters")),
        sa.UniqueConstraint("name", name=op.f("uq_clusters_name")),
    )
    op.add_column("nodes", sa.Column("notice", sa.Text(), nullable=True))
    op.add_column("nodes", sa.Column("peer", sa.Text(), nullable=True))
    op.add_column("nodes", sa.Column("trouble_at", sa.Double(), nullable=True))
    op.add_column("nodes", sa.Column("ending", sa.Text(), nullable=True))
    op.add_column(
        "placements", sa.Column("reclaim_node", sa.Integer(), server_default="0", nullable=False)
    )
    op.add_column("placements", sa.Column("size", sa.Integer(), server_default="1", nullable=False))
    op.add_column("placements", sa.Column("builds_image", sa.Text(), nullable=True))
    op.add_column("placements", sa.Column("abort_at", sa.Double(), nullable=True))
    op.add_column(
        "placements", sa.Column("excused", sa.Boolean(), server_default="0", nullable=False)
    )
    op.add_column("runs", sa.Column("image", sa.Text(), nullable=True))
    op.add_column("users", sa.Column("default_cluster", sa.Text(), nullable=True))
