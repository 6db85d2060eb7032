import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridrun.spec.errors import InvalidInput
from gridrun.spec.sweeps import Point, plan_sweep

HUGE = f"range({10**30})"


def rows(plan):
    return [tuple(point.args) for point in plan.points()]


def search(args, trials, seed=3):
    return plan_sweep(args, strategy="random_search", num_trials=trials, seed=seed)


def test_the_last_sweep_varies_fastest():
    plan = plan_sweep(["--opt", "[sgd, adam]", "-v", "depth=range(2)"])
    assert (plan.strategy, plan.size, plan.seed) == ("grid_search", 4, None)
    assert list(plan.points()) == [
        Point(["--opt", opt, "-v", f"depth={depth}"], {"opt": opt, "depth": depth})
        for opt in ("sgd", "adam")
        for depth in "01"
    ]


@pytest.mark.parametrize(
    ("args", "names"),
    [
        (["--batch-size", "[1,2]", "-j", "[1,2]"], ["batch-size", "j"]),
        (["--a.b=[1,2]", "++c.d=[1,2]"], ["a.b", "c.d"]),
        (["[1,2]", "--betas", "0.9", "[1,2]"], ["arg1", "arg4"]),
        (["--k=1", "[1,2]", "-5", "[1,2]", "--", "[1,2]"], ["arg2", "arg4", "arg6"]),
        (["--t", "[1,2]", "--t", "[1,2]", "t=[1,2]"], ["t", "t#2", "t#3"]),
        (["--v", "optional(--amp)", "optional(ema.on=1)"], ["amp", "ema.on"]),
    ],
)
def test_each_sweep_has_its_own_name(args, names):
    assert [swept.name for swept in plan_sweep(args).swept] == names


def test_an_argument_left_out_is_empty_in_params():
    assert [point.params for point in plan_sweep(["optional(--amp)"]).points()] == [
        {"amp": "--amp"},
        {"amp": ""},
    ]


def test_summaries_are_short():
    plan = search(["[1e-3, 2]", "range(2000)", "uniform(0, 1)", "optional(-v)"], 1)
    assert [swept.summary for swept in plan.swept] == [
        "1e-3, 2",
        "2,000 values: 0, 1, 2, ...",
        "uniform(0, 1)",
        "-v, left out",
    ]


def test_a_grid_keeps_repeated_values_and_says_so():
    plan = plan_sweep(["--fold", "[1, 1]"])
    assert plan.size == 2
    assert "--fold repeats" in plan.notices[0]


@pytest.mark.parametrize(("strategy", "size"), [(None, 3), ("grid_search", 3), ("none", 1)])
def test_num_trials_without_random_search_is_ignored_with_a_notice(strategy, size):
    plan = plan_sweep(["range(3)"], strategy=strategy, num_trials=2)
    assert plan.size == size
    assert "num_trials is ignored" in plan.notices[0]


def test_the_largest_grid_is_accepted():
    assert sum(1 for _ in plan_sweep(["range(1000)", "range(100)"]).points()) == 100_000


