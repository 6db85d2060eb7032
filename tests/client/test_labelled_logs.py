import pytest

from gridrun.client.logs import Labelled

LOG = b"one\r\n\n10%\r20%\nno end"


@pytest.mark.parametrize("cut", range(len(LOG) + 1))
def test_each_line_gets_one_label_wherever_a_block_ends(cut):
    lines = Labelled(3)
    shown = lines.whole(LOG[:cut]) + lines.whole(LOG[cut:]) + lines.rest()
    assert shown == b"[node 3] one\r\n[node 3] \n[node 3] 10%\r[node 3] 20%\n[node 3] no end\n"


def test_a_line_without_end_is_not_held_for_ever():
    assert Labelled(0).whole(b"x" * 2**20) == b"[node 0] " + b"x" * 2**20 + b"\n"
