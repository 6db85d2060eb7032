"""A Hugging Face Trainer script that knows nothing of resuming, unless it is told to."""

import os
import signal

import drill
import torch
import transformers
from transformers import Trainer
from transformers.trainer_utils import get_last_checkpoint

options = drill.OPTIONS
stopping = []


class Watch(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        drill.step()
        control.should_training_stop |= bool(stopping)


def train(model):
    settings = {"output_dir": "out", "num_train_epochs": 3, **options.get("trainer", {})}
    arguments = transformers.TrainingArguments(
        per_device_train_batch_size=1, use_cpu=True, report_to=[], disable_tqdm=True, **settings
    )
    data = [{"input_ids": [n, n + 1], "labels": [n, n + 1]} for n in range(6)]
    trainer = Trainer(
        model,
        arguments,
        train_dataset=data,
        eval_dataset=data[:1],
        callbacks=[Watch()],
        compute_metrics=lambda _: {"score": -abs(trainer.state.epoch - 1)},
    )
    if options.get("stops_early"):
        trainer.add_callback(transformers.EarlyStoppingCallback(2))
    resumes = options.get("own_resume") and os.path.isdir(arguments.output_dir)
    last = get_last_checkpoint(arguments.output_dir) if resumes else None
    return trainer.train(resume_from_checkpoint=last).global_step


if options.get("own_handler"):
    signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
torch.manual_seed(0)
sizes = {"vocab_size": 8, "n_positions": 4, "n_embd": 4, "n_layer": 1, "n_head": 1}
no_dropout = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
model = transformers.GPT2LMHeadModel(
    transformers.GPT2Config(**sizes, **no_dropout, use_cache=False)
)
steps = [train(model) for _ in range(2 if options.get("again") else 1)]
if os.environ.get("RANK", "0") == "0":
    drill.report(step=steps, weights=model.lm_head.weight[0].tolist())