@pytest.mark.parametrize(
    ("args", "options", "words"),
    [
        ([], {"strategy": "bayes"}, "bayes needs to know how many"),
        ([], {"strategy": "bayes", "num_trials": 5}, "no argument is swept"),
        (["uniform(0, 1)"], {"strategy": "bayes", "num_trials": 2001}, "2,000 at most"),
        ([], {"strategy": "best"}, "does not exist.*grid_search"),
        ([], {"strategy": "random_search"}, "--num_trials"),
        ([], {"num_trials": 0}, "below 1"),
        ([], {"seed": -1}, "seed is out of range"),
        (["--wd", "normal(0, 1)"], {}, r"--wd .* like normal\(0, 1, 5\)"),
        (["range(100001)"], {}, "100,001 Experiments.*100,000"),
        ([HUGE] * 100, {}, "about 1e3000"),
        ([HUGE], {"strategy": "random_search", "num_trials": 100_001}, "above 100,000"),
        ([HUGE] * 11, {"strategy": "random_search", "num_trials": 100_000}, "random values"),
        (["normal(0, 1, 100000)"] * 11, {"strategy": "random_search", "num_trials": 1}, "random v"),
        (["a"] * 10_001, {}, "more than 10,000 arguments"),
        (["[1]"] * 101, {}, "More than 100"),
        (["é" * 70_000], {"strategy": "none"}, "Argument 1 is too long"),
        (["x" * 100_000] * 11, {}, "more than 1 MiB"),
        (["x" * 100_000, "range(2000)"], {}, "limit is 128 MiB"),
        ([f"[{'x' * 100_000}, y]", "range(4000)"], {}, "limit is 128 MiB"),
        (["a", "b\0"], {}, "Argument 2 holds a NUL"),
    ],
)
def test_what_cannot_run_is_refused(args, options, words):
    with pytest.raises(InvalidInput, match=words):
        plan_sweep(args, **options)


def test_notices_are_capped():
    notices = plan_sweep([f"[w{number}]" for number in range(50)]).notices
    assert (len(notices), notices[-1][:7]) == (10, "41 more")


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(st.integers(1, 5), max_size=3), st.integers(1, 130), st.integers(0, 2**63 - 1))
def test_random_search_takes_different_cells_of_the_grid(sizes, trials, seed):
    args = [f"range({size})" for size in sizes]
    grid = rows(plan_sweep(args))
    plan = search(args, trials, seed)
    assert len(set(rows(plan))) == len(rows(plan)) == plan.size == min(trials, len(grid))
    assert set(rows(plan)) <= set(grid)
    assert bool(plan.notices) == (trials > len(grid))


def test_random_search_favours_no_cell():
    firsts = [rows(search(["range(2)", "range(2)"], 2, seed))[1] for seed in range(800)]
    assert all(160 < firsts.count(cell) < 240 for cell in rows(plan_sweep(["range(2)"] * 2)))


def test_random_search_reaches_all_of_a_grid_too_large_to_list():
    drawn = [int(value) for row in rows(search([HUGE, HUGE], 50)) for value in row]
    assert len(set(drawn)) == 100
    assert 9 * 10**29 < max(drawn) < 10**30


@pytest.mark.parametrize("sweep", ["[0, 1, 1, 0]", "randint(0, 2)", "binomial(1, 0.5)"])
def test_random_search_stops_when_it_runs_out_of_points(sweep):
    plan = search([sweep], 10)
    assert sorted(rows(plan)) == [("0",), ("1",)]
    assert "only 2 points" in plan.notices[0]


@pytest.mark.parametrize("args", [["range(999)", "[a, b]"], ["uniform(0, 1)", "[a, b]"]])
def test_more_trials_extend_the_same_search(args):
    assert rows(search(args, 600))[:5] == rows(search(args, 5))
    assert rows(search(args, 5, seed=4)) != rows(search(args, 5))


@pytest.mark.parametrize(
    ("args", "options"),
    [
        (["normal(0, 1, 4)"], {}),
        (["range(999)"], {"strategy": "random_search", "num_trials": 4}),
        (["poisson(3)", "uniform(0, 1, 9)"], {"strategy": "random_search", "num_trials": 4}),
    ],
)
def test_the_chosen_seed_plans_the_same_points_again(args, options):
    plan = plan_sweep(args, **options)
    assert plan.seed is not None
    assert rows(plan) == rows(plan) == rows(plan_sweep(args, seed=plan.seed, **options))


def test_numpy_and_yaml_load_only_when_needed():
    program = (
        "import sys, gridrun.spec.config; from gridrun.spec.sweeps import plan_sweep;"
        "plan_sweep(['[1, 2]'], strategy='random_search', num_trials=1);"
        "print({'numpy', 'yaml'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
