"""output_data holds what Lightning 2.6, Transformers 5, Keras 3 and tqdm 4 really printed."""

from pathlib import Path

import pytest

from tests.support.printed import Printed, read

TRAIN = [(0, 9.8), (1, 8.8), (2, 7.8), (3, 6.8)]
MEANS = [(0, 9.9), (1, 8.9), (2, 7.9), (3, 6.9)]
VAL = [(0, 0.9), (1, 0.7), (2, 0.7), (3, 0.4)]  # the sanity check gave 99
TEST = {"test/acc@1": [0.875], "test_loss": [0.25]}
ON_EPOCH = {"train_loss_step": TRAIN, "train_loss_epoch": MEANS, "val_loss": VAL, **TEST}
LIGHTNING = {
    "lightning_on_epoch": ON_EPOCH,
    "lightning_rich_leave": ON_EPOCH,
    "lightning_mid": {"train_loss": TRAIN, "val_loss": VAL, **TEST},
    "lightning_every_2": {"train_loss": TRAIN, "val_loss": VAL[1::2], **TEST},
    "lightning_early": {"train_loss": TRAIN[:3], "val_loss": VAL[:3], **TEST},
    "lightning_default": {"train_loss": TRAIN[3:], "val_loss": VAL[3:], **TEST},
    # Epoch 2's validation was too quick for rich to draw, and left the value as it was.
    "lightning_rich_terminal": {"train_loss": TRAIN, "val_loss": [*VAL[:2], VAL[3]], **TEST},
    "lightning_ascii_table": {
        **TEST,
        "acc/dataloader_idx_0": [0.5],
        "acc/dataloader_idx_1": [0.75],
    },
}


def captured(name: str) -> bytes:
    return (Path(__file__).parent / "output_data" / f"{name}.out").read_bytes()


def bar(title: str, n: int, total: int, suffix: str = "") -> str:
    suffix = suffix and f", {suffix}"
    return f"\r{title}: {100 * n // total:3}%|#   | {n}/{total} [00:01<00:02,  3.50it/s{suffix}]"


@pytest.mark.parametrize("name", LIGHTNING)
def test_lightning_gives_one_point_for_each_epoch_that_logged_it(name):
    assert read(captured(name)) == LIGHTNING[name]


@pytest.mark.parametrize("name", LIGHTNING)
def test_no_pause_makes_a_stale_value_a_point(name):
    printed, log = Printed(), captured(name)
    for piece in log.replace(b"\r", b"\0\r").replace(b"\n", b"\n\0").split(b"\0"):
        curves = printed.feed(piece).settle().curves()
        for metric in ("val_loss", "train_loss_epoch"):
            assert set(curves.get(metric, ())) <= set(LIGHTNING[name].get(metric, ()))
    assert printed.finish().curves() == LIGHTNING[name]


def test_lightnings_point_comes_with_the_first_drawing_after_validation():
    log = captured("lightning_on_epoch")
    printed = Printed().feed(log[: log.index(b"val_loss=0.700")]).settle()
    assert printed.curves()["val_loss"] == VAL[:1]
    printed.feed("val_loss=0.700, train_loss_epoch=9.900]").settle()
    assert printed.curves()["val_loss"] == VAL[:2]


def test_an_epoch_that_is_cut_short_gets_no_stale_point():
    log = captured("lightning_on_epoch")
    assert read(log[: log.index(b"\rEpoch 1: 100%")])["val_loss"] == VAL[:1]


def test_a_bar_that_goes_on_during_validation_is_still_stale():
    printed = Printed().feed(bar("Epoch 0", 2, 4, "v_num=0, val_loss=99"), "\n")
    printed.feed(bar("Validation DataLoader 0", 2, 2), "\x1b[A")
    printed.feed(bar("Epoch 0", 4, 4, "v_num=0, val_loss=99")).settle()
    assert printed.curves() == {}
    printed.feed("\n\r      \x1b[A", bar("Epoch 0", 4, 4, "v_num=0, val_loss=0.5"), "\r")
    assert printed.finish().curves() == {"val_loss": [(0, 0.5)]}


