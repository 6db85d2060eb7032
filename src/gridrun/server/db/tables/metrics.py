"""Curves, and what early stopping has seen of them."""

import sqlalchemy as sa

from gridrun.server.db.tables.columns import key_to, metadata

# One metric of one Experiment. A value that is not finite is null here.
curves = sa.Table(
    "curves",
    metadata,
    key_to("workload_id", "workloads.id", cascade=True, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    *(sa.Column(name, sa.Integer, nullable=False) for name in ("source", "node", "attempt")),
    sa.Column("shift", sa.Double),  # where that Attempt's steps start, if they are counted
    *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("points", "stride")),
    *(sa.Column(name, sa.Double, nullable=False) for name in ("first_step", "last_step")),
    *(sa.Column(name, sa.Double) for name in ("last", "low", "high")),
    sa.Column("sketch", sa.LargeBinary, nullable=False),  # each `stride`th value
)

# Steps and values are little-endian doubles.
curve_chunks = sa.Table(
    "curve_chunks",
    metadata,
    key_to("workload_id", "workloads.id", cascade=True, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("first_step", sa.Double, nullable=False),
    *(sa.Column(name, sa.Double) for name in ("low", "high")),
    *(sa.Column(name, sa.LargeBinary, nullable=False) for name in ("steps", "values")),
)

# An Experiment's score when it reached a report at which early stopping judges.
rungs = sa.Table(
    "rungs",
    metadata,
    key_to("workload_id", "workloads.id", cascade=True, primary_key=True),
    sa.Column("report", sa.BigInteger, primary_key=True),
    sa.Column("footing", sa.Text, primary_key=True),  # scores compare only where this is the same
    key_to("run_id", "runs.id", cascade=True),
    sa.Column("score", sa.Double),
    sa.Index(None, "run_id", "report", "score"),
)
