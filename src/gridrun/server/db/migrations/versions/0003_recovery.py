"""What an Experiment has used of its retries and time, and which syncs it can go on from."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("nodes", sa.Column("machine", sa.Text(), nullable=True))
    op.add_column("placements", sa.Column("reclaim", sa.Text(), nullable=True))
    op.add_column("runs", sa.Column("round", sa.Integer(), server_default="0", nullable=False))
    op.add_column("syncs", sa.Column("resumable", sa.Boolean(), server_default="1", nullable=False))
    op.add_column(
        "workloads", sa.Column("retries_used", sa.Integer(), server_default="0", nullable=False)
    )
    op.add_column(
        "workloads", sa.Column("setbacks", sa.Integer(), server_default="0", nullable=False)
    )
    op.add_column(
        "workloads", sa.Column("seconds_used", sa.Double(), server_default="0", nullable=False)
    )
    op.add_column("workloads", sa.Column("not_before", sa.Double(), nullable=True))
