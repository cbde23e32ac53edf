"""A callback for PyTorch Lightning."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bridge.callbacks import machine
from bridge.callbacks.dying import exit_by_sigterm
from bridge.callbacks.plain_data import plain_data
from bridge.callbacks.record_file import Progress, record_in
from bridge.callbacks.recorder import Recorder, harmless
from bridge.formats.record import FILE_NAME, TrainingRecord
from bridge.model import Sharding
from bridge.model.job import JOB_TAG
from bridge.model.redaction import redacted_params, redacted_path
from bridge.model.settings import differing, settings_of
from bridge.parsing.files import is_url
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
_MOST_VERSIONS = 200


class _RecordingLogger(DummyLogger):
    """Passes values on to the record. Unlike a callback, a logger gets each with the step that other loggers write."""

    def __init__(self, callback: RunbridgeCallback, trainer: Any) -> None:
        super().__init__()
        self._callback, self._said, self._save_dir = callback, callback._said, trainer.default_root_dir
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
    """Writes `runbridge.json` into the training's log folder, and syncs that however fitting or a later test ends."""

    _has_fitted = _is_beginning = False

    def _attach(self, trainer: Any) -> None:
        if not any(isinstance(logger, _RecordingLogger) for logger in trainer.loggers):
            trainer.loggers = [*trainer.loggers, _RecordingLogger(self, trainer)]

    def _detach(self, trainer: Any) -> bool:
        others = [logger for logger in trainer.loggers if not isinstance(logger, _RecordingLogger)]
        attached, trainer.loggers = len(others) < len(trainer.loggers), others
        return attached

    @harmless
    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        self._has_fitted, self._is_beginning, self._terminated = True, trainer.is_global_zero, None
        if trainer.loggers:
            self._attach(trainer)

    @harmless
    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        """A trainer without a logger gets ours only now: until here, Lightning checks and does more if it has one."""
        self._attach(trainer)

    @harmless
    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        """Recording begins here and not in `on_fit_start`, as only now has a checkpoint been restored."""
        if self._is_beginning:
            self._is_beginning = False
            # Loggers count batches, where `global_step` counts the steps of every optimizer.
            step = getattr(trainer.fit_loop.epoch_loop, "_batches_that_stepped", trainer.global_step)
            record = _record(trainer, pl_module)
            folder = _folder_for(trainer, record, str(trainer.ckpt_path) if step and trainer.ckpt_path else None, step)
            self._begin(folder, record, step or None, pl_module)

    on_sanity_check_start = on_train_start

    @harmless
    def on_test_start(self, trainer: Any, pl_module: Any) -> None:
        if self._has_fitted:
            self._attach(trainer)

    @harmless
    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        if self._has_fitted and not trainer.sanity_checking:
            self._attach(trainer)

    @harmless
    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: Any) -> None:
        self._found_best(_best_checkpoint(trainer))
        self._saved()

    def _wind_up(self, trainer: Any) -> bool:
        """Detaches the logger and flushes the others. Returns False where this stage was not recorded."""
        if not (self._detach(trainer) or self._is_under_way):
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


def add_automatically(trainer: Any) -> None:
    """For `runbridge run`, as fitting begins. One from a module's `configure_callbacks` then takes its place."""
    if not any(isinstance(one, Recorder) for one in trainer.callbacks):
        trainer.callbacks.insert(0, RunbridgeCallback._automatic())


def _best_checkpoint(trainer: Any) -> str | None:
    """Skips a checkpoint callback that monitors nothing, as that calls its latest checkpoint the best."""
    monitoring = (one for one in trainer.checkpoint_callbacks if getattr(one, "monitor", None))
    return next((one.best_model_path for one in monitoring), None)


