"""Metric files: those of real writers, and what happens to files while they are followed."""

import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gridrun.agent.metrics.curves import Curves
from gridrun.agent.metrics.files import FileReaders, may_hold_metrics
from gridrun.client.tensorboard.records import field, record
from gridrun.spec.metrics import Source, from_text

SAMPLES = Path(__file__).with_name("files_data")
EVENTS = "events.out.tfevents.0"


class Folder:
    def __init__(self, root):
        self.root = root
        self.curves = {source: Curves(source) for source in Source}
        self.readers = FileReaders(root, self.curves)

    def put(self, path, data, mode="wb"):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        with open(self.root / path, mode) as file:
            file.write(data.encode() if isinstance(data, str) else data)

    def write(self, path, data, mode="wb"):
        self.put(path, data, mode)
        self.readers.follow(path)
        return self

    def append(self, path, data):
        return self.write(path, data, "ab")

    def inherit(self, path, data, **options):
        self.put(path, data)
        os.utime(self.root / path, (0, 0))
        self.readers.inherit(path, **options)

    def news(self, final=False):
        while self.readers.read(final=final):
            pass
        return {
            one.name: list(zip(from_text(one.steps), from_text(one.values), strict=True))
            for curves in self.curves.values()
            for one in curves.take()
        }

    def sample(self, name):
        shutil.copytree(SAMPLES / name, self.root / "logs")
        for path in self.root.rglob("*"):
            self.readers.follow(str(path.relative_to(self.root)))
        return self.news()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "root").mkdir()
    return Folder(tmp_path / "root")


def event(step, value):
    return record(b"\x09" + bytes(8) + bytes([0x10, step]) + field(5, field(1, value)))


def scalars(steps, value=None):
    start = field(1, b"loss") + b"\x15"
    return b"".join(event(step, start + struct.pack("<f", value or step)) for step in steps)


def steps_of(curves):
    return {name: [step for step, _ in points] for name, points in curves.items()}


def table(steps, value=None):
    return "step,loss\n" + "".join(f"{step},{value or step}\n" for step in steps)


def lines(steps, value=None):
    return "".join(json.dumps({"step": step, "loss": value or step}) + "\n" for step in steps)


def state(steps, value=None):
    return json.dumps({"log_history": [{"step": s, "loss": value or s} for s in steps]}, indent=2)


def loss(*steps, value=None):
    return {"loss": [(step, value or step) for step in steps]}


REWRITTEN = [("log.csv", table), ("log.jsonl", lines), ("trainer_state.json", state)]
APPENDED = [("log.csv", table), ("log.jsonl", lines), (EVENTS, scalars)]


def test_pytorchs_scalars_are_read_and_its_images_histograms_and_text_are_not(folder):
    assert folder.sample("torch") == {
        "Loss/train": [(0, 1), (100, 26), (20_000, 5001)],
        "new style": [(0, 0), (100, 50), (20_000, 10_000)],
        "double": [(0, 0.1), (100, 0.1), (20_000, 0.1)],
        "acc/top/a": [(0, 1), (100, 101), (20_000, 20_001)],
        "acc/top/b": [(0, 2), (100, 102), (20_000, 20_002)],
    }


def test_tensorflows_scalar_tensors_are_read_in_every_numeric_dtype(folder):
    values = dict.fromkeys(["float16", "bfloat16", "float32", "float64"], -3) | {"bool": 1}
    for bits in (8, 16, 32, 64):
        values |= {f"int{bits}": -3, f"uint{bits}": 3}
    expected = {f"{how}/{t}": [(7, v)] for t, v in values.items() for how in ("field", "content")}
    assert folder.sample("tensorflow") == {"scalar": [(7, 0.25)], **expected}


@pytest.mark.parametrize("logger", ["csv", "board"])
def test_lightnings_loggers_agree_and_give_no_placeholder_or_epoch(folder, logger):
    assert folder.sample(f"lightning/{logger}") == {
        "train_loss": [(0, 8), (1, 7), (2, 6), (3, 5)],
        "val_loss": [(1, 0.5), (3, 0.25)],
    }


def test_kerass_folders_are_kept_apart_and_agree_with_its_csv(folder):
    curves = folder.sample("keras")
    assert steps_of(curves)["loss"] == [0, 1, 2, 3]
    assert steps_of(curves)["val_loss"] == [1, 3]
    assert curves["train/epoch_loss"] == curves["loss"]
    assert curves["validation/epoch_loss"] == curves["val_loss"]


