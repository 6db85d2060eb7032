import math

import pytest

from tests.support.printed import Printed, read

# A line, its step and its metrics.
UNDERSTOOD = [
    ("loss=0.5", None, {"loss": 0.5}),
    ("loss = 5 acc = .5", None, {"loss": 5, "acc": 0.5}),
    ("a=1,b=-2.5;c:3", None, {"a": 1, "b": -2.5, "c": 3}),
    ("val/Acc@1: 71.2, mAP@0.5=0.3 top5=9", None, {"val/Acc@1": 71.2, "mAP@0.5": 0.3, "top5": 9}),
    ("f1:0.5 rouge-2: 0.25 layer.3.norm=2", None, {"f1": 0.5, "rouge-2": 0.25, "layer.3.norm": 2}),
    ("lr=1e-05 a=-2.5E+3 b=+3e2 c=-inf", None, {"lr": 1e-5, "a": -2500, "b": 300, "c": -math.inf}),
    ("mAP@0.5: 0.7 mAP@0.5:0.95: 0.4", None, {"mAP@0.5": 0.7, "mAP@0.5:0.95": 0.4}),
    ("val/AP50:95=0.4 mAP@.5:.95 0.3", None, {"val/AP50:95": 0.4, "mAP@.5:.95": 0.3}),
    ("acc=0.5 loss=0.0…", None, {"acc": 0.5}),
    ("acc=0.5 a=1.… b=1e-… c=0.********7", None, {"acc": 0.5}),
    ("val loss 2.25", None, {"val_loss": 2.25}),
    ("objective 3", None, {"objective": 3}),
    ("sharpe 1.25", None, {"sharpe": 1.25}),
    ("step 250: train loss 2.1, val loss 2.25", 250, {"train_loss": 2.1, "val_loss": 2.25}),
    ("step 5 val loss 2.25", 5, {"val_loss": 2.25}),
    ("iter 10: loss 3.1, time 45.21ms, mfu 12.5%", 10, {"loss": 3.1, "mfu": 12.5}),
    ("step:125/5100 val_loss:5.2 train_time:44s step_avg:3ms", 125, {"val_loss": 5.2}),
    ("Step 1,000/10,000 | loss 0.5 | tok/s 3000.5", 1000, {"loss": 0.5}),
    ("Test accuracy: 97.3%", None, {"Test_accuracy": 97.3}),
    ("Test accuracy is 0.93.", None, {"Test_accuracy": 0.93}),
    ("Accuracy on test set: 97 %", None, {"Accuracy_on_test_set": 97}),
    ("Accuracy of the network on the 10000 test images: 54 %", None, {"Accuracy": 54}),
    ("Finished training with val_loss=0.25", None, {"val_loss": 0.25}),
    ("Epoch: 02 | Val. Loss: 0.3 | Acc (%): 88.1", 2, {"Val_Loss": 0.3, "Acc": 88.1}),
    ("Epoch 3/10 - loss: 0.5 - val_loss: 0.75", 3, {"loss": 0.5, "val_loss": 0.75}),
    ("Epoch 3: 0.5s, loss=0.5", 3, {"loss": 0.5}),
    ("[Epoch 3] loss 0.5 (best epoch 2)", 3, {"loss": 0.5}),
    ("epoch=2 step=300 loss=0.5", 300, {"loss": 0.5}),
    ("epoch 2 batch 5/10 global_step 25 loss 0.5", 25, {"loss": 0.5}),
    ("Epoch [2/5], Step [150/600], Loss: 0.25", 2.25, {"Loss": 0.25}),
    ("[1/5][50/200]\tLoss_D: 0.5\tLoss_G: 4.5", 1.25, {"Loss_D": 0.5, "Loss_G": 4.5}),
    ("Episode 7\tAverage reward: -21.5", 7, {"Average_reward": -21.5}),
    ("[1,  2000] loss: 2.25", None, {"loss": 2.25}),
    ("loss: 2.25  [   64/60000]", None, {"loss": 2.25}),
    ("val Loss: 0.25 Acc: 0.9", None, {"val_Loss": 0.25, "val_Acc": 0.9}),
    ("[val] epoch 1 loss=0.5 acc=0.75", 1, {"val_loss": 0.5, "val_acc": 0.75}),
    ("Train: loss=1.5 | Test: loss=2.5", None, {"Train_loss": 1.5, "Test_loss": 2.5}),
    (
        "| epoch   1 |   200/ 800 batches | lr 20.00 | ms/batch 30.5 | loss  7.63 | ppl  2063.2",
        1.25,
        {"lr": 20, "loss": 7.63, "ppl": 2063.2},
    ),
    (
        "| end of epoch   1 | time: 90.5s | valid loss  5.5 | valid ppl   250.5",
        1,
        {"valid_loss": 5.5, "valid_ppl": 250.5},
    ),
    ("Train Epoch: 1 [15000/60000 (25%)]\tLoss: 0.5", 1.25, {"Loss": 0.5}),
    (
        "Test set: Average loss: 0.05, Accuracy: 9835/10000 (98%)",
        None,
        {"Average_loss": 0.05, "Accuracy": 98},
    ),
    (
        "Epoch: [2][ 10/40]\tTime  0.3 ( 0.4)\tData  0.1 ( 0.2)\tLoss 6.9e+00 (7.0e+00)"
        "\tAcc@1   0.39 (  0.20)\tAcc@5   1.17 (  0.59)",
        2.25,
        {"Loss": 6.9, "Acc@1": 0.39, "Acc@5": 1.17},
    ),
    ("Test: [ 1/196]\tTime  1.2 ( 1.2)\tLoss 1.5e+00 (1.5e+00)", None, {"Test_Loss": 1.5}),
    (" *   Acc@1 69.758 Acc@5 89.078", None, {"Acc@1": 69.758, "Acc@5": 89.078}),
    ("{'loss': '1.5', 'lr': '4e-05', 'epoch': '0.5'}", 0.5, {"loss": 1.5, "lr": 4e-5}),
    ('{"step": 7, "val loss": -1, "ok": true, "note": "a=1", "x": [1, 2]}', 7, {"val_loss": -1}),
    ('{"train": {"loss": 1}, "val": {"loss": 2}}', None, {"train/loss": 1, "val/loss": 2}),
    ('{"loss":Infinity,"acc":0.5,"time":12.5}', None, {"loss": math.inf, "acc": 0.5}),
    ('  "loss": 0.5,', None, {"loss": 0.5}),
    ("epoch 3 {'acc': np.float32(0.5), 'n': np.int64(4)}", 3, {"acc": 0.5, "n": 4}),
    ("{'loss': tensor(0.5, device='cuda:0'), 'a': tensor(2.)}", None, {"loss": 0.5, "a": 2}),
    ("loss: tensor(0.5, grad_fn=<MeanBackward0>) acc: 0.25", None, {"loss": 0.5, "acc": 0.25}),
    ("loss tensor([0.5]) weights=tensor([0.1, 0.2])", None, {"loss": 0.5}),
    ("\x1b[1;32mloss\x1b[0m=\x1b[36m0.5\x1b[0m", None, {"loss": 0.5}),
    ("2026-01-02 03:04:05,678 - train - INFO - epoch 2 loss 0.5", 2, {"loss": 0.5}),
    ("2026-01-02T03:04:05.678Z INFO val loss: 0.5", None, {"val_loss": 0.5}),
    ("INFO:root:step=3 loss=0.5", 3, {"loss": 0.5}),
    ("03:04:05.678 | INFO     | __main__:train:42 - loss=0.5", None, {"loss": 0.5}),
    ("I0102 03:04:05.678 1403 train.py:42] step 3 loss 0.5", 3, {"loss": 0.5}),
    ("[2026-01-02 03:04:05][trainer][INFO] - loss: 0.5", None, {"loss": 0.5}),
    ("[rank0]: loss=0.5", None, {"loss": 0.5}),
    ("[default0]:step 3 loss=0.5\r", 3, {"loss": 0.5}),
    ("loss=0.5 saved to out/epoch=3-acc=0.9.ckpt in 3.5 s", None, {"loss": 0.5}),
    ("rank_loss=0.5 step_time=0.25 eta: 0:01:02", None, {"rank_loss": 0.5}),
    ("train/loss=0.5 lr=0.1 (warmup)", None, {"train/loss": 0.5, "lr": 0.1}),
    ("Training loss (for one batch) at step 200: 0.9", 200, {"Training_loss": 0.9}),
    ("Validation loss after epoch 3: 0.5", 3, {"Validation_loss": 0.5}),
    ("Mean squared error: 2548.5", None, {"Mean_squared_error": 2548.5}),
    ("|    ep_rew_mean     | -21.5     |", None, {"ep_rew_mean": -21.5}),
    ("steps=1000 lr=0.1", None, {"steps": 1000, "lr": 0.1}),
    ("précision: 0.5", None, {"précision": 0.5}),
]

