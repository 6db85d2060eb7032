"""Stored times, as JSON gives them."""

import time
from datetime import UTC, datetime


def timestamp(at: float | None) -> str | None:
    if at is None:
        return None
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")


def seconds_between(start: float | None, end: float | None) -> float | None:
    """Until now, if there is no end yet."""
    return None if start is None else round(max(0.0, (end or time.time()) - start), 3)
