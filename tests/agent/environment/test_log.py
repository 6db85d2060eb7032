import pytest

from gridrun.agent.environment.log import MAX_REPLAYED_BYTES, Replay, telling_line
from tests.support.environments import Shell


@pytest.mark.parametrize(
    ("output", "line"),
    [
        ("", ""),
        ("one\n\x1b[31mtwo\x1b[0m\n\n", "two"),
        ("error: No solution\n  cause: no six==99\n\n  hint: x", "No solution: no six==99"),
        (
            "error: Failed to build `p`\n  cause: x\n   KeyError: 1",
            "Failed to build `p`: KeyError: 1",
        ),
        ("ERROR: not registered\nStacktrace:\n [1] main", "ERROR: not registered"),
        ("error  libmamba\n  \u2514\u2500 z does not exist\ncritical", "z does not exist"),
        ("fatal: https://me:token@example.test/x", "fatal: https://example.test/x"),
        ("x" * 999, "x" * 397 + "..."),
    ],
)
def test_the_reason_is_the_line_that_says_why(output, line):
    assert telling_line(output) == line


def test_only_the_end_of_a_long_build_is_replayed(tmp_path):
    (log := tmp_path / "log").write_bytes(b"filling\n" * MAX_REPLAYED_BYTES + b"\xff end")
    Replay(log, shell := Shell()).finish()
    assert shell.log[0] == f"(The whole output is in {log}.)"
    assert shell.log[-1] == "\ufffd end"
    assert len("\n".join(shell.log[1:])) == MAX_REPLAYED_BYTES