IGNORED = """\
Loaded 5000 images
Number of images: 5000
Using 4 workers and 0.5 of the data
Done in 12.5 seconds
Training took 12.5
Elapsed: 12.5
epoch time: 3.2
wait: 30 s
size: 1.5 GB, memory=512MB
speed 310.5 samples/s
throughput: 310.5
Started: 2026-01-02 03:04:05
at: 12:30
Python 3.11
torch 2.1
CUDA: 12.1
torch version: 2.1
torch=2.1.0 transformers: 4.40.1
Listening on 127.0.0.1:8080
master: 10.0.0.1 port=29500
localhost:6006
node.example.org:8080
Using device cuda:0
device: cuda:1
See https://example.org/runs?id=3&lr=0.1
Saved /tmp/out/lr=0.1/model
checkpoints/epoch=3-val_loss=0.25.ckpt
python train.py --lr 0.1 --epochs=3
Namespace(lr=0.1, betas=(0.9, 0.99), epochs=3)
  (1): Dropout(p=0.5, inplace=False)
Total params: 1,234
Trainable params: 3
Total estimated model params size (MB): 0.5
1.2 M     Trainable params
GPU available: False, using: 0 TPU cores
LOCAL_RANK: 0 - CUDA_VISIBLE_DEVICES: [0]
Seed set to 42
Global seed: 42
`Trainer.fit` stopped: `max_epochs=4` reached.
Epoch 1: val_loss improved from 0.5 to 0.25, saving model to m.keras
Epoch 2: val_loss did not improve from 0.25
ValueError: expected size=3 but got size=4
WARNING: loss=0.5 looks odd
W0102 03:04:05.678 12 run.py:7] Setting OMP_NUM_THREADS=1
Collecting numpy==1.26
Downloading torch-2.1.0-cp311-none.whl (670.2 MB)
   ━━━━━━━━━━━━━━━━━━━━ 1.2/1.2 MB 3.4 MB/s eta 0:00:00
  Created wheel for x: filename=x-1.0.whl size=1234
commit: 3e5f9a1 shape: 3x224
Epoch 3
info: inference is on
[grid] Resuming with loss=0.5
""".splitlines()


