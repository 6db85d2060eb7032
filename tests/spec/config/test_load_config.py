import re
from dataclasses import fields
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from gridrun.spec.config import load_config
from gridrun.spec.config.keys import IGNORED, KEYS
from gridrun.spec.errors import ConfigError
from gridrun.spec.options import RunOptions
from gridrun.spec.sweeps import plan_sweep

DOCS = Path(__file__).parents[3] / "docs" / "config.md"
TRAIN = "compute:\n  train:\n    "
PARAMS = "hyper_params:\n  params:\n    "

SAMPLE = """\
compute:
  provider: {cluster: lab}
  train:
    instance: p3.2xlarge
    gpus: 0.5
    memory: 100Mi
    use-spot: Yes
    environment: {CITY: Zürich, ID: 007, DEBUG: no, EMPTY: "", TOKEN: null}
    dependency_file_info: {path: ./env/../reqs.txt}
    scratch: {size_gb: 5, mount_path: /tmp/s}
    mount: data:data:ro
    actions:
      on_build: [echo a]
      on_build_start: [echo b]
      on_experiment_end:
        - |
          echo c
          echo d
hyper_params:
  settings: {strategy: random_search, strategy_options: {num_trials: 8, seed: 0}}
  params:
    --lr: [1e-3, 1.10]
"""
EXPECTED = RunOptions(
    cluster="lab",
    instance_type="p3.2xlarge",
    gpus=0.5,
    memory="100Mi",
    use_spot=True,
    env={"CITY": "Zürich", "ID": "007", "DEBUG": "no", "EMPTY": "", "TOKEN": None},
    dependency_file="./env/../reqs.txt",
    scratch_size=5,
    scratch_mount_path="/tmp/s",
    mount=("data:data:ro",),
    on_build_start=("echo a", "echo b"),
    on_experiment_end=("echo c\necho d\n",),
    strategy="random_search",
    num_trials=8,
    seed=0,
    params=("--lr", "[1e-3, 1.10]"),
)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "run.yml"

    def load(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(path)

    return load


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_config_reads_the_same_however_it_was_saved(load, encoding, newline):
    assert load(SAMPLE.replace("\n", newline).encode(encoding)) == (EXPECTED, [])


def test_a_file_in_the_style_of_grid_ai_loads_with_warnings(load):
    options, warnings = load("""\
compute:
  provider:
    region: eu-west-1
  train:
    disk_size: 50
    nodes: 0
    memory: null
    datastore_version: null
    scale_down_seconds: 60
    actions: {on_build: null}
    scratch:
      - {size_gb: 7, mount_path: /s}
hyper_params:
  settings: {strategy: random_search, trials: 3}
  params: {momentum: 0.9}
""")
    assert options == RunOptions(
        storage_gb=50,
        scratch_size=7,
        scratch_mount_path="/s",
        strategy="random_search",
        num_trials=3,
        params=("--momentum", "0.9"),
    )
    assert [re.search(r"line \d+: \S+", warning)[0] for warning in warnings] == [
        "line 3: compute.provider.region",
        "line 9: compute.train.scale_down_seconds",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "compute:\n",
        TRAIN + "scratch: []",
        TRAIN + "scratch: ~",
        TRAIN + "datastore_version: latest",
    ],
)
def test_empty_values_mean_the_default(load, text):
    assert load(text) == (RunOptions(), [])


@pytest.mark.parametrize("text", ["", "# nothing\n---\n"])
def test_an_empty_file_warns(load, text):
    options, (warning,) = load(text)
    assert options == RunOptions()
    assert "is empty" in warning


def test_an_emoji_escaped_as_in_json_is_one_character(load):
    assert load(r'{"name": "\ud83d\ude00"}')[0].name == "\U0001f600"


def test_every_option_has_a_key():
    assert {option for option, _ in KEYS.values()} == {field.name for field in fields(RunOptions)}


def test_every_key_is_documented():
    words = set(re.findall(r"\w+", DOCS.read_text()))
    assert {path.rpartition(".")[2] for path in (*KEYS, *IGNORED)} - words == set()


def test_the_documented_examples_load(load):
    examples = re.findall(r"```yaml\n(.*?)```", DOCS.read_text(), re.DOTALL)
    assert examples
    for example in examples:
        options, warnings = load(example)
        assert options != RunOptions()
        assert warnings == []


def test_anchors_merge_and_own_keys_win(load):
    options, _ = load("x-base: &base {cpus: 1, gpus: 2}\n" + TRAIN + "cpus: 4\n    <<: *base")
    assert (options.cpus, options.gpus) == (4, 2)


def test_variables_may_be_a_list(load):
    assert load(TRAIN + "env: [A=b=c, B=, C]")[0].env == {"A": "b=c", "B": "", "C": None}


