"""A callback for the Hugging Face Trainer."""

from __future__ import annotations

import json
import pickle
import time
from typing import Any

from transformers import TrainerCallback

from bridge.adapters import trainer
from bridge.adapters.record import TrainingRecord
from bridge.callbacks import machine
from bridge.callbacks.recorder import logged_row
from bridge.callbacks.session import Session, harmless
from bridge.parsing import limits, pickles
from bridge.parsing.flatten import flatten
from bridge.parsing.inert import fields_of

__all__ = ["RunbridgeCallback"]


class RunbridgeCallback(Session, TrainerCallback):
    """Writes `runbridge.json` into `output_dir`, and syncs that folder when training ends."""

    @harmless
    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        if state.is_world_process_zero:
            record = _record(args, model)
            record.step = state.global_step
            record.rows = [logged_row(row["step"], row, None) for row in state.log_history]
            self._begin(args.output_dir, record, state.global_step + 1 if state.global_step else None)

    @harmless
    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if self._recorder and logs:
            self._recorder.log(state.global_step, logs)

    @harmless
    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._saved()

    @harmless
    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._end()

    @harmless
    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._recorder and self._recorder.record.finished:  # a last `evaluate()`
            self._end()


def _arguments(args: Any) -> dict[Any, Any]:
    """By way of a pickle, so that they read exactly as `training_args.bin` will."""
    try:
        return fields_of(pickles.load(pickle.dumps(args, protocol=2), limits.ARGUMENTS_PICKLE_BYTES))
    except Exception:
        return dict(machine.plain_data(args.to_dict()))


def _record(args: Any, model: Any) -> TrainingRecord:
    facts, model_params = trainer.argument_facts(_arguments(args), "runbridge", rank=0), {}
    if hasattr(config := getattr(model, "config", None), "to_json_string"):
        model_params = flatten(json.loads(config.to_json_string()), "model")  # type: ignore[union-attr]
    for peft in list(getattr(model, "peft_config", {}).values())[:1]:
        model_params |= flatten(machine.plain_data(peft), "peft")
    base_model = getattr(config, "name_or_path", None)
    return TrainingRecord(
        framework="huggingface",
        started=time.time(),
        derived_params=model_params,
        tags=facts.tags | ({"base_model": str(base_model)} if base_model else {}),
        hardware=machine.hardware(args.device, args.world_size, args.n_gpu if args.world_size == 1 else None),
        software=machine.software(),
        **{name: getattr(facts, name) for name in ("name", "params", "sharding", "logged_to", "logged_under")},
    )