@pytest.mark.parametrize(("line", "step", "metrics"), UNDERSTOOD)
def test_a_line_gives_its_metrics_and_its_step(line, step, metrics):
    expected = {name: [value if step is None else (step, value)] for name, value in metrics.items()}
    assert read([line]) == expected


@pytest.mark.parametrize("line", IGNORED)
def test_other_numbers_are_no_metrics(line):
    assert read([line]) == {}


@pytest.mark.parametrize("line", ["loss=nan", "loss NaN", "{'loss': 'nan'}", "loss: tensor(nan)"])
def test_nan_is_a_value(line):
    assert math.isnan(read([line])["loss"][0])


@pytest.mark.parametrize(
    "passage",
    [
        'Traceback (most recent call last):\n  File "a.py", line 3\n    lr = 0.1\nKeyError: 3',
        "[rank0]: Traceback (most recent call last):\n[rank0]:     lr = 0.1\n[rank0]: KeyError: 3",
        "a.py:12: UserWarning: p=0.5 is high\n  lr = 0.1",
        "Adam (\nParameter Group 0\n    lr: 0.001\n    eps: 1e-08\n)",
        "INFO - Training parameters TrainingArguments(\nadam_beta1=0.9,\nlr=0.1,\n)",
        'Model config GPT2Config {\n  "n_layer": 12,\n  "pdrop": 0.1\n}',
    ],
)
def test_a_passage_of_source_or_settings_is_passed_over_to_its_end(passage):
    assert read(["loss=2", passage, "loss=1"]) == {"loss": [2, 1]}