@pytest.mark.parametrize("name", ["training.log", "any.csv"])
def test_kerass_csv_is_read_under_any_name_and_separator(folder, name):
    curves = folder.write(name, (SAMPLES / "keras" / name).read_bytes()).news()
    every, some = [0, 1, 2, 3], [1, 3]
    assert steps_of(curves) == {"loss": every, "mae": every, "val_loss": some, "val_mae": some}


def test_the_trainers_checkpoints_give_each_step_once(folder):
    steps = steps_of(folder.sample("transformers"))
    assert (steps["loss"], steps["eval_loss"]) == ([1, 2, 3, 4], [2, 4])
    assert not {"epoch", "step"} & steps.keys()


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        (
            "results.csv",
            "  epoch,  train/box, mAP50(B)\n  1,  2,  3\n",
            "train/box=1:2 mAP50(B)=1:3",
        ),
        ("a.tsv", "\ufeffIteration\tValLoss\tnote\r\n5\t1e-1\tgood\r\n", "ValLoss=5:0.1"),
        ("a.log", "# a comment\nepoch   loss\n  1     2\n", "loss=1:2"),
        ("history.csv", ",loss,f1\n0,3,1\n1,2,\n", "loss=0:3,1:2 f1=0:1"),
        ("a.csv", "episode,steps,reward\n1,90,2\n2,40,3\n", "reward=1:2,2:3"),
        ("a.csv", "epoch,step,loss\n1,,2\n", "loss=1:2"),
        (
            "a.csv",
            'epoch,loss,each\n0,1,"[1, 2]"\nepoch,loss,each\n1,inf,"\n2,3,\n',
            "loss=0:1,1:inf,2:3",
        ),
        ("a.csv", "step,loss\n1,2,3\n4\n5,x\n6,7\n", "loss=6:7"),
        ("a.csv", "epoch,phase,loss\n0,train,1\n0,val,2\n", "train/loss=0:1 val/loss=0:2"),
        ("log.csv", "step,metric,value\n0,a,1\n0,b,2\n1,a,3\n", "a=0:1,1:3 b=0:2"),
        ("val_log.csv", "epoch,loss,val_acc\n0,1,2\n", "val/loss=0:1 val_acc=0:2"),
        (
            "a.jsonl",
            '{"iter":2,"val":{"top":{"acc":NaN}},"ok":true,"v":"1"}\n',
            "val/top/acc=2:nan",
        ),
        ("a.jsonl", '{"_step":1,"_timestamp":9,"time":9,"loss":"-inf"}\n', "loss=1:-inf"),
        (
            "a.jsonl",
            '{"lr":1}\nnoise\n[1]\n{"step":1,"loss":2}\n{"test_acc":3}\n',
            "loss=1:2 test_acc=0:3",
        ),
        ("log.txt", '{"train_loss": 2, "epoch": 0}\n', "train_loss=0:2"),
        ("metrics.jsonl", '{"a":1}\n{"a":2}\n', "a=0:1,1:2"),
        ("a.jsonl", '{"step":1,"name":"loss","value":2}\n', "loss=1:2"),
        ("a.jsonl", '{"step":1,"loss":1,"损失":2}\n', "loss=1:1 损失=1:2"),
        ("predictions.csv", "epoch,loss\n0,1\n", ""),
        ("submission.csv", "PassengerId,Survived\n1,0\n", ""),
        ("out.csv", "epoch,id,loss\n0,1,2\n", ""),
        ("payments.csv", "step,type,amount\n1,cash,2\n", ""),
        ("results.csv", "model,accuracy\nsmall,1\n", ""),
        ("train.jsonl", '{"text":"a","score":1,"step":1}\n', ""),
        ("scored.jsonl", '{"length":3,"score":1}\n', ""),
        ("train.log", "Epoch 1, loss 2\nEpoch 2, loss 1\n", ""),
    ],
)
def test_what_a_text_file_gives(folder, path, text, expected):
    found = [
        f"{name}={','.join(f'{step:g}:{value:g}' for step, value in points)}"
        for name, points in folder.write(path, text).news().items()
    ]
    assert " ".join(found) == expected


def test_names_that_cannot_be_logs_are_not_opened():
    assert not any(map(may_hold_metrics, ["a.py", "log/1.txt", "config.json", "test_preds.csv"]))


