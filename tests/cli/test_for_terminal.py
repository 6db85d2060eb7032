import re

from hypothesis import given, settings
from hypothesis import strategies as st

from gridrun.cli.logs import for_terminal


def shown(*blocks):
    return "".join(for_terminal(blocks))


def test_colours_progress_bars_and_characters_survive_any_cut():
    text = "\x1b[1;32mé✓\x1b[0m\r\x1b[K50%\b\t\x1b[A\n"
    data = text.encode()
    assert {shown(data[:cut], data[cut:]) for cut in range(len(data))} == {text}


def test_what_would_retitle_clear_or_question_the_terminal_is_removed():
    assert shown(b"a\x1b]0;title\x07b\x1b[2Jc\x1b[6nd\x0e\x07\xc2\x9be\xff") == "abcde\ufffd"


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.lists(st.sampled_from(b"\x1b\x1b[[]0;2mJn\x07\0\xc2\x9b")).map(bytes)))
def test_no_other_control_gets_through(blocks):
    rest = re.sub(r"\x1b\[[0-9;]*m", "", shown(*blocks))
    assert not re.search(r"[\x00-\x1f\x7f-\x9f]", rest)
