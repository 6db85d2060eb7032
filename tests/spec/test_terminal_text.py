import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridrun.spec.terminal_text import last_line, printable

seeded = settings(derandomize=True, database=None, deadline=None)


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (b"", ""),
        (b"one\ntwo\n\n  \n\x1b[0m", "two"),
        (b"one\r\ntwo\r\n", "two"),
        (b"\r 10%|#  |\r 90%|## |\r", "90%|## |"),
        (b"\r 90%|## |\r        \r\x1b[A", "90%|## |"),
        (b"\x1b[1;31mred\x1b[0m\x1b(B and\tplain\x1b[3", "red and plain"),
        (b"\x1b]0;title\x07see \x1b]8;;file:///x\x1b\\this\x1b]8;;\x1b\\", "see this"),
        (b"\x1b]never closed\nnext", "next"),
        (b"step 10\b\b25", "step 25"),
        (b"\xa9caf\xc3\xa9\x00\x07", "\ufffdcafé"),
        (b"x" * 500, "x" * 199 + "…"),
    ],
)
def test_the_last_line_is_what_was_last_drawn(log, expected):
    assert last_line(log) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("café 猫 C:\\x  y", "café 猫 C:\\x  y"),
        ("a\nb\tc\x1b[2J\x9b", r"a\nb\tc\x1b[2J\x9b"),
        ("caf\udce9 \ud800", r"caf\xe9 \ud800"),
        ("a\u202eb\u2028", r"a\u202eb\u2028"),
    ],
    ids=ascii,
)
def test_unsafe_characters_are_spelled_out(text, expected):
    assert printable(text) == expected


@seeded
@given(st.text(st.characters(exclude_categories=())))
def test_any_text_becomes_one_encodable_line(text):
    shown = printable(text)
    assert len(shown.splitlines()) <= 1
    assert min(shown.encode(), default=32) >= 32
    assert printable(shown) == shown


@seeded
@given(st.binary(max_size=600))
def test_any_bytes_give_a_short_safe_line(log):
    line = last_line(log)
    assert len(line) <= 200
    assert printable(line) == line
