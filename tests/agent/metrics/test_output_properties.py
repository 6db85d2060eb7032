import random
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

from gridrun.agent.metrics.output.lines import LONGEST_LINE
from gridrun.spec.metrics import Source
from tests.support.printed import Printed, read

CAPTURES = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("output_data/*.out"))]
FORMS = [
    "step {n} loss={x} top{k}={y:.2f}",
    "[rank{k}]: step {n} loss={x:.3f} own={y:.1e}",
    "[rank{k}]: acc: {x:7.2f}%",
    "epoch {k} [{n}/900] loss {x:.4f}",
    "epoch {k} acc {y:.3f}",
    '{{"step": {n}, "loss": {x}, "acc": NaN}}',
    "\x1b[32mloss\x1b[0m: {y}\r",
    "Loaded {n} images",
    "Traceback (most recent call last):\n    loss = 1",
    "\rEpoch {k}: 10%|# | {k}/2 [00:01<00:02, 3.5it/s, loss={x:.2f}]\x1b[A",
]
SCRAPS = [
    *"019.,eE-+=:/%|[](){}\"'`\\@_━│é\r\n\t\b\0\x1b",
    *("loss", "step", "epoch", "Epoch 1/2", "nan", "inf", "tensor(", "val", "[rank1]: ", "9" * 400),
    *(" ", " ", "1e5", "0.5", "a=", "a: ", '{"a": ', "| 1/2 [00:01<00:02, 3.5it/s", "1/1 - 0s - "),
    *("Test metric", "Epoch 1/2 ━ 1/1 0:00:00 ", "Epoch ", "INFO ", "\x1b[A", "\n"),
]


def mixed_log(rng: random.Random) -> bytes:
    forms = rng.sample(FORMS, rng.randint(1, 4))
    lines = [
        rng.choice(forms).format(
            n=n, k=rng.randrange(3), x=rng.uniform(-9, 99), y=10 ** rng.uniform(-9, 2)
        )
        for n in range(300)
    ]
    lines[rng.randrange(300)] = "long=1 " + " " * (LONGEST_LINE + rng.randint(-12, 24))
    return "\n".join(lines).encode()


def outcome(pieces: list[bytes]) -> str:
    printed = Printed(value=r"loss\W+(\S+)").feed(*pieces).finish()
    return repr([sorted(printed.curves(s).items()) for s in (Source.OUTPUT, Source.PATTERN)])


def cut(log: bytes, rng: random.Random) -> list[bytes]:
    places = sorted(rng.randrange(len(log)) for _ in range(rng.choice((3, 100, 2000))))
    return [log[start:end] for start, end in zip([0, *places], [*places, None], strict=True)]


@pytest.mark.parametrize("seed", range(20))
def test_any_cuts_and_single_lines_give_the_curves_of_the_whole(seed):
    rng = random.Random(seed)
    log = mixed_log(rng) + b"\n" + CAPTURES[seed % len(CAPTURES)]
    whole = outcome([log])
    assert outcome(cut(log, rng)) == whole
    assert outcome(log.splitlines(keepends=True)) == whole


def test_every_number_is_read_as_it_was_printed():
    rng = random.Random(0)
    texts = [
        format(
            rng.choice((-1, 1)) * 10 ** rng.uniform(-20, 20),
            rng.choice(["", "g", "E", ".0e", "+.3f", ".0f"]),
        )
        for _ in range(2000)
    ]
    forms = ["loss={}", "loss: {}.", "loss {}, next", '{{"loss": {}}}', "loss:{}"]
    assert read(rng.choice(forms).format(text) for text in texts) == {
        "loss": list(map(float, texts))
    }


@pytest.mark.parametrize("seed", range(10))
def test_arbitrary_bytes_never_raise_or_deafen_the_reader(seed):
    rng = random.Random(seed)
    log = bytearray("".join(rng.choices(SCRAPS, k=8000)).encode() + rng.choice(CAPTURES))
    for _ in range(100):
        log[rng.randrange(len(log))] = rng.randrange(256)
    printed = Printed(value=r"(?P<step>\S*) (\S+)")
    for piece in cut(bytes(log) + rng.randbytes(2000), rng):
        printed.feed(piece).settle()
    assert printed.feed("\nthe end\nlast=1\n").finish().curves()["last"] == [1]


def test_memory_stays_bounded_for_endless_lines_and_shapes():
    rng = random.Random(0)
    printed = Printed().feed("loss=1\n")
    tracemalloc.start()
    try:
        for _ in range(200):
            printed.feed(b"a=1 " * 16000)
        for _ in range(2000):
            printed.feed("\n" + "".join(rng.choices("ab", k=20)) + "=" + "~" * 4000 + "1")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4_000_000
    assert printed.feed("\nloss=2\n").curves() == {"loss": [1, 2]}


def test_a_script_that_prints_no_metric_pays_for_no_patterns():
    code = (
        "import sys; from tests.support.printed import read; read(['Loaded 5 images']);"
        "assert not {'regex', 'gridrun.agent.metrics.output.study'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[3])
