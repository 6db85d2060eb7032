"""Bayesian search and early stopping, with the test as the agents."""

import math
import random
import statistics

import optuna
import pytest

from gridrun.server import reports, runs
from gridrun.server.search import tpe
from gridrun.server.search.rungs import falls_short, rungs_between
from gridrun.spec.metrics import Source
from gridrun.spec.objective import Objective
from gridrun.spec.run import Search
from gridrun.spec.states import State
from gridrun.spec.sweeps import plan_sweep
from tests.support.searching import send, submit
from tests.support.stepped import Server

ASHA = Objective(metric="loss", early_stop="asha")


def bayes(server, args, trials, *, at_once=1, seed=0):
    search = Search(strategy="bayes", num_trials=trials, seed=seed, max_parallel=at_once)
    submit(server, 1, Objective(metric="loss"), spec={"args": args, "search": search})


def play(server, loss_of, number):
    """Runs that many of the Experiments that are placed, one after the other."""
    for _ in range(number):
        launch = next(
            one for one in server.backend.launches if one.placement in server.backend.observed
        )
        send(server, launch, [loss_of(*server.claim(launch).args)])
        server.finish(launch)


def values_of(server):
    return [one["params"] for one in server.view()["experiments"]]


def test_rungs_are_the_first_report_and_each_third_by_default():
    assert list(rungs_between(ASHA, 0, 30)) == [1, 3, 9, 27]
    assert list(
        rungs_between(Objective(metric="m", early_stop="asha", first_rung=2, factor=4), 2, 32)
    ) == [8, 32]
    median = list(rungs_between(Objective(metric="m", early_stop="median"), 0, 10**6))
    assert median[:10] == list(range(1, 11)) and len(median) < 150


def test_asha_decides_as_optunas_pruner_does(server):
    chance = random.Random(3)
    pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3)
    study = optuna.create_study(pruner=pruner)
    submit(server, 20, ASHA)
    ends = []
    for launch in list(server.backend.launches):
        server.claim(launch)
        trial, level = study.ask(), chance.random()
        for report in range(1, 11):
            trial.report(value := level + chance.random() / 10**report + 1 / report, report)
            stops = send(server, launch, [value], [report])
            assert stops == trial.should_prune()
            if stops:
                break
        study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        ends.append(report)
    assert {1, 3, 10} <= set(ends)


def test_a_pruned_experiment_is_asked_to_stop_and_fails_no_run(server):
    submit(server, 3, ASHA, auto_resume=True, retries=2)
    good, poor, silent = server.backend.launches
    for launch in (good, poor, silent):
        server.claim(launch)
    assert not send(server, good, [0.5])
    assert send(server, poor, [math.nan])
    assert reports.heartbeat(server.site, poor.token).stop
    for launch, state in (
        (poor, State.CANCELLED),
        (good, State.SUCCEEDED),
        (silent, State.SUCCEEDED),
    ):
        server.finish(launch, state)
    run = server.view()
    assert (run["state"], server.states()) == ("succeeded", ["succeeded", "pruned", "succeeded"])
    assert "at report 1, loss was no finite value, behind 1 of 1" in run["experiments"][1]["reason"]


def running(server, number):
    submit(server, number, ASHA)
    for launch in server.backend.launches:
        server.claim(launch)
    return server.backend.launches


def test_what_is_printed_is_not_set_against_what_a_file_holds(server):
    first, better, worse = running(server, 3)
    send(server, first, [30], [1])
    send(server, first, [0.3], [1], source=Source.CSV)
    assert not send(server, better, [20], [1])
    assert not send(server, better, [0.2], [1], source=Source.CSV)
    assert send(server, worse, [0.4], [1], source=Source.CSV)


@pytest.mark.parametrize("untrained", [[0], None])
def test_an_evaluation_before_training_is_no_report(server, untrained):
    first, better, worse = running(server, 3)
    send(server, first, [2.2], untrained)
    send(server, first, [1], [250])
    assert not send(server, better, [2.4], untrained)
    assert not send(server, better, [0.9], [250])
    assert not send(server, worse, [2.1], untrained)
    assert send(server, worse, [1.5], [250])


