"""What all tables share."""

import sqlalchemy as sa

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

# SQLite numbers rows by itself only in a column of exactly the type INTEGER.
Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def key_to(name: str, target: str, *, cascade: bool = False, **more: bool) -> sa.Column[str]:
    return sa.Column(
        name,
        sa.Text,
        sa.ForeignKey(target, ondelete="CASCADE" if cascade else None),
        nullable=more.get("nullable", False),
        primary_key=more.get("primary_key", False),
        index=more.get("index", False),
    )
