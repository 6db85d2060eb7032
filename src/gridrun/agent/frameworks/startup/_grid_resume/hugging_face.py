"""Saves and resumes `transformers.Trainer.train`.

Our saves stay out of `output_dir`, where they would count against `save_total_limit` and push out
the script's own.
"""

from __future__ import annotations

import contextlib
import inspect
import os
import shutil
import signal
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from . import ATTEMPT, half_written, notice, require, say, tolerating, wrap
from .ledger import Ledger, is_inside, moved

_STATE = "trainer_state.json"
_PATIENCE = "early_stopping_patience_counter"
_ABSENT = object()


def install(module: Any) -> None:
    require(module, "TrainOutput", "TrainerState")
    require(module.Trainer, "train", "save_model", "_save_checkpoint", "_load_from_checkpoint")
    require(module.Trainer, "_get_output_dir", "_maybe_log_save_evaluate")
    require(module.TrainerState, "load_from_json", "save_to_json")
    wrap(module.Trainer, "train", lambda *a, **k: _train(module, *a, **k))
    notice.shield_data_workers()
    if ATTEMPT > 1:
        module.TrainerState.load_from_json = classmethod(
            _with_best_moved(module.TrainerState.load_from_json.__func__)
        )
        # A script that looks for its last checkpoint does so before it calls train().
        with tolerating("Could not look for half-written checkpoints"):
            half_written.set_aside()


def _with_best_moved(load: Any) -> Any:
    def load_from_json(cls: Any, *args: Any, **kwargs: Any) -> Any:
        state = load(cls, *args, **kwargs)
        with tolerating("Could not carry over the best checkpoint"):
            for note in half_written.notes():
                state.best_model_checkpoint = moved(state.best_model_checkpoint, note["root"])
        return state

    return load_from_json


