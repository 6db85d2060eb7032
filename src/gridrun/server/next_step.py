"""What follows an Attempt that did not succeed. Pure."""

from dataclasses import dataclass

from gridrun.spec.protocol import Cause
from gridrun.spec.run import Recovery

LONGEST_DELAY = 300.0

# An Attempt that is interrupted sooner than this is a setback. A few in a row are bad luck; more
# are a machine that is going away, or a script that brings its machine down.
SHORT_SECONDS = 30.0
_FREE_SETBACKS = 5
MAX_SETBACKS = 30


@dataclass(frozen=True, kw_only=True)
class Tally:
    """What an Experiment has used up since it was submitted, or retried by hand."""

    retries: int = 0
    setbacks: int = 0
    seconds: float = 0


@dataclass(frozen=True)
class Again:
    delay: float
    words: str
    tally: Tally


def next_step(
    cause: Cause | None, seconds: float, tally: Tally, recovery: Recovery
) -> Again | None:
    """None if the Experiment ends with this Attempt, which ran for `seconds`."""
    used = tally.seconds + seconds
    if cause is None or (recovery.max_time is not None and used >= recovery.max_time):
        return None
    if cause == "script":
        if tally.retries >= recovery.retries:
            return None
        words = f"retry {tally.retries + 1} of {recovery.retries} follows"
        return Again(
            _back_off(tally.retries), words, Tally(retries=tally.retries + 1, seconds=used)
        )
    setbacks = tally.setbacks + 1 if seconds < SHORT_SECONDS else 0
    may_go_on = recovery.auto_resume or (cause == "lost" and recovery.retries > 0)
    if not may_go_on or (cause == "lost" and setbacks > MAX_SETBACKS):
        return None
    delay = _back_off(setbacks - _FREE_SETBACKS - 1) if setbacks > _FREE_SETBACKS else 0
    words = "it will resume" if recovery.restores else "it will start again"
    return Again(delay, words, Tally(retries=tally.retries, setbacks=setbacks, seconds=used))


def _back_off(earlier: int) -> float:
    return min(LONGEST_DELAY, 2.0 ** min(earlier, 20))
