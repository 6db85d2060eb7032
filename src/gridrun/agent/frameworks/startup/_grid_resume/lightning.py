"""Saves and resumes `Trainer.fit` of `lightning` and `pytorch_lightning`.

It wraps the loops rather than add a callback: only between two turns of a loop have validation,
the schedulers and the script's callbacks all had their say about the step.
"""

from __future__ import annotations

import inspect
import os
import shutil
from collections.abc import Callable
from importlib import import_module
from typing import Any

from . import ROOT, notice, require, say, tolerating, wrap
from .ledger import Ledger, moved

_FILE = "lightning.ckpt"


def install(library: Any) -> None:
    def find(module: str, name: str) -> Any:
        return getattr(import_module(f"{library.__name__}.{module}"), name)

    fit_loop = find("loops.fit_loop", "_FitLoop")
    epoch_loop = find("loops.training_epoch_loop", "_TrainingEpochLoop")
    signals = find("trainer.connectors.signal_connector", "_SignalConnector")
    checkpoints = find("trainer.connectors.checkpoint_connector", "_CheckpointConnector")
    stop = find("utilities.exceptions", "SIGTERMException")
    saves_itself = find("callbacks", "OnExceptionCheckpoint")
    require(library.Trainer, "fit", "save_checkpoint")
    require(fit_loop, "run", "on_advance_end", "on_run_end", "done", "restarting")
    require(epoch_loop, "on_advance_end", "done", "_is_training_done", "_should_accumulate")
    require(signals, "register_signal_handlers", "_sigterm_notifier_fn")
    require(checkpoints, "restore_callbacks")

    wrap(library.Trainer, "fit", lambda *a, **k: _fit(stop, saves_itself, *a, **k))
    wrap(signals, "_sigterm_notifier_fn", _note_signal)
    for owner, name, method in (
        (checkpoints, "restore_callbacks", _Fit.restore_callbacks),
        (signals, "register_signal_handlers", _Fit.listen),
        (fit_loop, "run", _Fit.run),
        (epoch_loop, "on_advance_end", _Fit.after_batch),
        (fit_loop, "on_advance_end", _Fit.after_epoch),
        (fit_loop, "on_run_end", _Fit.after_training),
    ):
        wrap(owner, name, _during_fit(method))
    notice.shield_data_workers()


