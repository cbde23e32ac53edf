"""A callback for the Hugging Face Trainer."""

from __future__ import annotations

import functools
import json
import os
import pickle
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from transformers import Trainer, TrainerCallback

from bridge.callbacks import machine
from bridge.callbacks.plain_data import plain_data
from bridge.callbacks.record_file import logged_row
from bridge.callbacks.recorder import Recorder, harmless
from bridge.formats import trainer
from bridge.formats.record import TrainingRecord
from bridge.parsing import limits, pickles
from bridge.parsing.flatten import flatten
from bridge.parsing.inert import fields_of

__all__ = ["RunbridgeCallback"]


class RunbridgeCallback(Recorder, TrainerCallback):
    """Writes `runbridge.json` into `output_dir`, and syncs that folder however training ends."""

    _trainer: Any = None
    """Set during `Trainer.train`, whose return is then the end."""
    _state: Any = None
    _rows_seen = 0
    _loop_is_over = False

    @harmless
    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        if not state.is_world_process_zero:
            return
        self._state, self._rows_seen, self._loop_is_over = state, len(state.log_history), False
        record, folder = _record(args, state, model), args.output_dir
        record.step = state.global_step
        record.rows = [logged_row(row["step"], row, None) for row in state.log_history]
        if state.trial_params and self._trainer:
            folder = self._trainer._get_output_dir(self._trainer._trial)
            record.search = Path(os.path.relpath(args.output_dir, folder)).as_posix()
            record.params |= flatten(plain_data(state.trial_params), "trial")
        resumed_at = state.global_step + 1 if state.global_step else None
        if self._file and self._trainer and self._is_under_way:  # it tries again with a smaller batch
            folder, resumed_at = self._file.folder, resumed_at or 0
        self._watch_sigterm()
        self._begin(folder, record, resumed_at, model)

    @harmless
    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        self._rows_seen = len(state.log_history)
        if logs:
            self._log(state.global_step, logs)

    @harmless
    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._found_best(state.best_model_checkpoint)
        self._saved()

    @harmless
    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._loop_is_over = True
        if self._trainer is None:
            self._returned()

    @harmless
    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._file and not self._is_under_way:  # a last `evaluate()`
            self._end()

    def _catch_up(self) -> None:
        """Logs the rows that `on_log` missed because a callback before this one raised an error."""
        for row in self._state.log_history[self._rows_seen :]:
            self._log(row["step"], row)
        self._found_best(self._state.best_model_checkpoint)

    def _returned(self) -> None:
        if self._is_under_way:
            self._end(self._terminated if self._state.global_step < self._state.max_steps else None)

    def _raised(self, error: BaseException) -> None:
        # The Trainer ends a trial in good order before it prunes it. Any other error that late is not the training's.
        if self._loop_is_over and type(error).__name__ != "TrialPruned":
            self._returned()
        elif self._is_under_way:
            self._died(error)


def _reporting_its_end(train: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `Trainer.train`, as the Trainer tells no callback of an error, nor of a trial's folder.

    For a Trainer without a RunbridgeCallback, this changes nothing.
    """

    @functools.wraps(train)
    def reporting(self: Any, *args: Any, **options: Any) -> Any:
        callbacks = getattr(getattr(self, "callback_handler", None), "callbacks", ())
        ours = [one for one in callbacks if isinstance(one, RunbridgeCallback)]
        if len(ours) > 1 and ours[0]._is_automatic:  # the script has added its own since
            self.remove_callback(ours.pop(0))
        for callback in ours:
            callback._trainer = self
        try:
            return train(self, *args, **options)
        except BaseException as error:
            for callback in ours:
                callback._raised(error)
            raise
        finally:
            for callback in ours:
                callback._trainer = None
                callback._returned()

    return reporting


Trainer.train = _reporting_its_end(Trainer.train)


def add_automatically(trainer: Any) -> None:
    """For `runbridge run`, once the Trainer has been made."""
    if not any(isinstance(one, Recorder) for one in trainer.callback_handler.callbacks):
        trainer.add_callback(RunbridgeCallback._automatic())


def _arguments(args: Any) -> dict[Any, Any]:
    """The arguments, passed through a pickle so that they read exactly as `training_args.bin` will."""
    try:
        return fields_of(pickles.load(pickle.dumps(args, protocol=2), limits.ARGUMENTS_PICKLE_BYTES))
    except Exception:
        return dict(plain_data(args.to_dict()))


def _model_defaults(config: Any, saved: dict[str, Any]) -> dict[str, Any]:
    """The model's settings that `config.json` leaves out, and that the Trainer's own logger sends all the same."""
    every = flatten(plain_data(config.to_dict()), "model") if hasattr(config, "to_dict") else {}
    return {key: value for key, value in every.items() if key not in saved}


def _record(args: Any, state: Any, model: Any) -> TrainingRecord:
    arguments = _arguments(args)
    if args.auto_find_batch_size and state.train_batch_size:  # the arguments keep the size that failed
        arguments["per_device_train_batch_size"] = state.train_batch_size // max(args.n_gpu, 1)
    facts, model_params = trainer.argument_facts(arguments, "runbridge", rank=0), {}
    if hasattr(config := getattr(model, "config", None), "to_json_string"):
        model_params = flatten(json.loads(config.to_json_string()), "model")  # type: ignore[union-attr]
    for peft in list(getattr(model, "peft_config", {}).values())[:1]:
        model_params |= flatten(plain_data(peft), "peft")
    base_model = getattr(config, "name_or_path", None)
    return TrainingRecord(
        framework="huggingface",
        started=time.time(),
        derived_params=model_params,
        live_params=_model_defaults(config, model_params),
        tags=facts.tags | ({"base_model": str(base_model)} if base_model else {}),
        hardware=machine.hardware(args.device, args.world_size, args.n_gpu if args.world_size == 1 else None),
        software=machine.software(),
        **{name: getattr(facts, name) for name in ("name", "params", "sharding", "logged_to", "logged_under")},
    )