def _folder_for(trainer: Any, record: TrainingRecord, checkpoint: str | None, step: int) -> Path:
    """A logger begins a new `version_N` on each resume, so the record is also told which folder it continues."""
    folder, root = _log_folder(trainer), trainer.default_root_dir
    versions = folder.parent if folder else Path("." if is_url(root) else root, "lightning_logs").resolve()
    found = _record_that_saved(checkpoint, versions, record) if checkpoint else None
    if found:
        earlier_folder, earlier = found
        if folder and earlier_folder != folder:
            record.continues = Path(os.path.relpath(earlier_folder, folder)).as_posix()
            record.resumes_after = min(step - 1, Progress(earlier_folder, earlier).last_step)
        return folder or earlier_folder
    folder = folder or _new_version_in(versions)
    if checkpoint and not (folder / FILE_NAME).exists():
        record.tags["resumed_from"] = checkpoint
    return folder


def _log_folder(trainer: Any) -> Path | None:
    """The local folder that this training has to itself. The loggers of W&B and MLflow name one that all jobs share."""
    loggers = [logger for logger in trainer.loggers if not isinstance(logger, _RecordingLogger)]
    folders = [getattr(logger, "log_dir", None) for logger in loggers] if loggers else [trainer.default_root_dir]
    local = (Path(one).resolve() for one in folders if isinstance(one, str | Path) and not is_url(str(one)))
    return next((folder for folder in local if folder != Path.cwd()), None)


def _new_version_in(versions: Path) -> Path:
    versions.mkdir(parents=True, exist_ok=True)
    taken = (path.name.removeprefix("version_") for path in versions.glob("version_*"))
    for number in itertools.count(max((int(one) for one in taken if one.isdecimal()), default=-1) + 1):
        with contextlib.suppress(FileExistsError):  # another job was quicker
            (folder := versions / f"version_{number}").mkdir()
            break
    return folder


def _record_that_saved(checkpoint: str, versions: Path, record: TrainingRecord) -> tuple[Path, TrainingRecord] | None:
    """Looks above the checkpoint, and then in the versions. With other hyperparameters, it is another training."""
    above = [] if is_url(checkpoint) else list(Path(checkpoint).resolve().parents[:3])
    saved_in, name = _place_of(checkpoint).rpartition("/")[::2]
    latest_first = sorted(versions.glob(f"*/{FILE_NAME}"), key=os.path.getmtime, reverse=True)[:_MOST_VERSIONS]
    records = [
        (folder, one) for folder in (*above, *(file.parent for file in latest_first)) if (one := record_in(folder))
    ]
    if name.startswith("hpc_ckpt"):  # a requeue saves it apart from the others
        job = os.environ.get("SLURM_JOB_ID")
        candidates = sorted(records, key=lambda pair: pair[1].tags.get(JOB_TAG) != job)
    else:
        candidates = [pair for pair in records if pair[0] in above]
        candidates += [pair for pair in records if pair[1].checkpoints == saved_in][:1]
    settings = settings_of(redacted_params(record.derived_params))
    return next((pair for pair in candidates if not differing(settings, settings_of(pair[1].derived_params))), None)


def _place_of(path: str) -> str:
    return redacted_path(path.rstrip("/") if is_url(path) else Path(path).resolve().as_posix())


def _record(trainer: Any, module: Any) -> TrainingRecord:
    strategy = type(trainer.strategy).__name__.removesuffix("Strategy").lower()
    settings = {name: getattr(trainer, name, None) for name in _TRAINER_SETTINGS}
    checkpoints = getattr(trainer.checkpoint_callback, "dirpath", None)
    return TrainingRecord(
        framework="lightning",
        checkpoints=checkpoints and _place_of(str(checkpoints)),
        started=time.time(),
        params=flatten(plain_data(settings), "trainer"),
        derived_params=flatten(plain_data(module.hparams)),  # hparams.yaml has them as given
        hardware=machine.hardware(
            trainer.strategy.root_device, trainer.world_size, trainer.num_devices, trainer.num_nodes
        ),
        software=machine.software(),
        sharding=Sharding(strategy=strategy, devices=trainer.world_size) if trainer.world_size > 1 else None,
    )
