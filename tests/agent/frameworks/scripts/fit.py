"""A Lightning script that knows nothing of resuming. Its samples are alike, so order is moot."""

import importlib
import os
import signal

import drill
import torch

options = drill.OPTIONS
pl = importlib.import_module(options.get("library", "lightning.pytorch"))


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def training_step(self, batch, _):
        drill.step()
        return self.layer(batch).square().mean()

    def validation_step(self, *_):
        self.log("score", float(abs(self.current_epoch - 1)))

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.01)
        if not options.get("plateau"):
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
        return [optimizer], [{"scheduler": scheduler, "monitor": "score"}]


def make_trainer():
    callbacks = [pl.callbacks.ModelCheckpoint(monitor="score")]
    if options.get("stops_early"):
        callbacks.append(pl.callbacks.EarlyStopping("score", patience=1))
    settings = {"max_epochs": 4, **options.get("trainer", {})}
    return pl.Trainer(callbacks=callbacks, accelerator="cpu", enable_progress_bar=False, **settings)


if __name__ == "__main__":
    if options.get("own_handler"):
        signal.signal(signal.SIGTERM, lambda *_: os.write(1, b"own handler\n"))
    torch.manual_seed(0)
    data = torch.utils.data.DataLoader(torch.ones(6, 2), num_workers=options.get("workers", 0))
    model, trainer = Model(), make_trainer()
    trainer.fit(model, data, data, ckpt_path=options.get("ckpt_path"))
    scores = [trainer.callback_metrics["score"].item()]
    if options.get("again") == "new":
        trainer = make_trainer()
    elif options.get("again") == "same":
        trainer.fit_loop.max_epochs += 2
    if options.get("again"):
        trainer.fit(model, data, data)
    best = trainer.checkpoint_callback.best_model_path
    if trainer.is_global_zero:
        drill.report(
            step=trainer.global_step,
            epoch=trainer.current_epoch,
            weights=model.layer.weight.tolist(),
            scores=scores,
            best=os.path.exists(best) and os.path.basename(best),
        )
