"""A callback for PyTorch Lightning."""

from __future__ import annotations

import os
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bridge.adapters.record import FILE_NAME, TrainingRecord
from bridge.callbacks import machine
from bridge.callbacks.dying import exit_by_sigterm
from bridge.callbacks.plain_data import plain_data
from bridge.callbacks.record_file import record_in
from bridge.callbacks.recorder import Recorder, harmless
from bridge.model import Sharding
from bridge.model.redaction import redacted_params, redacted_path
from bridge.model.settings import differing, settings_of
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


class _RecordingLogger(DummyLogger):
    """Passes values on to the record. Unlike a callback, a logger gets each with the step that other loggers write."""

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
        if file := self._callback._file:
            file.log(file.record.step if step is None else int(step), metrics)


class RunbridgeCallback(Recorder, Callback):
    """Writes `runbridge.json` into `trainer.log_dir`, and syncs that folder however fitting or a later test ends."""

    _folder = ""
    _is_beginning = False

    def _attach(self, trainer: Any) -> None:
        if not any(isinstance(logger, _RecordingLogger) for logger in trainer.loggers):
            trainer.loggers = [*trainer.loggers, _RecordingLogger(self, trainer)]

    def _detach(self, trainer: Any) -> bool:
        others = [logger for logger in trainer.loggers if not isinstance(logger, _RecordingLogger)]
        attached, trainer.loggers = len(others) < len(trainer.loggers), others
        return attached

    @harmless
    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        # Every process must ask, as the answer is broadcast.
        self._folder = trainer.log_dir or trainer.default_root_dir
        self._attach(trainer)
        self._is_beginning, self._terminated = trainer.is_global_zero, None

    @harmless
    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        """Recording begins here and not in `on_fit_start`, as only now has a checkpoint been restored."""
        if self._is_beginning:
            self._is_beginning = False
            # Loggers count batches, where `global_step` counts the steps of every optimizer.
            step = getattr(trainer.fit_loop.epoch_loop, "_batches_that_stepped", trainer.global_step)
            record = _record(trainer, pl_module)
            if step and trainer.ckpt_path:
                _link_to_earlier_part(record, Path(self._folder).resolve(), str(trainer.ckpt_path), step)
            self._begin(self._folder, record, step or None, pl_module)

    on_sanity_check_start = on_train_start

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
        self._found_best(_best_checkpoint(trainer))
        self._saved()

    def _wind_up(self, trainer: Any) -> bool:
        """Detaches the logger and flushes the others. Returns False where this stage was not recorded."""
        if not self._detach(trainer):
            return False
        self._found_best(_best_checkpoint(trainer))
        if self._file:
            for logger in trainer.loggers:
                harmless(logger.save)()  # they would write their last rows only after the sync
        return True

    @harmless
    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if self._wind_up(trainer):
            self._end()

    @harmless
    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        """Lightning has its own handler for SIGTERM, which raises at the end of the batch."""
        self._terminated = exit_by_sigterm() if trainer.received_sigterm else None
        if self._wind_up(trainer):
            self._died(exception)


def _best_checkpoint(trainer: Any) -> str | None:
    """Skips a checkpoint callback that monitors nothing, as that calls its latest checkpoint the best."""
    monitoring = (one for one in trainer.checkpoint_callbacks if getattr(one, "monitor", None))
    return next((one.best_model_path for one in monitoring), None)


def _link_to_earlier_part(record: TrainingRecord, folder: Path, checkpoint: str, step: int) -> None:
    """A logger begins a new `version_N` on each resume, so the record must name the folder that it continues."""
    if found := _record_that_saved(checkpoint, folder, record):
        earlier_folder, earlier = found
        if earlier_folder != folder:
            record.continues = Path(os.path.relpath(earlier_folder, folder)).as_posix()
            record.resumes_after = min(step - 1, earlier.step)
    elif not (folder / FILE_NAME).exists():
        record.tags["resumed_from"] = checkpoint


def _record_that_saved(checkpoint: str, folder: Path, record: TrainingRecord) -> tuple[Path, TrainingRecord] | None:
    """Looks above the checkpoint, and in the latest version. With other hyperparameters, it is another training."""
    above = list(Path(checkpoint).resolve().parents[:3])
    versions = sorted(folder.parent.glob(f"*/{FILE_NAME}"), key=os.path.getmtime, reverse=True)
    settings = settings_of(redacted_params(record.derived_params))
    for other in dict.fromkeys([*above, *(file.parent for file in versions[:1])]):
        earlier = record_in(other)
        saved_it = earlier and (other in above or earlier.checkpoints == above[0].as_posix())
        if earlier and saved_it and not differing(settings, settings_of(earlier.derived_params)):
            return other, earlier
    return None


def _record(trainer: Any, module: Any) -> TrainingRecord:
    strategy = type(trainer.strategy).__name__.removesuffix("Strategy").lower()
    settings = {name: getattr(trainer, name, None) for name in _TRAINER_SETTINGS}
    checkpoints = getattr(trainer.checkpoint_callback, "dirpath", None)
    return TrainingRecord(
        framework="lightning",
        checkpoints=checkpoints and redacted_path(Path(checkpoints).resolve().as_posix()),
        started=time.time(),
        params=flatten(plain_data(settings), "trainer"),
        derived_params=flatten(plain_data(module.hparams)),  # hparams.yaml has them as given
        hardware=machine.hardware(
            trainer.strategy.root_device, trainer.world_size, trainer.num_devices, trainer.num_nodes
        ),
        software=machine.software(),
        sharding=Sharding(strategy=strategy, devices=trainer.world_size) if trainer.world_size > 1 else None,
    )