def _fit(stop: Any, saves_itself: Any, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    fit = None
    with tolerating("Cannot save or resume this fit()"):
        call = inspect.signature(original).bind(*args, **kwargs)
        trainer, ledger = call.args[0], Ledger()
        ledger.begin(trainer.is_global_zero)
        has_own_logic = (
            call.arguments.get("ckpt_path")
            or getattr(trainer._checkpoint_connector, "_user_managed", False)
            or any(isinstance(callback, saves_itself) for callback in trainer.callbacks)
        )
        if has_own_logic and trainer.is_global_zero:
            say("The script chooses the checkpoint of this fit() itself, so none is saved for it.")
        fit = _Fit(ledger, stop)
        if not (has_own_logic or trainer.fast_dev_run):
            if fit.find_checkpoint(trainer):
                call.arguments["ckpt_path"] = os.path.join(fit.resumed["path"], _FILE)
                if "weights_only" in call.signature.parameters:
                    call.arguments["weights_only"] = False  # this script wrote the file
                args, kwargs = call.args, call.kwargs
            trainer._grid_fit = fit  # so that it is pickled along to spawned ranks
    if fit is None:
        return original(*args, **kwargs)
    try:
        result = original(*args, **kwargs)
    finally:
        trainer._grid_fit = None
    ledger.end()
    return result


def _note_signal(original: Any, *args: Any) -> Any:
    """test() and predict() run on after SIGTERM, and the script then seems to end normally."""
    notice.came = True
    return original(*args)


def _during_fit(method: Callable[..., Any]) -> Callable[..., Any]:
    def around(original: Any, part: Any, *args: Any, **kwargs: Any) -> Any:
        fit = getattr(part.trainer, "_grid_fit", None)
        if fit is None:
            return original(part, *args, **kwargs)
        return method(fit, part.trainer, lambda: original(part, *args, **kwargs))

    return around


class _Fit:
    def __init__(self, ledger: Ledger, stop: Any) -> None:
        self.resumed: dict[str, Any] = {}
        self._ledger = ledger
        self._stop = stop
        self._pace: notice.Pace | None = None  # None while a Tuner tries the loops out

    def find_checkpoint(self, trainer: Any) -> bool:
        self.resumed = self._ledger.newest(trainer.is_global_zero) or {}
        if self.resumed and trainer.is_global_zero:
            step = self.resumed["step"]
            if self.resumed["at"] == "end":
                say(f"This fit() ended at step {step} in an earlier Attempt. Loading its result.")
            else:
                say(f"Resuming fit() from step {step}.")
        return bool(self.resumed)

    def restore_callbacks(self, trainer: Any, proceed: Callable[[], None]) -> None:
        """ModelCheckpoint forgets its best scores if its folder differs, as it does each time."""
        with tolerating("Could not carry over the best checkpoints"):
            loaded = trainer._checkpoint_connector._loaded_checkpoint if self.resumed else {}
            for callback in trainer.checkpoint_callbacks:
                state = (loaded or {}).get("callbacks", {}).get(callback.state_key, {})
                if "best_k_models" in state:
                    root = self.resumed["root"]
                    state.update({key: moved(value, root) for key, value in state.items()})
                    scores = state["best_k_models"].items()
                    state["best_k_models"] = {moved(path, root): score for path, score in scores}
                    state["dirpath"] = callback.dirpath
        proceed()

    def listen(self, trainer: Any, proceed: Callable[[], None]) -> None:
        scripts_own = notice.current_handler()
        proceed()
        # Lightning's handler stops each rank at whatever step it is at, and a save needs them all.
        behind = notice.current_handler() if trainer.world_size == 1 else scripts_own
        notice.set_handler(notice.Handler(behind))
        self._pace = notice.Pace()

    def run(self, trainer: Any, proceed: Callable[[], None]) -> None:
        at = self.resumed.get("at") if self._pace else None
        if at in ("epoch", "end"):
            # With max_steps, Lightning would spend an empty epoch on finishing the last one.
            # The fit loop's own setter does not take no for an answer then.
            trainer.fit_loop._restarting = trainer.fit_loop.epoch_loop.restarting = False
        if at:
            with tolerating("Could not bring back the logged metrics"):
                torch = import_module("torch")
                metrics = self.resumed["metrics"].items()
                trainer.callback_metrics.update({k: torch.tensor(v) for k, v in metrics})
        if at != "end":
            proceed()

    def after_batch(self, trainer: Any, proceed: Callable[[], None]) -> None:
        self._holding_back_the_stop(proceed)
        loop = trainer.fit_loop.epoch_loop
        # Gradients that wait for their step are in no checkpoint.
        if not (loop._is_training_done or loop.done or loop._should_accumulate()):
            self._pause(trainer, "batch", lambda: True)

    def after_epoch(self, trainer: Any, proceed: Callable[[], None]) -> None:
        if self.resumed:
            # Lightning would step this epoch's schedulers twice or not at all, by its version.
            trainer.fit_loop._restarting = False
        self._holding_back_the_stop(proceed)
        self._pause(trainer, "epoch", lambda: not trainer.fit_loop.done)

    def after_training(self, trainer: Any, proceed: Callable[[], None]) -> None:
        proceed()
        self._pause(trainer, "end", lambda: True)

    def _holding_back_the_stop(self, proceed: Callable[[], None]) -> None:
        try:
            proceed()
        except self._stop:
            if self._pace is None or not notice.came:
                raise

    def _pause(self, trainer: Any, at: str, goes_on: Callable[[], bool]) -> None:
        if self._pace is None:
            return
        is_due, signalled = self._pace.ask(lambda flags: _add_up(trainer, flags))
        if not (is_due or at == "end") or not goes_on():
            return
        with tolerating(f"Could not save step {trainer.global_step}"):
            self._save(trainer, at)
            if signalled and trainer.is_global_zero:
                say(f"Saved step {trainer.global_step} on SIGTERM.")
        self._pace.saved(signalled)
        if signalled:
            trainer._signal_connector.received_sigterm = True
            stop = self._stop()
            stop.code = notice.EXIT_STATUS  # with Lightning's 0, a shell script would go on
            raise stop

    def _save(self, trainer: Any, at: str) -> None:
        place = self._ledger.next_place()
        try:
            trainer.save_checkpoint(os.path.join(place, _FILE), weights_only=False)
        except Exception:
            shutil.rmtree(place, ignore_errors=True)
            if trainer.world_size > 1:
                trainer.strategy.barrier()  # the one that the other ranks wait at
            raise
        if trainer.is_global_zero:
            logged = trainer._logger_connector._callback_metrics.items()
            metrics = {key: value.tolist() for key, value in logged if hasattr(value, "tolist")}
            self._ledger.record(place, trainer.global_step, at=at, root=ROOT, metrics=metrics)


def _add_up(trainer: Any, flags: list[int]) -> list[int]:
    if trainer.world_size == 1:
        return flags
    mine = import_module("torch").tensor(flags, device=trainer.strategy.root_device)
    return list(trainer.strategy.reduce(mine, reduce_op="sum").tolist())