def test_a_half_written_line_waits_for_its_end():
    printed = Printed().feed("loss=0.1").settle()
    assert printed.curves() == {}
    assert printed.feed("25\nloss=3").curves() == {"loss": [0.125]}
    assert printed.finish().curves() == {"loss": [0.125, 3]}


def test_lines_of_one_shape_keep_the_digits_of_their_names():
    assert read(["top1=1", "top5=2", "top10=3", "top1=4"]) == {
        "top1": [1, 4],
        "top5": [2],
        "top10": [3],
    }


def test_a_name_keeps_its_order_across_shapes():
    lines = ["loss=1", "loss=-2.5", "loss: 3e0", "loss=inf", "{'loss': 5}", "loss=6"]
    assert read(lines * 2) == {"loss": [1, -2.5, 3, math.inf, 5, 6] * 2}


def test_batches_have_the_same_steps_after_a_resume():
    lines = [f"epoch {e} batch {n}/4 loss {e}.{n}" for e in (1, 2, 3) for n in (1, 2, 3, 4)]
    whole = read(lines)["loss"]
    assert [step for step, _ in whole] == [1 + n / 4 for n in range(1, 13)]
    assert read(lines[6:])["loss"] == whole[6:]


def test_an_epochs_summary_does_not_restart_the_curve_of_its_steps():
    lines = ["step 10 loss 4.0", "epoch 1 loss 3.0", "step 20 loss 2.0", "epoch 2 loss 1.0"]
    assert read(lines) == {"loss": [(10, 4), (20, 2)], "loss_epoch": [(1, 3), (2, 1)]}


def test_batches_without_a_total_are_counted():
    lines = [f"epoch {epoch} batch 100 loss {epoch}.5" for epoch in (1, 2)]
    assert read(lines) == {"loss": [1.5, 2.5]}


@pytest.mark.parametrize("prefix", ["[rank{}]:", "[GPU{}]", "Rank {},", "rank {} |"])
def test_another_rank_counts_only_for_names_that_rank_0_never_gives(prefix):
    lines = [f"{prefix.format(rank)} loss={rank}{n}" for n in (1, 2, 3) for rank in (1, 0, 2)]
    lines += ["[default2]:acc=0.5", "[default3]:acc=0.75"]
    assert read(lines) == {"loss": [1, 2, 3], "acc": [0.5]}


def test_a_rank_that_runs_ahead_of_rank_0_doubles_nothing():
    lines = [f"[rank1]: step {n} loss=1" for n in (1, 2)]
    lines += [f"[rank0]: step {n} loss=0" for n in (1, 2, 3)]
    assert read(lines) == {"loss": [(1, 1), (2, 1), (3, 0)]}


def test_a_value_that_is_told_again_with_a_checkpoint_is_no_new_point():
    lines = ["val_loss=0.51234", "Saved the best model, val_loss: 0.512", "val_loss=0.6"]
    lines += ["val_loss=0.6", "Loaded checkpoint (epoch 1, val_loss 0.51234)"]
    expected = {"val_loss": [0.51234, 0.6, 0.6]}
    assert read(lines) == expected
    assert Printed().feed(*(f"{line}\n" for line in lines)).curves() == expected


def test_a_value_that_is_told_only_with_a_checkpoint_is_a_point():
    lines = ["epoch 1: acc=0.5", "epoch 2: saving, acc=0.75", "epoch 3: saving, acc=0.75"]
    assert read(lines) == {"acc": [(1, 0.5), (2, 0.75), (3, 0.75)]}


def test_lines_of_ranks_that_ran_together_are_read_apart():
    lines = ["val_loss: 0.25val_loss: 0.5", "", "Rank 1, acc 9%Rank 0, acc 8%Rank 2, acc 7%", ""]
    assert read(lines) == {"val_loss": [0.25, 0.5], "acc": [8]}
