import io

from hypothesis import given, settings
from hypothesis import strategies as st

from gridrun.server import logs as log_files
from gridrun.server.logs import Logs
from gridrun.spec.names import new_id


def test_bytes_that_come_again_or_out_of_turn_do_no_harm(tmp_path):
    logs = Logs(tmp_path)
    sent = [(0, b"one "), (0, b"one two "), (99, b"gap"), (4, b"two "), (8, b"three")]
    assert [logs.append("run", "part", *block) for block in sent] == [4, 8, 8, 8, 13]
    assert logs.read("run", "part", 0) == b"one two three"


def test_a_tail_is_the_last_lines_of_all_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(log_files, "_BLOCK", 3)
    logs = Logs(tmp_path)

    @settings(derandomize=True, database=None, deadline=None, max_examples=200)
    @given(st.lists(st.text("ab\r\n", max_size=12).map(str.encode), max_size=3), st.integers(0, 9))
    def holds(contents, lines):
        run = new_id()
        parts = [(str(n), logs.append(run, str(n), 0, text)) for n, text in enumerate(contents)]
        starts = logs.tail_starts(run, parts, lines)
        every_line = [line for text in contents for line in io.BytesIO(text)]
        expected = b"".join(every_line[-lines:]) if lines else b""
        assert b"".join(t[start:] for t, start in zip(contents, starts, strict=True)) == expected

    holds()


def test_a_tail_does_not_read_all_of_an_endless_progress_bar(tmp_path):
    logs = Logs(tmp_path)
    size = logs.append("run", "part", 0, b"start\n" + b"50%\r" * 2_000_000)
    (start,) = logs.tail_starts("run", [("part", size)], 10)
    assert 0 < size - start < 1_200_000
