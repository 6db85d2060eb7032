import pytest

from gridrun.server.next_step import (
    LONGEST_DELAY,
    MAX_SETBACKS,
    SHORT_SECONDS,
    Again,
    Tally,
    next_step,
)
from gridrun.spec.run import Recovery


def delays(cause, recovery, seconds=0, most=100):
    """The pause before each new Attempt, while all end in this way."""
    tally, seen = Tally(), []
    while len(seen) < most and isinstance(
        again := next_step(cause, seconds, tally, recovery), Again
    ):
        tally = again.tally
        seen.append(again.delay)
    return seen


@pytest.mark.parametrize(
    ("recovery", "causes"),
    [
        (Recovery(), set()),
        (Recovery(resume_args=("--resume",)), set()),
        (Recovery(auto_resume=True), {"preempted", "lost"}),
        (Recovery(retries=1), {"script", "lost"}),
        (Recovery(auto_resume=True, retries=1), {"script", "preempted", "lost"}),
    ],
)
def test_each_flag_covers_its_own_causes(recovery, causes):
    every = ("script", "preempted", "lost", None)
    assert {cause for cause in every if delays(cause, recovery)} == causes


def test_the_pause_before_a_retry_doubles_up_to_a_limit():
    assert delays("script", Recovery(retries=4)) == [1, 2, 4, 8]
    assert delays("script", Recovery(retries=1000), most=2000)[-1] == LONGEST_DELAY


@pytest.mark.parametrize("cause", ["preempted", "lost"])
def test_a_lost_machine_uses_up_no_retry(cause):
    again = next_step(cause, 1, Tally(retries=1), Recovery(auto_resume=True, retries=1))
    assert (again.tally.retries, again.delay) == (1, 0)


def test_only_quick_losses_in_a_row_slow_down_and_end():
    recovery = Recovery(auto_resume=True)
    assert delays("lost", recovery, SHORT_SECONDS) == [0] * 100
    quick = delays("lost", recovery)
    assert (quick[:8], len(quick)) == ([0, 0, 0, 0, 0, 1, 2, 4], MAX_SETBACKS)
    assert len(delays("preempted", recovery)) == 100
    assert next_step("lost", SHORT_SECONDS, Tally(setbacks=MAX_SETBACKS), recovery).delay == 0


@pytest.mark.parametrize("cause", ["script", "preempted", "lost"])
def test_max_time_counts_every_attempt(cause):
    assert len(delays(cause, Recovery(auto_resume=True, retries=9, max_time=100), 40)) == 2
    assert (
        "--max_time"
        in next_step(cause, 9, Tally(), Recovery(auto_resume=True, retries=1, max_time=9)).words
    )