@pytest.mark.parametrize(
    ("name", "losses"),
    [("keras_verbose_1", [1.1643, 1.0677, 0.9734]), ("keras_verbose_2", [1.3504, 1.2364, 1.1283])],
)
def test_keras_gives_each_epochs_last_line_and_evaluate_does_not_join_it(name, losses):
    curves = Printed().feed(captured(name)).curves()
    assert set(curves) == {"loss", "accuracy", "val_loss", "val_accuracy"}
    assert curves["loss"] == list(enumerate(losses, 1))
    assert [step for step, _ in curves["val_loss"]] == [1, 2, 3]


def test_keras_2_is_read_through_its_backspaces():
    log = "".join(
        f"Epoch {epoch}/2\n\r 1/10 [>.....] - ETA: 3s - loss: 9.0000" + "\b" * 40
        + f"\r10/10 [======] - 1s 5ms/step - loss: {epoch}.5000 - val_loss: 1.0000e-04\n"
        for epoch in (1, 2)
    )  # fmt: skip
    assert read(log) == {"loss": [(1, 1.5), (2, 2.5)], "val_loss": [(1, 1e-4), (2, 1e-4)]}


def test_keras_evaluate_counts_where_no_epochs_were_shown():
    assert read(["3/3 - 0s - 5ms/step - loss: 0.5"]) == {"loss": [0.5]}


@pytest.mark.parametrize(
    ("name", "losses"),
    [
        ("transformers_plain", [1.041, 1.039, 1.042, 1.038]),
        ("transformers_tqdm", [1.026, 1.031, 1.044, 1.027]),
    ],
)
def test_transformers_gives_its_logs_by_epoch(name, losses):
    curves = read(captured(name))
    names = "loss grad_norm learning_rate eval_loss eval_accuracy train_loss"
    assert list(curves) == names.split()
    assert curves["loss"] == list(zip([0.5, 1, 1.5, 2], losses, strict=True))
    assert curves["eval_accuracy"] == [(1, 0.5), (2, 0.5)]


def test_a_scripts_own_bar_gives_its_last_values():
    assert read(captured("torch_tqdm")) == {
        "loss": [(1, 4.8), (2, 3.8), (3, 2.8)],
        "val_loss": [1, 0.5, 0.333],
        "acc": [0, 0.25, 0.5, 0.75],
        "score": [1.5],
    }


def test_a_full_bar_needs_no_newline_and_may_be_corrected():
    printed = Printed().feed(bar("Epoch 1", 4, 9, "loss=3")).settle()
    assert printed.curves() == {}
    assert printed.feed(bar("Epoch 1", 9, 9, "loss=2")).settle().curves() == {"loss": [(1, 2)]}
    assert printed.feed(bar("Epoch 1", 9, 9, "loss=1"), "\n").curves() == {"loss": [(1, 1)]}


def test_bars_that_are_erased_give_a_point_each_and_validations_has_its_own_name():
    printed = Printed()
    for epoch in (1, 2):
        for title in ("train", "val"):
            printed.feed(bar(title, 0, 90), bar(title, 5, 90, "loss=9"))
            printed.feed(bar(title, 80, 90, f"loss={epoch}"), "\r     \r")
    assert printed.finish().curves() == {"loss": [1, 2], "val_loss": [1, 2]}


def test_a_bar_over_epochs_gives_a_point_as_its_values_change():
    log = bar("Epochs", 0, 2) + "".join(
        bar("Epochs", n + done, 2, f"loss={5 - n}") for n in (0, 1) for done in (0, 1)
    )
    assert read(log) == {"loss": [(0, 5), (1, 4)]}


def test_a_line_that_is_printed_right_after_a_bar_is_read():
    assert read(bar("Epoch 1", 4, 9) + "step 4 val_loss=0.5\n") == {"val_loss": [(4, 0.5)]}