def test_no_reader_is_imported_until_there_is_a_file():
    code = (
        "import sys; from gridrun.agent.metrics.files import FileReaders as F; F('.', {}).read();"
        "print([name for name in sys.modules if '.files.' in name])"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed == "['gridrun.agent.metrics.files.paths']\n"


@pytest.mark.parametrize(("path", "make"), APPENDED)
def test_a_file_that_comes_byte_by_byte_gives_only_whole_records(folder, path, make):
    data, found = make([10, 11, 12]), []
    for at in range(len(data)):
        found += folder.append(path, data[at : at + 1]).news().get("loss", [])
    assert {"loss": found} == loss(10, 11, 12)


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("log.csv", "step,loss\n1,1", loss(1)),
        ("log.csv", "step,loss,acc\n1,1", {}),
        ("log.jsonl", '{"step":1,"loss":1}', loss(1)),
        ("log.jsonl", '{"step":1,"loss":1', {}),
    ],
)
def test_a_last_line_without_a_newline_counts_at_the_end_if_whole(folder, path, text, expected):
    assert folder.write(path, text).news() == {}
    assert folder.news(final=True) == expected
    assert folder.news(final=True) == {}


@pytest.mark.parametrize(("path", "make"), REWRITTEN)
def test_a_file_that_is_written_anew_gives_only_what_it_adds(folder, path, make):
    assert folder.write(path, make([1, 2])).news() == loss(1, 2)
    assert folder.write(path, make([1, 2, 3])[:15]).news() == {}
    assert folder.write(path, make([1, 2, 3])).news() == loss(3)
    (folder.root / path).unlink()
    assert folder.news() == {}
    folder.put(path, make([4]))
    assert folder.news() == loss(4)


def test_lightnings_new_column_repeats_nothing(folder):
    folder.inherit("metrics.csv", "loss,step\n1,1\n")
    assert folder.append("metrics.csv", "2,2\n").news() == loss(2)
    assert folder.write("metrics.csv", "acc,loss,step\n,1,1\n,2,2\n7,,2\n").news() == {
        "acc": [(2, 7)]
    }


@pytest.mark.parametrize("from_code", [False, True])
class TestInherited:
    @pytest.mark.parametrize(("path", "make"), APPENDED + REWRITTEN[2:])
    def test_history_is_not_given_again(self, folder, path, make, from_code):
        folder.inherit(path, make([1, 2]), from_code=from_code)
        folder.readers.follow(path)
        assert folder.news(final=True) == {}
        assert folder.write(path, make([1, 2, 3])).news(final=True) == loss(3)

    @pytest.mark.parametrize(("path", "make"), APPENDED + REWRITTEN[2:])
    def test_other_records_in_its_place_are_new(self, folder, path, make, from_code):
        folder.inherit(path, make([1, 2]), from_code=from_code)
        assert folder.write(path, make([1, 2], 9)).news() == loss(1, 2, value=9)

    @pytest.mark.parametrize(("path", "make"), APPENDED)
    def test_a_torn_record_does_not_spoil_the_next(self, folder, path, make, from_code):
        folder.inherit(path, make([1, 2])[:-3], from_code=from_code)
        assert folder.append(path, make([1, 3])[len(make([1])) :]).news() == loss(3)

    def test_the_next_checkpoint_gives_what_it_adds(self, folder, from_code):
        for last in (2, 1):
            path = f"checkpoint-{last}/trainer_state.json"
            folder.inherit(path, state(range(1, last + 1)), from_code=from_code)
        assert folder.write("checkpoint-3/trainer_state.json", state([1, 2, 3])).news() == loss(3)


def test_a_resume_from_an_earlier_checkpoint_gives_what_differs(folder):
    folder.inherit("checkpoint-3/trainer_state.json", state([1, 2, 3]))
    assert folder.write("checkpoint-5/trainer_state.json", state([1, 2.5])).news() == loss(2.5)
    assert folder.write("checkpoint-6/trainer_state.json", state([1, 2.5, 6])).news() == loss(6)


@pytest.mark.parametrize(("path", "make"), REWRITTEN)
@pytest.mark.parametrize("steps", [[1], [1, 3], [1, 2]])
def test_a_seeded_script_that_repeats_the_codes_log_loses_nothing(folder, path, make, steps):
    folder.inherit(path, make([1, 2]), from_code=True)
    assert folder.write(path, make(steps)).news(final=steps == [1, 2]) == loss(*steps)


@pytest.mark.parametrize(("name", "make"), APPENDED)
def test_ranks_count_once_whichever_is_ahead(folder, name, make):
    folder.write(f"rank0/{name}", make([1, 2], 5)).write(f"rank1/{name}", make([1], 6))
    assert folder.news() == loss(1, 2, value=5)
    assert folder.write(f"rank1/{name}", make([1, 2, 3, 4], 6)).news() == loss(3, 4, value=6)
    assert folder.write(f"rank0/{name}", make([1, 2, 3, 4, 5], 5)).news() == loss(5, value=5)


