import random

import pytest

from gridrun.agent.output import Masker


def masked(secrets, *pieces):
    masker = Masker(secrets)
    return b"".join([*map(masker.feed, pieces), masker.flush()])


@pytest.mark.parametrize(
    ("secrets", "text", "shown"),
    [
        ([b"hunter22"], b"a hunter22 b hunter22", b"a ******** b ********"),
        ([b"hunter22"], b"hunhunter2", b"hunhunter2"),
        ([b"abcdef", b"abcdef-and-more"], b"abcdef-and-more abcdef-a", b"******** ********-a"),
        ([b"cdefgh", b"abcdefghij"], b"abcdefghij abcdefgh", b"******** ab********"),
        ([b"a.c(e[\xff\n"], b"a.c(e[\xff\n abc(e[\xff\n", b"******** abc(e[\xff\n"),
        ([b"1", b"", b"12345"], b"loss 1 12345", b"loss 1 12345"),
    ],
)
def test_a_secret_is_hidden_wherever_the_stream_is_cut(secrets, text, shown):
    for cut in range(len(text) + 1):
        assert masked(secrets, text[:cut], text[cut:]) == shown


def test_only_what_may_start_a_secret_is_held_back():
    masker = Masker([b"hunter22"])
    assert masker.feed(b"epoch 1\r") == b"epoch 1\r"
    assert masker.feed(b"a hunt") == b"a "
    assert masker.feed(b"ress") == b"huntress"


def test_no_secret_gets_through_and_cuts_make_no_difference():
    draw = random.Random(0)
    for _ in range(2000):
        secrets = [bytes(draw.choices(b"ab", k=draw.randint(6, 9))) for _ in range(3)]
        text = b"".join(draw.choices([*secrets, b"a", b"b", b"\n"], k=12))
        cuts = sorted(draw.choices(range(len(text)), k=draw.randint(1, 20)))
        pieces = [text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        shown = masked(secrets, *pieces)
        assert shown == masked(secrets, text)
        assert not any(secret in shown for secret in secrets)
