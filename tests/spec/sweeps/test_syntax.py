import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridrun.spec.errors import InvalidInput
from gridrun.spec.sweeps import plan_sweep

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def expand(*args, **options):
    return [point.args for point in plan_sweep(args, **options).points()]


def values(sweep):
    return [value for (value,) in expand(sweep)]


@pytest.mark.parametrize(
    ("sweep", "expected"),
    [
        ("[1e-3, 010, off, 2.50]", ["1e-3", "010", "off", "2.50"]),
        ("[ relu ,gelu, ]", ["relu", "gelu"]),
        ("[-4]", ["-4"]),
        ("[relu,]", ["relu"]),
        ("['relu']", ["relu"]),
        ("['', ' ']", ["", " "]),
        ("""["x]" 'y,"']""", ["x]", 'y,"']),
        (r"['\d+', 'C:\']", [r"\d+", "C:\\"]),
        ("[a cat, the dog's bowl]", ["a cat", "the dog's bowl"]),
        ("[[8, 8], (1,2), {'k': ']'}]", ["[8, 8]", "(1,2)", "{'k': ']'}"]),
        (r'[{"k": "a\"]"}]', [r'{"k": "a\"]"}']),
        ("[SGD(lr=1, m=2), range(2)]", ["SGD(lr=1, m=2)", "range(2)"]),
        ("[a=1, b=2]", ["a=1", "b=2"]),
        ("[猫,\n 犬]", ["猫", "犬"]),
        ("range(3)", ["0", "1", "2"]),
        ("range(2, -3, -2)", ["2", "0", "-2"]),
        ("range(1_000, 1_002,)", ["1000", "1001"]),
    ],
)
def test_a_sweep_gives_its_values_as_typed(sweep, expected):
    assert values(sweep) == expected


@pytest.mark.parametrize(
    "text",
    [
        "[]",
        "[0-9]{3}",
        "[,;]",
        "[CLS] a, b [SEP]",
        "[1,2],[3,4]",
        "[",
        "(3, 4)",
        "Linear(3, 4)",
        "StepLR(10, 0.1)",
        "f(x)",
        "power(x, 2)",
        "normal(0, 1) + normal(1, 2)",
        "range(3) of them",
        "https://example.invalid/?ids=[1,2]",
        "--set=a=[1,2]",
        "__import__('os').getcwd()",
        "caf\udce9",
    ],
)
def test_other_text_passes_without_a_word(text):
    plan = plan_sweep([text])
    assert ([point.args for point in plan.points()], plan.notices) == ([[text]], ())


@pytest.mark.parametrize(
    ("text", "hint"),
    [("[UNK]", "['UNK']"), ("[1 2 3]", "commas"), ("[1, 2", "pair up"), ("['a, b]", "pair up")],
)
def test_a_near_miss_passes_with_a_notice(text, hint):
    plan = plan_sweep(["--x", text])
    assert [point.args for point in plan.points()] == [["--x", text]]
    assert hint in plan.notices[0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("loguniform(1, 2, 3)", "Write log_uniform"),
        ("Uniform(0, 1, 3)", "Write uniform"),
        ("rnage(3)", "Write range"),
        ("optinal(--amp)", "Write optional"),
        ("optional()", "no argument"),
        ("optional(--lr=[1, 2])", "do not nest"),
        ("[1,,2]", "empty item"),
        ("range(0)", "is empty"),
        ("range()", "not a range"),
        ("range(1, 5, 0)", "other than 0"),
        ("range(0, 1, 0.1)", "not an integer"),
        ("range(10**30)", "not a number"),
        ("range(3", "closing parenthesis"),
        ("uniform(low=0, high=1)", "not a number"),
        ("uniform(0, 1e999, 2)", "too large"),
        pytest.param(f"range({'9' * 5000})", "too long", id="digits"),
        pytest.param("[" * 100_000, "32 deep", id="depth"),
    ],
)
def test_a_faulty_sweep_is_refused_in_a_short_message(text, words):
    with pytest.raises(InvalidInput, match=words) as refusal:
        plan_sweep(["--x", text])
    assert len(str(refusal.value)) < 300


def test_a_list_that_the_shell_split_is_refused():
    with pytest.raises(InvalidInput, match=r'like "--lr=\[1, 2, 3\]"'):
        plan_sweep(["--lr=[1,", "2,", "3]"])


def test_sweeping_a_hydra_key_shows_its_literal_form():
    assert "write +dims=[[1,2]]" in plan_sweep(["+dims=[1,2]"]).notices[0]
    assert plan_sweep(["+dims=[[1,2]]", "--n=[1,2]"]).notices == ()
    assert expand("+dims=[[1,2]]") == [["+dims=[1,2]"]]


def test_optional_drops_the_whole_argument():
    assert expand("optional(-v)", "--k=optional(1)", "end") == [
        ["-v", "--k=1", "end"],
        ["-v", "end"],
        ["--k=1", "end"],
        ["end"],
    ]


def test_optional_with_a_space_gets_a_notice():
    assert "--bits=VALUE" in plan_sweep(["optional(--bits 8)"]).notices[0]


def test_messages_hold_no_control_characters():
    plan = plan_sweep(["[\x1b]", "['\x1b', 'a\nb']"])
    assert (plan.notices[0] + plan.swept[0].summary).isprintable()


quotable = st.text(st.characters(exclude_characters="\0'"), max_size=8)
bare = st.text("abcXYZ019_.-+/=$é", min_size=1, max_size=6)
nested = st.recursive(
    bare,
    lambda inner: st.builds(
        lambda pair, items: pair[0] + ", ".join(items) + pair[1],
        st.sampled_from(["[]", "()", "{}"]),
        st.lists(inner, max_size=3),
    ),
    max_leaves=6,
)
fragments = st.sampled_from(
    [*"[](){},'\" \\=-a1", "range(", "uniform(", "optional(", "0.5", "--k=", "2,", "]", ")"]
)


@seeded
@given(st.lists(quotable, min_size=1, max_size=5), st.sampled_from([",", " , ", " "]))
def test_any_quoted_items_come_back_unchanged(items, separator):
    assert values("[" + separator.join(f"'{item}'" for item in items) + "]") == items


@seeded
@given(st.lists(nested, min_size=2, max_size=5), st.sampled_from(["", "--k=", "a.b="]))
def test_any_bare_or_nested_items_come_back_unchanged(items, prefix):
    assert values(f"{prefix}[{', '.join(items)}]") == [prefix + item for item in items]


@seeded
@given(st.integers(-30, 30), st.integers(-30, 30), st.integers(-7, 7).filter(bool))
def test_range_agrees_with_python(start, stop, step):
    sweep = f"range({start}, {stop}, {step})"
    if expected := [str(number) for number in range(start, stop, step)]:
        assert values(sweep) == expected
    else:
        with pytest.raises(InvalidInput, match="is empty"):
            values(sweep)


@settings(seeded, max_examples=500)
@given(st.lists(st.lists(fragments, max_size=8).map("".join), max_size=3))
def test_any_arguments_are_planned_or_refused(args):
    assert expand(*args, strategy="none") == [args]
    try:
        plan = plan_sweep(args, seed=0)
    except InvalidInput as refusal:
        assert str(refusal).endswith(".")
        return
    points = list(plan.points())
    assert len(points) == plan.size > 0
    assert list(points[0].params) == [swept.name for swept in plan.swept]
    assert plan.swept or points[0].args == args