def test_ranks_without_steps_count_once(folder):
    found = []
    for rank, count in [(0, 2), (1, 3), (0, 4), (1, 4)]:
        text = "".join(f'{{"loss": {value}}}\n' for value in range(count))
        found += folder.write(f"log{rank}.jsonl", text).news().get("loss", [])
    assert {"loss": found} == loss(0, 1, 2, 3)


def test_a_file_that_was_no_log_may_be_replaced_by_one(folder):
    assert folder.write("a.csv", "x,y\n" + "1,2\n" * 100).news() == {}
    assert folder.append("a.csv", table([1])).news() == {}
    assert folder.write("a.csv", table(range(200))).news() == loss(*range(200))


def test_folds_follow_each_other(folder):
    for fold in (10, 9):
        folder.write(f"fold_{fold}/log.csv", table([0, 1], fold))
    assert folder.news() == {"loss": [(0, 9), (1, 9), (2, 10), (3, 10)]}


def test_a_folder_that_is_named_after_a_tag_is_no_line_of_a_chart(folder):
    assert folder.write(f"runs/loss_0.1/{EVENTS}", scalars([1])).news() == loss(1)


def test_an_event_file_that_is_copied_over_itself_repeats_nothing(folder):
    assert folder.write(EVENTS, scalars([1, 2])).news() == loss(1, 2)
    assert folder.write(EVENTS, b"").news() == {}
    assert folder.write(EVENTS, scalars([1, 2, 3])).news() == loss(3)


def test_reading_goes_on_after_a_record_whose_length_is_damaged(folder):
    damaged = b"\xff" + scalars([2])[1:]
    assert folder.write(EVENTS, scalars([1]) + damaged + scalars([3])).news() == loss(1, 3)


def test_an_image_is_passed_over_unread(folder, monkeypatch):
    sizes, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *args: sizes.append(args[1]) or pread(*args))
    image = event(1, field(1, b"image") + field(4, bytes(1 << 20)))
    assert folder.write(EVENTS, scalars([1]) + image[:-1]).news() == loss(1)
    assert folder.append(EVENTS, image[-1:] + scalars([2])).news() == loss(2)
    assert sum(sizes) < len(image) / 4


def test_a_long_file_comes_in_portions_and_an_endless_line_is_passed_over(folder):
    folder.write("log.csv", table(range(200_000)) + "x" * 600_000 + "\n200000,200000\n")
    assert folder.readers.read()
    assert folder.news() == loss(*range(200_001))


def test_what_is_no_plain_file_of_the_folder_is_left_alone(folder, tmp_path):
    (tmp_path / "log.csv").write_text(table([1]))
    (folder.root / "link.csv").symlink_to(tmp_path / "log.csv")
    (folder.root / "out").symlink_to(tmp_path)
    (folder.root / "loop.csv").symlink_to("loop.csv")
    (folder.root / "folder.csv").mkdir()
    os.mkfifo(folder.root / "pipe.csv")
    for path in [*os.listdir(folder.root), "out/log.csv", "../log.csv", "gone.csv", "\0.csv"]:
        folder.readers.follow(path)
    assert folder.news(final=True) == {}


@settings(max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_no_damage_makes_it_raise(tmp_path, data):
    samples = sorted(path for path in SAMPLES.glob("*/**/*") if may_hold_metrics(path.name))
    whole = {path.name: path.read_bytes() for path in samples if path.is_file()}
    whole |= {"a.jsonl": lines([1, 2]).encode(), "metrics.jsonl": b'{"a":' * 5000 + b"\n"}
    name = data.draw(st.sampled_from(sorted(whole)))
    folder, content = Folder(tmp_path), bytearray(whole[name])
    for _ in range(3):
        at = data.draw(st.integers(0, len(content)))
        content[at : at + data.draw(st.integers(0, 4))] = data.draw(st.binary(max_size=4))
        folder.write(name, content).news(final=data.draw(st.booleans()))


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("log.jsonl", '{"step": "1", "loss": "0.5", "job": "7"}\n{"step": "2", "loss": "2e-1"}\n'),
        ("log.csv", 'step,loss\n1,tensor(0.5)\n2,"tensor(0.2, grad_fn=<Mean>)"\n3,"1,5"\n'),
    ],
)
def test_a_score_that_is_written_as_text_is_read(folder, path, text):
    assert folder.write(path, text).news() == {"loss": [(1, 0.5), (2, 0.2)]}