def test_an_epoch_that_is_numbered_0_is_a_report(server):
    first, worse = running(server, 2)
    send(server, first, [1, 0.5], [0, 1])
    assert send(server, worse, [2], [0])


def test_one_that_has_made_its_last_report_may_finish(server):
    submit(server, 2, ASHA)
    first, second = server.backend.launches
    server.claim(first), server.claim(second)
    send(server, first, [0.9, 0.2, 0.1])
    server.finish(first)
    assert not send(server, second, [0.8])
    assert not send(server, second, [0.7, 0.6], counted_from=1)


@pytest.mark.parametrize(
    ("better", "others", "stops"), [(3, 3, False), (2, 4, False), (3, 4, True)]
)
def test_the_median_rule_needs_enough_others_and_most_of_them_better(better, others, stops):
    median = Objective(metric="m", early_stop="median")
    assert falls_short(median, better=better, others=others) == stops


def test_bayes_learns_and_goes_on_after_a_restart_as_if_there_had_been_none(tmp_path):
    def loss_of(rate):
        return abs(math.log10(float(rate)) + 3)

    with Server(tmp_path / "steady") as steady:
        bayes(steady, ["log_uniform(1e-8, 1)"], 30)
        assert [bool(one) for one in values_of(steady)] == [True] + [False] * 29
        play(steady, loss_of, 30)
        expected = values_of(steady)
    with Server(tmp_path / "restarted") as before:
        bayes(before, ["log_uniform(1e-8, 1)"], 30)
        play(before, loss_of, 15)
    with Server(tmp_path / "restarted") as after:
        after.step(), after.step()
        play(after, loss_of, 15)
        assert values_of(after) == expected
    losses = [loss_of(one["arg1"]) for one in expected]
    assert statistics.median(losses[20:]) < statistics.median(losses[:10]) / 2


def test_bayes_tries_each_point_of_a_small_space_once_with_trials_in_flight(server):
    bayes(server, ["[a, b, c]", "range(4)", "optional(--amp)"], 100, at_once=6)
    play(server, lambda letter, number, *amp: float(number), 24)
    assert len({tuple(one["args"]) for one in server.view()["experiments"]}) == 24
    assert server.view()["state"] == "succeeded"


def test_a_search_that_is_stopped_chooses_no_more(server):
    bayes(server, ["uniform(0, 1)"], 5)
    runs.stop_run(server.site, server.site.owner, "sweep")
    server.step()
    assert (server.states(), values_of(server)[1:]) == (["cancelled"] * 5, [{}] * 4)


def test_bayes_keeps_away_from_where_the_script_crashes():
    space = plan_sweep(["uniform(0, 1)"], strategy="bayes", num_trials=40, seed=0).space
    history = []
    for seed in range(40):
        (x,) = tpe.suggest(space, history, seed)
        history.append(
            tpe.Tried((x,), *(("failed", None) if x > 0.5 else ("succeeded", abs(x - 0.2))))
        )
    assert sum(one.state == "failed" for one in history[15:]) <= 5


@pytest.mark.parametrize(
    ("typed", "low", "high"),
    [
        ("[8, 2, 4]", "2", "8"),
        ("[sgd, adam, sgd]", "sgd", "adam"),
        ("range(10, 0, -3)", "10", "1"),
        ("randint(1, 5)", "1", "4"),
        ("binomial(1, 0.5)", "0", "1"),
        ("uniform(-1e-7, 1)", "-0.0000001", "1.0"),
    ],
)
def test_the_ends_of_a_dimension_are_values_of_its_sweep(typed, low, high):
    plan = plan_sweep([typed], strategy="bayes", num_trials=2, seed=0)
    (one,) = plan.space
    assert [plan.point_at([at]).args for at in (one.low, one.high)] == [[low], [high]]
