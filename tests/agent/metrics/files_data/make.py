"""Writes the files beside it with the real libraries: `python make.py torch|tensorflow`."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent


def torch_files():
    import lightning
    import torch
    import transformers
    from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
    from torch.utils.tensorboard import SummaryWriter

    torch.manual_seed(0)
    with SummaryWriter("torch") as writer:
        for step in (0, 100, 20_000):
            writer.add_scalar("Loss/train", 1 + step / 4, step)
            writer.add_scalar("new style", step / 2, step, new_style=True)
            writer.add_scalar("double", 0.1, step, new_style=True, double_precision=True)
            writer.add_scalars("acc/top", {"a": step + 1, "b": step + 2}, step)
        writer.add_histogram("weights", torch.tensor([0.0, 1, 1]), 0, bins=2)
        writer.add_image("picture", torch.zeros(3, 2, 2), 0)
        writer.add_text("note", "words", 0)

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            self.log("train_loss", 8.0 - self.global_step)
            return self.layer(batch).sum()

        def validation_step(self, batch):
            self.log("val_loss", 0.5 / (1 + self.current_epoch))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    data = torch.utils.data.DataLoader(torch.ones(2, 1))
    loggers = [CSVLogger("lightning", name="csv"), TensorBoardLogger("lightning", name="board")]
    lightning.Trainer(
        max_epochs=2, logger=loggers, log_every_n_steps=1, enable_checkpointing=False
    ).fit(Model(), data, data)

    class Network(torch.nn.Linear):
        def forward(self, x, labels):
            return {"loss": (super().forward(x) - labels).square().mean()}

    rows = [{"x": torch.ones(1), "labels": torch.ones(1)}] * 8
    every = {"logging_steps": 1, "eval_steps": 2, "save_steps": 2, "eval_strategy": "steps"}
    arguments = transformers.TrainingArguments("transformers", max_steps=4, use_cpu=True, **every)
    transformers.Trainer(Network(1, 1), arguments, train_dataset=rows, eval_dataset=rows).train()


def tensorflow_files():
    import keras
    import numpy
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", metrics=["mae"])
    os.mkdir("keras")
    callbacks = [
        keras.callbacks.TensorBoard("keras", write_graph=False),
        keras.callbacks.CSVLogger("keras/training.log"),
        keras.callbacks.CSVLogger("keras/any.csv", separator=";"),
    ]
    x = numpy.ones((4, 1))
    model.fit(x, x, epochs=4, validation_data=(x, x), validation_freq=2, callbacks=callbacks)

    writer = tf.summary.create_file_writer("tensorflow")
    with writer.as_default():
        tf.summary.scalar("scalar", 0.25, 7)
        tf.summary.histogram("histogram", [1.0], 7, buckets=1)
        tf.summary.text("text", "words", 7)
        tf.summary.write("vector", [1.0, 2.0], 7)
        signed = ["float16", "bfloat16", "float32", "float64", "int8", "int16", "int32", "int64"]
        for dtype in (*signed, "uint8", "uint16", "uint32", "uint64", "bool"):
            value = tf.cast(-3 if dtype in signed else 3, dtype)
            tf.summary.write(f"field/{dtype}", value, 7)
            tensor = {"dtype": value.dtype.as_datatype_enum}
            tensor["tensor_content"] = value.numpy().tobytes()
            raw = tf.compat.v1.Summary(value=[{"tag": f"content/{dtype}", "tensor": tensor}])
            tf.summary.experimental.write_raw_pb(raw.SerializeToString(), 7)
    writer.close()


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    {"torch": torch_files, "tensorflow": tensorflow_files}[sys.argv[1]]()
    for path in sorted(Path().rglob("*")):
        is_events = "tfevents" in path.name  # whose name has the machine's
        if is_events or path.suffix in (".csv", ".log") or path.name == "trainer_state.json":
            target = HERE / (path.with_name("events.out.tfevents.0") if is_events else path)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, target)
