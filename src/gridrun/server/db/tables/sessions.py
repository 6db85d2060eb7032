"""Sessions, and the keys with which their owners enter."""

import sqlalchemy as sa

from gridrun.server.db.tables.columns import key_to, metadata

# The rest of a Session is a Run of one Experiment, whose name starts with SESSION_MARK.
sessions = sa.Table(
    "sessions",
    metadata,
    key_to("run_id", "runs.id", cascade=True, primary_key=True),
    # Names its web origin. A client chooses a Run's id, and could take that of a deleted one.
    sa.Column("label", sa.Text, nullable=False),
    sa.Column("host_key", sa.Text, nullable=False),  # public
    sa.Column("asked", sa.Text, nullable=False),  # its Needs, before a cluster resolved them
    sa.Column("has_jupyter", sa.Boolean, nullable=False),
    sa.Column("resume_until", sa.Double),  # when a resume that has found no machine gives up
    sa.Column("deleting", sa.Boolean, nullable=False),
)

ssh_keys = sa.Table(
    "ssh_keys",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    key_to("user_id", "users.id", index=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("key", sa.Text, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
)
