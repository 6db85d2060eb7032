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


@dataclass(frozen=True)
class GiveUp:
    """The Experiment ends where its user may have expected it to go on."""

    words: str


def next_step(
    cause: Cause | None, seconds: float, tally: Tally, recovery: Recovery
) -> Again | GiveUp | None:
    """What follows an Attempt that ran for `seconds`. None is an end that needs no explaining."""
    if cause == "preempted" and not recovery.auto_resume:
        return GiveUp("with --auto_resume it would have gone on")
    if cause is None or (cause == "script" and tally.retries >= recovery.retries):
        return None
    if not (recovery.auto_resume or recovery.retries):
        return None
    used = tally.seconds + seconds
    if recovery.max_time is not None and used >= recovery.max_time:
        return GiveUp("its --max_time is used up")
    if cause == "script":
        words = f"retry {tally.retries + 1} of {recovery.retries} follows"
        return Again(back_off(tally.retries), words, Tally(retries=tally.retries + 1, seconds=used))
    setbacks = tally.setbacks + 1 if seconds < SHORT_SECONDS else 0
    if cause == "lost" and setbacks > MAX_SETBACKS:
        return GiveUp(f"{setbacks} Attempts in a row ended within {SHORT_SECONDS:g} s")
    delay = back_off(setbacks - _FREE_SETBACKS - 1) if setbacks > _FREE_SETBACKS else 0
    words = "it will resume" if recovery.restores else "it will start again"
    return Again(delay, words, Tally(retries=tally.retries, setbacks=setbacks, seconds=used))


def back_off(earlier: int) -> float:
    return min(LONGEST_DELAY, 2.0 ** min(earlier, 20))