def _train(module: Any, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    training = None
    with tolerating("Cannot save or resume this train()"):
        call = inspect.signature(original).bind(*args, **kwargs)
        if call.arguments.get("trial") is None:
            training = _Training(module, call)
    return training.run(original) if training else original(*args, **kwargs)


class _Training:
    def __init__(self, module: Any, call: inspect.BoundArguments) -> None:
        self._module, self._call = module, call
        self._trainer = trainer = call.args[0]
        self._ledger = Ledger()
        self._pace = notice.Pace()
        self._is_leader = trainer.is_world_process_zero()
        self._is_sharded = trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled
        self._step = self._recorded_step = -1
        self._scripts_handler: Any = None
        self._resumed: dict[str, Any] = {}
        self._ledger.begin(self._is_leader)
        if self._is_leader:
            half_written.note_output(self._ledger, trainer.args)
        self._has_own_logic = bool(call.arguments.get("resume_from_checkpoint"))
        if self._has_own_logic:
            self._say("The script chooses the checkpoint of this train() itself.")
        else:
            self._resumed = self._ledger.newest(self._is_leader) or {}

    def run(self, original: Any) -> Any:
        if "result" in self._resumed:
            return self._load_result()
        trainer = self._trainer
        if self._resumed:
            self._say(f"Resuming train() from step {self._resumed['step']}.")
            self._call.arguments["resume_from_checkpoint"] = self._resumed["path"]
            for index, callback in enumerate(self._stoppers()):
                setattr(callback, _PATIENCE, self._resumed["patience"].get(str(index), 0))
        before = notice.current_handler()
        self._listen()
        try:
            with _overriding(trainer, _maybe_log_save_evaluate=trainer._maybe_log_save_evaluate):
                wrap(trainer, "_maybe_log_save_evaluate", self._between_steps)
                with _overriding(trainer, _save_checkpoint=trainer._save_checkpoint):
                    self._save_checkpoint = trainer._save_checkpoint
                    wrap(trainer, "_save_checkpoint", self._scripts_save)
                    result = original(*self._call.args, **self._call.kwargs)
            self._finish(result)
        finally:
            if isinstance(notice.current_handler(), notice.Handler):
                notice.set_handler(self._scripts_handler or before)
        self._ledger.end()
        return result

    def _listen(self) -> None:
        """Called at each step too, since a callback may have set a handler of its own."""
        handler = notice.current_handler()
        if isinstance(handler, notice.Handler) and self._step >= 0:
            return
        # That of enable_jit_checkpoint would let the script go on to its final steps.
        is_scripts = callable(handler) and not _is_trainers(handler)
        if is_scripts or handler == signal.SIG_IGN:
            self._scripts_handler = handler
        notice.set_handler(notice.Handler(self._scripts_handler))

    def _between_steps(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """Trainer comes here after each step, and once more at the end of each epoch."""
        result = original(*args, **kwargs)
        with tolerating("Could not tell whether to save"):
            state, control = self._trainer.state, self._trainer.control
            is_epoch_end, self._step = self._step == state.global_step, state.global_step
            self._listen()
            epoch_ends_next = float(state.epoch).is_integer() and not is_epoch_end
            is_last = state.global_step >= state.max_steps
            if is_last or epoch_ends_next:
                return result
            is_due, signalled = self._pace.ask(self._add_up)
            is_cut_short = signalled and self._scripts_handler is not None
            if is_due and (is_cut_short or not control.should_training_stop):
                self._pause(signalled)
        return result

    def _pause(self, signalled: bool) -> None:
        with tolerating(f"Could not save step {self._step}"):
            if self._has_own_logic:
                if signalled and self._scripts_handler is None:
                    self._trainer._save_checkpoint(self._trainer.model_wrapped, None)
            elif self._recorded_step != self._step:
                self._save()
            if signalled and not (self._has_own_logic and self._scripts_handler):
                self._say(f"Saved step {self._step} on SIGTERM.")
        self._pace.saved(signalled)
        if signalled and self._scripts_handler is None:
            raise SystemExit(notice.EXIT_STATUS)

    def _save(self) -> None:
        trainer, place = self._trainer, self._ledger.next_place()
        plain = {"push_to_hub": False, "save_only_model": False, "save_total_limit": None}
        # Under another strategy Trainer may take this checkpoint for its best.
        plain["save_strategy"] = type(trainer.args.save_strategy)("no")
        with self._writing(place), _overriding(trainer.args, **plain):  # noqa: SIM117
            with _overriding(trainer, _get_output_dir=lambda *_, **__: place):
                self._save_checkpoint(trainer.model_wrapped, None)
        self._record(os.path.join(place, f"checkpoint-{self._step}"))

    def _scripts_save(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        trainer = self._trainer
        state = trainer.state
        folder = os.path.join(trainer.args.output_dir, f"checkpoint-{state.global_step}")
        with half_written.marked(folder) if self._is_leader else contextlib.nullcontext():
            result = original(*args, **kwargs)
            trainer.accelerator.wait_for_everyone()
        # Resumed at its last step, Trainer takes one more. Elsewhere, others may write too.
        goes_on = state.global_step < state.max_steps and not trainer.control.should_training_stop
        if goes_on and is_inside(folder) and not getattr(trainer.args, "save_only_model", False):
            with tolerating(f"Could not take note of {folder}"):
                self._ledger.next_place()
                self._record(os.path.realpath(folder))
        return result

    def _record(self, path: str, **facts: Any) -> None:
        step = self._trainer.state.global_step
        if self._is_leader:
            patience = dict(enumerate(getattr(one, _PATIENCE) for one in self._stoppers()))
            self._ledger.record(path, step, patience=patience, **facts)
        self._recorded_step = step

    def _finish(self, result: Any) -> None:
        trainer, signalled = self._trainer, False
        with tolerating("Could not save the result of train()"):
            _, signalled = self._pace.ask(self._add_up)
            is_early = trainer.state.global_step < trainer.state.max_steps
            is_cut_short = signalled and is_early and self._scripts_handler is not None
            # A sharded model loads only inside train(), which then goes on from the last save.
            if not (is_cut_short or self._has_own_logic or self._is_sharded):
                place = self._ledger.next_place()
                with self._writing(place):
                    trainer.save_model(place, _internal_call=True)
                    if self._is_leader:
                        trainer.state.save_to_json(os.path.join(place, _STATE))
                self._record(place, result=list(result))
        if signalled and self._scripts_handler is None:
            raise SystemExit(notice.EXIT_STATUS)

    def _load_result(self) -> Any:
        trainer, path, step = self._trainer, self._resumed["path"], self._resumed["step"]
        self._say(f"This train() ended at step {step} in an earlier Attempt. Loading its result.")
        trainer._load_from_checkpoint(path)
        trainer.state = self._module.TrainerState.load_from_json(os.path.join(path, _STATE))
        trainer.accelerator.wait_for_everyone()  # the leader removes the files when it ends
        self._ledger.end()
        return self._module.TrainOutput(*self._resumed["result"])

    @contextlib.contextmanager
    def _writing(self, place: str) -> Iterator[None]:
        try:
            yield
        except Exception:
            shutil.rmtree(place, ignore_errors=True)
            raise
        finally:
            self._trainer.accelerator.wait_for_everyone()

    def _stoppers(self) -> list[Any]:
        callbacks = self._trainer.callback_handler.callbacks
        return [callback for callback in callbacks if hasattr(callback, _PATIENCE)]

    def _add_up(self, flags: list[int]) -> list[int]:
        if self._trainer.args.world_size == 1:
            return flags
        mine = import_module("torch").tensor(flags, device=self._trainer.args.device)
        return list(self._trainer.accelerator.reduce(mine, "sum").tolist())

    def _say(self, words: str) -> None:
        if self._is_leader:
            say(words)


@contextlib.contextmanager
def _overriding(owner: Any, **values: Any) -> Iterator[None]:
    attributes = vars(owner)
    before = {name: attributes.get(name, _ABSENT) for name in values}
    attributes.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is _ABSENT:
                del attributes[name]
            else:
                attributes[name] = value


def _is_trainers(handler: Any) -> bool:
    while isinstance(handler, notice.Handler):
        handler = handler.behind
    return str(getattr(handler, "__module__", "")).startswith("transformers.")
