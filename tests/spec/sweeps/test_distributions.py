import argparse
import math
import statistics
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridrun.spec.errors import InvalidInput
from gridrun.spec.sweeps import plan_sweep
from gridrun.spec.sweeps.distributions import PARAMETERS, format_number

DOCS = Path(__file__).parents[3] / "docs" / "sweeps.md"


def draw(sweep, seed=0):
    return [point.args[0] for point in plan_sweep([sweep], seed=seed).points()]


@pytest.mark.parametrize("name", PARAMETERS)
def test_each_distribution_draws_its_count_and_is_documented(name):
    usual = {"p": "0.5", "high": "9", "right": "9"}
    parameters = [usual.get(parameter, "2") for parameter in PARAMETERS[name]]
    drawn = draw(f"{name}({', '.join([*parameters, '7'])})")
    assert [math.isfinite(float(value)) for value in drawn] == [True] * 7
    assert f"`{name}({', '.join(PARAMETERS[name])})`" in DOCS.read_text()


def test_a_seed_gives_the_same_values_on_every_installation():
    assert draw("uniform(0, 1, 2)", seed=7) == ["0.852095328880184", "0.20150569830484755"]
    plan = plan_sweep(["range(1000)"], strategy="random_search", num_trials=3, seed=7)
    assert [point.args[0] for point in plan.points()] == ["331", "971", "156"]


def test_two_equal_sweeps_draw_different_values():
    first, second = next(plan_sweep(["uniform(0, 1, 1)"] * 2, seed=0).points()).args
    assert first != second


def test_log_uniform_spreads_evenly_over_the_exponents():
    exponents = [math.log10(float(value)) for value in draw("log_uniform(1e-6, 1e-2, 2000)")]
    assert -6 <= min(exponents) < max(exponents) <= -2
    assert statistics.quantiles(exponents) == pytest.approx([-5, -4, -3], abs=0.15)


def test_randint_gives_integers_below_high():
    assert set(draw("randint(-1, 2, 200)")) == {"-1", "0", "1"}


def test_argparse_takes_small_negative_draws_as_values():
    parser = argparse.ArgumentParser()
    parser.add_argument("--x", type=float)
    for value in draw("uniform(-2e-9, -1e-9, 5)"):
        assert -2e-9 <= parser.parse_args(["--x", value]).x <= -1e-9


@settings(derandomize=True, database=None, deadline=None)
@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_drawn_number_reads_back_exactly_and_never_looks_like_a_flag(number):
    text = format_number(number)
    assert float(text) == number
    assert not (text.startswith("-") and "e" in text.lower())


@pytest.mark.parametrize(
    ("sweep", "words"),
    [
        ("uniform(1)", r"uniform\(low, high, count\)"),
        ("uniform(1, 0, 3)", "low below high"),
        ("uniform(0, 1, 2.5)", "count of 2.5"),
        ("uniform(0, 1, 0)", "count of 0"),
        ("uniform(0, 1, 1e9)", "1 to 100,000"),
        ("uniform(-1e308, 1e308, 2)", "cannot be drawn"),
        ("log_uniform(-5, -1, 3)", "not exponents"),
        ("randint(0.5, 3, 2)", "fraction for low"),
        ("randint(0, 1e30, 2)", "cannot be drawn"),
        ("normal(0, -1, 2)", r"normal\(loc, scale\)"),
        ("lognormal(1e9, 1, 2)", "not finite"),
        ("zipf(1e300, 2)", "between"),
    ],
)
def test_impossible_parameters_are_refused(sweep, words):
    with pytest.raises(InvalidInput, match=words):
        draw(sweep)
