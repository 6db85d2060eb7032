"""Metrics, and the searches that learn from them."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "curve_chunks",
        sa.Column("workload_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("first_step", sa.Double(), nullable=False),
        sa.Column("low", sa.Double(), nullable=True),
        sa.Column("high", sa.Double(), nullable=True),
        sa.Column("steps", sa.LargeBinary(), nullable=False),
        sa.Column("values", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["workload_id"],
            ["workloads.id"],
            name=op.f("fk_curve_chunks_workload_id"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("workload_id", "name", "number", name=op.f("pk_curve_chunks")),
    )
    op.create_table(
        "curves",
        sa.Column("workload_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("source", sa.Integer(), nullable=False),
        sa.Column("node", sa.Integer(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("shift", sa.Double(), nullable=True),
        sa.Column("points", sa.BigInteger(), nullable=False),
        sa.Column("stride", sa.BigInteger(), nullable=False),
        sa.Column("first_step", sa.Double(), nullable=False),
        sa.Column("last_step", sa.Double(), nullable=False),
        sa.Column("last", sa.Double(), nullable=True),
        sa.Column("low", sa.Double(), nullable=True),
        sa.Column("high", sa.Double(), nullable=True),
        sa.Column("sketch", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["workload_id"],
            ["workloads.id"],
            name=op.f("fk_curves_workload_id"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("workload_id", "name", name=op.f("pk_curves")),
    )
    op.create_table(
        "rungs",
        sa.Column("workload_id", sa.Text(), nullable=False),
        sa.Column("report", sa.BigInteger(), nullable=False),
        sa.Column("footing", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("score", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(
            ["run_id"], ["runs.id"], name=op.f("fk_rungs_run_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["workload_id"], ["workloads.id"], name=op.f("fk_rungs_workload_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("workload_id", "report", "footing", name=op.f("pk_rungs")),
    )
    op.create_index(
        op.f("ix_rungs_run_id_report_score"), "rungs", ["run_id", "report", "score"], unique=False
    )
    op.add_column("placements", sa.Column("pruning", sa.Text(), nullable=True))
    op.add_column("workloads", sa.Column("coordinates", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("workloads", sa.Column("score", sa.Double(), nullable=True))
    op.add_column("workloads", sa.Column("started_over", sa.Integer(), nullable=True))
    op.create_index(
        op.f("ix_workloads_run_id_score_position"),
        "workloads",
        ["run_id", "score", "position"],
        unique=False,
    )
