import pytest

from gridrun.spec.errors import InvalidInput
from gridrun.spec.metric_patterns import check_pattern
from gridrun.spec.metrics import Source
from tests.support.printed import Printed


def matched(pattern: str, log: str) -> list:
    check_pattern("score", pattern)
    return Printed(score=pattern).feed(log).finish().curves(Source.PATTERN).get("score", [])


@pytest.mark.parametrize(
    ("pattern", "log", "points"),
    [
        (r"-> (\S+)", "a -> 1.5\nb -> 97%,\nc -> none\nd -> 1,000\n", [1.5, 97, 1000]),
        (r"(a|b) (?P<value>\S+)$", "a 1\r\nb 1\r\n", [1, 1]),
        (r"#(?P<step>\d+) (\S+)", "#10 0.5\n#20 0.25", [(10, 0.5), (20, 0.25)]),
        (r"(?:#(?P<step>\d+) )?got(?: (\S+))?", "got\ngot 2\n", [2]),
        (r"^got (\S+)", "\x1b[1mgot\x1b[0m 2\n", [2]),
        (r"step (\d+)", "[grid] Saved step 3\n", []),
        (r"got (\d+)", "[rank1]: got 1\n[rank0]: got 2\n", [2]),
    ],
)
def test_a_pattern_gives_its_value_and_its_step(pattern, log, points):
    assert matched(pattern, log) == points


def test_a_bar_matches_only_when_its_value_changes():
    log = "".join(f"\r 10%|# | {n}/9 [00:01<00:02, 3.5it/s, v={n // 4}]" for n in range(9))
    assert matched(r"v=(\d+)", log) == [0, 1, 2]


def test_a_pattern_that_would_never_end_is_given_up_and_the_rest_go_on():
    printed = Printed(slow=r"((a|aa)+)+\1$", quick=r"!(\d)")
    printed.feed(("a" * 80 + "!1\n") * 1000)
    assert printed.reader.given_up == ["slow"]
    assert printed.curves(Source.PATTERN) == {"quick": [1] * 1000}


@pytest.mark.parametrize(
    ("name", "pattern", "words"),
    [
        ("", "(1)", "needs a name"),
        ("a\nb", "(1)", "needs a name"),
        ("a", "(1", "not a regular expression"),
        ("a", "(1{99999999999999999999})", "not a regular expression"),
        ("a", "(" * 499 + ")" * 499, "not a regular expression"),
        ("a", r"\d+", "no group"),
        ("a", r"(?P<step>\d+)", "no group"),
        ("a", "(1)" * 400, "Shorten it"),
        ("a", r"((\d{1000}){1000}){1000}", "repeats"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_pattern_is_refused_in_plain_words(name, pattern, words):
    with pytest.raises(InvalidInput, match=words):
        check_pattern(name, pattern)