@pytest.mark.parametrize(
    ("line", "experiments"),
    [
        *[
            (f"--v: {typed}", [["--v", typed]])
            for typed in ("1e-3", "007", "no", "1.10", "12:30", "2024-01-02", "null", "{a: 1}")
        ],
        ("-v:", [["-v"]]),
        ("v: ''", [["--v", ""]]),
        ("a.b=: [1, 2]", [["a.b=1"], ["a.b=2"]]),
        ("+exp: big", [["+exp=big"]]),
        ("~logger:", [["~logger"]]),
        ("--v: '[1, 2]'", [["--v", "1"], ["--v", "2"]]),
        ("--v: [[8,8], (1,2)]", [["--v", "[8,8]"], ["--v", "(1,2)"]]),
        ("--v: ['it''s', no]", [["--v", "it's"], ["--v", "no"]]),
        ("--v: [1, # low\n      2]", [["--v", "1"], ["--v", "2"]]),
        ("--v:\n    - a, b\n    - - 1\n      - 2", [["--v", "a, b"], ["--v", "[1, 2]"]]),
        ("--v:\n    - adam", [["--v", "adam"]]),
        ("- fit\n    - --n: 01\n    - range(1)", [["fit", "--n", "01", "0"]]),
    ],
)
def test_params_reach_the_script_as_typed(load, line, experiments):
    options, _ = load(PARAMS + line)
    assert [point.args for point in plan_sweep(options.params).points()] == experiments


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.text("ab1 ,'[]():#\\\n*é", max_size=6), min_size=2, max_size=4), st.booleans())
def test_any_yaml_list_sweeps_over_its_items(load, items, flow):
    document = {"hyper_params": {"params": {"--v": items}}}
    options, _ = load(yaml.safe_dump(document, default_flow_style=flow, default_style="'" * flow))
    assert [point.args[1] for point in plan_sweep(options.params).points()] == items


BOMB = "x-0: &n0 [a, a]\n" + "".join(
    f"x-{level}: &n{level} [{', '.join([f'*n{level - 1}'] * 9)}]\n" for level in range(1, 12)
)
CHAIN = "x-0: &n0 [a]\n" + "".join(f"x-{n}: &n{n} [*n{n - 1}]\n" for n in range(1, 99))


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (TRAIN + "gpu: 1", 3, "'gpu' is unknown.*nearest known key is gpus"),
        ("hyperparams: {}", 1, "nearest known key is hyper_params"),
        ("compute:\n  cpus: 1", 2, "It goes under compute.train"),
        ("gpu: 1", 1, "gpus, which goes under compute.train"),
        (TRAIN + "cpus:\xa01\n    gpus: 1", 3, "no-break space"),
        ("compute:\n\xa0\xa0train: {}", 2, "no-break space"),
        ("compute:\n\ttrain: {}", 2, "tab"),
        (TRAIN + "cpus:\t1", 3, "tab"),
        (TRAIN + "cpus: 1\n    cpus: 2", 4, "already set on line 3"),
        (TRAIN + "instance: a\n    instance_type: b", 4, "two values"),
        (TRAIN + "cpus: many", 3, "cpus is 'many'"),
        (TRAIN + "cpus: -1", 3, "0 or more"),
        (TRAIN + "gpus: 1e999", 3, "a number"),
        (TRAIN + "use_spot: maybe", 3, "true or false"),
        (TRAIN + "memory: lots", 3, "not a size"),
        (TRAIN + "grace: soon", 3, "not a duration"),
        (TRAIN + "scratch: [{size_gb: 1}, {size_gb: 2}]", 3, "one scratch"),
        (TRAIN + "setup:\n    - echo a: b", 4, "in quotes"),
        (TRAIN + "env: {A=1}", 3, "NAME: value"),
        (TRAIN + 'name: "a\\0"', 3, "no program can receive"),
        (TRAIN + 'name: "\\ud800"', 3, "no program can receive"),
        (TRAIN + 'name: "\\U99999999"', 3, "not valid YAML"),
        (TRAIN + "name: \x01", 3, "does not allow"),
        (TRAIN + "name: 'open\n", 4, "from line 3"),
        ("hyper_params: {settings: {strategy: random}}", 1, "random_search"),
        ("hyper_params: {settings: {trials: 0}}", 1, "1 or more"),
        ("hyper_params: {params: {--lr: uniform(0, 1)}}", 1, "at its comma"),
        (PARAMS + "--lr:\n      values: [1]", 4, "a list of values"),
        (PARAMS + "--lr: \u201c[1, 2]\u201d", 3, "curly quotes"),
        (PARAMS + "--p:\n    - a'b\"c", 4, "both kinds of quote"),
        ("- a", 1, "the file is a list"),
        ("name: a\n---\nname: b", 3, "second YAML document"),
        ("name: !!python/name:os.getcwd", 1, "tag"),
        ("x-a: &loop [*loop]", 1, "no anchor"),
        (b"\nname: caf\xe9", 2, "UTF-8"),
        pytest.param("name: " + "[" * 50_000, 1, "20 deep", id="depth"),
        pytest.param(CHAIN, 19, "20 deep", id="depth-by-alias"),
        pytest.param(BOMB, 5, "aliases expanded", id="bomb"),
    ],
)
def test_a_fault_names_the_file_and_the_line(load, text, line, words):
    with pytest.raises(ConfigError, match=rf"run\.yml, line {line}: .*{words}"):
        load(text)


def test_a_huge_file_is_refused(load):
    with pytest.raises(ConfigError, match="larger than 128 KiB"):
        load("#" * 200_000)


@pytest.mark.parametrize("name", ["missing.yml", "."])
def test_a_path_that_is_no_file_is_refused(tmp_path, name):
    with pytest.raises(ConfigError, match="readable YAML file"):
        load_config(tmp_path / name)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.integers(0, len(SAMPLE)), st.integers(0, 9), st.text("[]{}:,-&*!?|'\"\t\n <a", max_size=3)
)
def test_any_slip_of_the_keyboard_loads_or_names_a_line(load, at, removed, inserted):
    try:
        options, _ = load(SAMPLE[:at] + inserted + SAMPLE[at + removed :])
    except ConfigError as error:
        assert ", line " in str(error)
    else:
        assert isinstance(options, RunOptions)
