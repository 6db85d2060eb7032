import inspect
import json
import sys
from collections import Counter

import pynvml as real_nvml
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridrun.backends.local.gpus import Gpu, choose, filled_by_others, read_gpus, visible
from gridrun.spec.units import GIB, MIB
from tests.support.fake_nvml import pynvml as fake_nvml


@pytest.fixture
def plug(tmp_path, monkeypatch):
    """Plug these GPUs into the fake driver, and read them."""
    monkeypatch.setitem(sys.modules, "pynvml", fake_nvml)
    monkeypatch.setenv("FAKE_NVML_FILE", str(tmp_path / "gpus.json"))

    def plug(*gpus):
        (tmp_path / "gpus.json").write_text(json.dumps({"gpus": gpus}))
        return read_gpus()

    return plug


def using(*used):
    return [Gpu(str(n), "GPU", 16 * GIB, memory, ()) for n, memory in enumerate(used)]


def ids(gpus):
    return [gpu.id for gpu in gpus]


def test_gpus_are_read_afresh(plug):
    assert ids(plug({}, {})) == ["0", "1"]
    card = {"name": "A100", "memory_total": 80, "memory_used": 8, "pids": [7], "uuid": "GPU-a"}
    assert plug(card) == [Gpu("0", "A100", 80, 8, (7,), "GPU-a", 0)]


def test_no_driver_means_no_gpus(plug, capfd):
    assert read_gpus() == []
    assert capfd.readouterr() == ("", "")


def test_the_real_library_answers_quietly(capfd):
    assert all(gpu.uuid for gpu in read_gpus())
    assert capfd.readouterr() == ("", "")


def test_a_lost_gpu_does_not_hide_the_others(plug):
    assert ids(plug({}, {"lost": True}, {})) == ["0", "2"]


def test_a_gpu_that_reports_no_memory_is_still_handed_out(plug):
    gpus = plug({"unsupported": ["memory_total", "pids", "name"]})
    assert choose(gpus, 1, {}) == {"0": 1}


def test_mig_slices_stand_in_for_their_gpu_and_go_one_to_an_experiment(plug):
    gpus = plug({"mig": [{"uuid": "MIG-a"}, {"uuid": "MIG-b"}]}, {"uuid": "GPU-c"}, {"mig": []})
    assert ids(gpus) == ["MIG-a", "MIG-b", "GPU-c"]
    assert ids(visible(gpus, "MIG-b")) == ["MIG-b"]
    assert ids(visible(gpus, "0,1")) == ["MIG-a", "GPU-c"]
    assert choose(gpus, 1, {"MIG-a": 1}) == {"MIG-b": 1}
    assert choose(gpus, 2, {}) is None


def test_the_fake_has_the_real_librarys_names_and_shapes(plug):
    for name, fake in vars(fake_nvml).items():
        if name.startswith("nvml"):
            assert inspect.signature(fake) == inspect.signature(getattr(real_nvml, name)), name
        elif name.startswith("NVML_"):
            assert fake == getattr(real_nvml, name), name
    plug({"pids": [7]})
    for answer, structure in (
        (fake_nvml.nvmlDeviceGetMemoryInfo((0,)), real_nvml.c_nvmlMemory_t),
        (fake_nvml.nvmlDeviceGetComputeRunningProcesses((0,))[0], real_nvml.c_nvmlProcessInfo_t),
    ):
        assert set(vars(answer)) <= {field[0] for field in structure._fields_}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, "012"),
        ("", ""),
        ("-1", ""),
        ("NoDevFiles", ""),
        ("2,0", "20"),
        (" 1 , 02,", "12"),
        ("0,2,-1,1", "02"),
        ("1,7,0", "1"),
        ("1gpu,2", "12"),
        ("0,1,0", ""),
        ("GPU-b,GPU-a1", "20"),
        ("GPU-b,GPU-a", "2"),
        ("GPU-c,GPU-b", ""),
        ("9" * 5000, ""),
    ],
    ids=lambda value: str(value)[:20],
)
def test_visibility_follows_cudas_rules(plug, value, expected):
    gpus = plug({"uuid": "GPU-a1"}, {"uuid": "GPU-a2"}, {"uuid": "GPU-b1"})
    assert ids(visible(gpus, value)) == list(expected)


@pytest.mark.parametrize(
    ("used", "wanted", "held", "expected"),
    [
        ([], 0, {}, {}),
        ([], 1, {}, None),
        ([400 * MIB, 0], 1, {}, {"0": 1}),
        ([5 * GIB, 0], 1, {}, {"1": 1}),
        ([9 * GIB], 0.1, {}, None),
        ([0, 9 * GIB, 0], 2, {}, {"0": 1, "2": 1}),
        ([0, 0], 1.5, {}, {"0": 1, "1": 1}),
        ([0, 0], 2, {"1": 0.1}, None),
        ([0, 0, 0], 0.25, {"1": 0.25, "2": 0.75}, {"2": 0.25}),
        ([0, 0], 0.5, {"0": 0.75}, {"1": 0.5}),
        ([15 * GIB], 0.5, {"0": 0.5}, {"0": 0.5}),
    ],
)
def test_whole_gpus_go_emptiest_first_and_fractions_are_packed(used, wanted, held, expected):
    assert choose(using(*used), wanted, held) == expected


def test_only_memory_on_a_gpu_that_we_do_not_hold_counts_as_others():
    gpus = using(8 * GIB, 8 * GIB + 1, 15 * GIB, 15 * GIB)
    assert ids(filled_by_others(gpus, {"2": 0.25, "3": 1e-17})) == ["1", "3"]


@pytest.mark.parametrize("parts", [2, 3, 7, 9, 10, 20])
def test_equal_fractions_fill_a_gpu_exactly(parts):
    held = Counter()
    for _ in range(parts):
        held.update(choose(using(0), 1 / parts, held))
    assert held["0"] == pytest.approx(1)
    assert choose(using(0), 1 / parts, held) is None


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from([0.1, 0.25, 0.5, 0.7, 1, 2]), max_size=20))
def test_no_gpu_is_ever_overbooked(requests):
    held = Counter()
    for wanted in requests:
        shares = choose(using(0, 15 * GIB, GIB, 0), wanted, held)
        assert shares is None or sum(shares.values()) == wanted
        held.update(shares)
    assert "1" not in held
    assert all(share < 1.001 for share in held.values())
