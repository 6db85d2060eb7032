import pytest

from gridrun.spec.errors import InvalidInput
from gridrun.spec.names import check_name, name_stem, split_experiment_name
from gridrun.spec.states import State, run_state
from gridrun.spec.units import parse_duration, parse_size


@pytest.mark.parametrize("name", ["", "1st", "a b", "a/b", "a:1", "a-exp3", "é", "a\n", "a" * 64])
def test_a_name_with_two_readings_is_refused(name):
    with pytest.raises(InvalidInput):
        check_name(name, "Run")


@pytest.mark.parametrize(
    ("script", "folder", "stem"),
    [
        ("train", "digits", "digits"),
        ("Fine Tune", "x", "fine-tune"),
        ("01_fit", "x", "fit"),
        ("train", "2024", "train"),
        ("my-exp1", "模型", "run"),
    ],
)
def test_a_default_name_is_always_a_valid_one(script, folder, stem):
    assert check_name(name_stem(script, folder), "Run") == stem


def test_an_experiments_name_splits_at_its_last_ending():
    assert split_experiment_name("a-exp1.b-exp20") == ("a-exp1.b", 20)
    assert split_experiment_name("a-exp") is None


@pytest.mark.parametrize(
    ("counts", "stopped", "state"),
    [
        ({"queued": 2}, False, "queued"),
        ({"queued": 1, "building": 1}, False, "building"),
        ({"queued": 1, "failed": 1}, False, "running"),
        ({"running": 1, "cancelled": 1}, True, "running"),
        ({"succeeded": 1, "failed": 1}, True, "cancelled"),
        ({"succeeded": 1, "failed": 1}, False, "failed"),
        ({"succeeded": 1, "cancelled": 1}, False, "succeeded"),
        ({"cancelled": 2}, False, "cancelled"),
    ],
)
def test_a_runs_state_follows_from_its_experiments(counts, stopped, state):
    assert run_state(dict.fromkeys(State, 0) | counts, stopped=stopped) == state


def test_sizes_and_durations_read_as_people_write_them():
    assert [parse_size(text, "x") for text in ("512M", "1.5 GiB", "2k")] == [2**29, 3 * 2**29, 2048]
    assert [parse_duration(text, "x") for text in ("30", "0.5s", "1h30m")] == [30, 0.5, 5400]
    for parse, text in [(parse_size, "-1G"), (parse_size, "G"), (parse_duration, "5 minutes")]:
        with pytest.raises(InvalidInput):
            parse(text, "x")
