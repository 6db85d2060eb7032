"""The secrets and credentials that a Run asked for, as its Attempts get them."""

from dataclasses import dataclass, field

import sqlalchemy as sa

from gridrun.server.installation import Installation
from gridrun.spec.run import RunSpec


@dataclass(frozen=True)
class Handed:
    variables: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    masked: list[str] = field(default_factory=list)


def hand_over(
    site: Installation, conn: sa.Connection, team: str, owner: str, spec: RunSpec
) -> Handed:
    """Raises NotFound, Damaged or Refused, in words that can be an Experiment's reason."""
    return Handed()
