"""A callback for PyTorch Lightning."""

from __future__ import annotations

import sys
import time
from importlib.util import find_spec
from typing import Any

from bridge.adapters.record import TrainingRecord
from bridge.callbacks import machine
from bridge.callbacks.session import Session, harmless
from bridge.model import Sharding
from bridge.parsing.flatten import flatten

# The two packages do not accept each other's classes, so this follows the one that the training imported.
if "lightning" in sys.modules or ("pytorch_lightning" not in sys.modules and find_spec("lightning")):
    from lightning.pytorch import Callback
    from lightning.pytorch.loggers.logger import DummyLogger
else:
    from pytorch_lightning import Callback  # type: ignore[no-redef,unused-ignore]
    from pytorch_lightning.loggers.logger import DummyLogger  # type: ignore[no-redef,unused-ignore]

__all__ = ["RunbridgeCallback"]

_TRAINER_SETTINGS = ("max_epochs", "max_steps", "precision", "accumulate_grad_batches", "gradient_clip_val")


class _Tap(DummyLogger):
    """Only a logger is told each value with its step, exactly as the other loggers write it."""

    def __init__(self, callback: RunbridgeCallback, trainer: Any) -> None:
        super().__init__()
        self._callback, self._save_dir = callback, trainer.default_root_dir
        self._version = trainer.loggers[0].version if trainer.loggers else ""

    @property
    def save_dir(self) -> Any:
        return self._save_dir

    @property
    def version(self) -> Any:
        return self._version

    @harmless
    def log_metrics(self, metrics: Any, step: int | None = None) -> None:
        if recorder := self._callback._recorder:
            recorder.log(recorder.record.step if step is None else int(step), metrics)


class RunbridgeCallback(Session, Callback):
    """Writes `runbridge.json` into `trainer.log_dir`, and syncs that folder when fitting or a later test ends."""

    _folder = ""

    def _attach(self, trainer: Any) -> None:
        if not any(isinstance(logger, _Tap) for logger in trainer.loggers):
            trainer.loggers = [*trainer.loggers, _Tap(self, trainer)]

    def _detach(self, trainer: Any) -> bool:
        others = [logger for logger in trainer.loggers if not isinstance(logger, _Tap)]
        attached, trainer.loggers = len(others) < len(trainer.loggers), others
        return attached

    @harmless
    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        # Every process must ask, as the answer is broadcast.
        self._folder = trainer.log_dir or trainer.default_root_dir
        self._attach(trainer)

    @harmless
    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if trainer.is_global_zero:
            # Loggers count batches, where `global_step` counts the steps of every optimizer.
            step = getattr(trainer.fit_loop.epoch_loop, "_batches_that_stepped", trainer.global_step)
            self._begin(self._folder, _record(trainer, pl_module), step or None)

    @harmless
    def on_test_start(self, trainer: Any, pl_module: Any) -> None:
        if self._folder:
            self._attach(trainer)

    @harmless
    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        if self._folder:
            self._attach(trainer)

    @harmless
    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: Any) -> None:
        self._saved()

    @harmless
    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if self._detach(trainer):
            self._end()

    @harmless
    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        if self._detach(trainer):
            self._end(finished=False, sync=isinstance(exception, Exception))


def _record(trainer: Any, module: Any) -> TrainingRecord:
    strategy = type(trainer.strategy).__name__.removesuffix("Strategy").lower()
    settings = {name: getattr(trainer, name, None) for name in _TRAINER_SETTINGS}
    return TrainingRecord(
        framework="lightning",
        started=time.time(),
        params=flatten(machine.plain_data(settings), "trainer"),
        derived_params=flatten(machine.plain_data(module.hparams)),  # hparams.yaml has them as given
        hardware=machine.hardware(
            trainer.strategy.root_device, trainer.world_size, trainer.num_devices, trainer.num_nodes
        ),
        software=machine.software(),
        sharding=Sharding(strategy=strategy, devices=trainer.world_size) if trainer.world_size > 1 else None,
    )
