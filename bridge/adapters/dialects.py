"""What sets one framework's log table apart from another's."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from bridge.adapters import trainer
from bridge.model import Precision, Series
from bridge.model.series import EXACT
from bridge.parsing.columns import Row, whole
from bridge.parsing.files import File, Folder

LIGHTNING_STEP = "trainer/global_step"
MMENGINE_TIMERS = ("time", "data_time")
STEP_COLUMNS = (
    *("global_step", "train/global_step", LIGHTNING_STEP, "global_step/max_steps", "current_steps"),
    *("training_iteration", "step", "steps", "_step", "train_step", "iteration", "iter", "epoch", "epochs"),
)
_PROGRESS = frozenset({"total_steps", "percentage", "elapsed_time", "remaining_time"})
_RAY_BOOKKEEPING = frozenset({"config", "pid", "date", "done", "hostname", "node_ip", "trial_id", "experiment_id"})


def column_name(name: str) -> str:
    """`global_step` for `Global Step`."""
    return "_".join(name.lower().split())


def is_lightning_folder(folder: Folder) -> bool:
    return "hparams.yaml" in folder.names or bool(re.fullmatch(r"version_\d+", folder.name))


@dataclass(frozen=True)
class Dialect:
    format: str
    steps: tuple[str, ...] = STEP_COLUMNS
    """A row's step is in the first of these columns that it has."""
    ignored: frozenset[str] = frozenset()
    separator: str = "."
    """Joins the keys of nested objects."""
    precision: Precision = EXACT
    prepare: Callable[[Row], Row] = field(default=lambda row: row)
    chart: Callable[[Series], Series] = field(default=lambda series: series)
    finished: Callable[[list[Row]], bool | None] = field(default=lambda rows: None)


def _llamafactory_row(row: Row) -> Row:
    if row.keys() <= _PROGRESS | {"current_steps", "epoch"}:
        return {}  # progress alone, as a prediction logs it
    return {"learning_rate" if key == "lr" else key: value for key, value in row.items()}


def _llamafactory_finished(rows: list[Row]) -> bool | None:
    if not any(map(_llamafactory_row, rows)):
        return None
    return rows[-1].get("current_steps") == rows[-1].get("total_steps")


def _swift_row(row: Row) -> Row:
    progress = row.get("global_step/max_steps")
    if not isinstance(progress, str):
        return {}  # a summary, which repeats the history
    return row | {"global_step/max_steps": whole(progress.partition("/")[0])}


def _has_closing_row(rows: list[Row]) -> bool:
    return next(("train_runtime" in row for row in reversed(rows) if row.keys() & {"loss", "train_runtime"}), False)


def _mmengine_row(row: Row) -> Row:
    """A validation row has its epoch under `step`, and timers named like the training's."""
    if "iter" in row or "epoch" in row:
        return row
    renamed = {"step": "epoch", **{timer: f"val/{timer}" for timer in MMENGINE_TIMERS}}
    return {renamed.get(key, key): value for key, value in row.items()}


def _ray_row(row: Row) -> Row:
    return {key: value for key, value in row.items() if not key.startswith("config/")}


def _keras_chart(series: Series) -> Series:
    return series.but(chart_key=f"epoch/{series.key}", step_key="epoch/epoch")


GENERIC = Dialect("table")
_TRAINER = Dialect("huggingface", ("step",), chart=trainer.charted, finished=_has_closing_row)
_LLAMAFACTORY = Dialect(
    "llamafactory",
    ("current_steps",),
    _PROGRESS,
    prepare=_llamafactory_row,
    chart=trainer.charted,
    finished=_llamafactory_finished,
)
_SWIFT = Dialect(
    "ms-swift",
    ("global_step/max_steps",),
    _PROGRESS,
    precision=Precision(absolute=5e-9),
    prepare=_swift_row,
    chart=trainer.charted,
    finished=_has_closing_row,
)
_LIGHTNING = Dialect("lightning", ("step",), chart=lambda series: series.but(step_key=LIGHTNING_STEP))
_KERAS = Dialect("keras", ("epoch",), chart=_keras_chart)
_ULTRALYTICS = Dialect("ultralytics", ("epoch",), precision=Precision(relative=5e-5))
_MMENGINE = Dialect("mmengine", ("step", "epoch"), frozenset({"iter"}), prepare=_mmengine_row)
_RAY = Dialect(
    "ray-tune",
    ("training_iteration",),
    _RAY_BOOKKEEPING,
    separator="/",
    prepare=_ray_row,
    finished=lambda rows: str(rows[-1].get("done")).lower() == "true",
)


def dialect_of(file: File, columns: list[str]) -> Dialect:
    """By the columns where they tell, else by the file's name and place."""
    by_column = {"current_steps": _LLAMAFACTORY, "global_step/max_steps": _SWIFT, "training_iteration": _RAY}
    for column, dialect in by_column.items():
        if column in columns:
            return dialect
    if file.name == "log_history.json":
        return _TRAINER
    if file.name == "scalars.json":
        return _MMENGINE
    if file.name == "metrics.csv" and is_lightning_folder(file.folder):
        return _LIGHTNING
    if "lr/pg0" in columns or (file.name == "results.csv" and "args.yaml" in file.folder.names):
        return _ULTRALYTICS
    steps = [column for column in columns if column_name(column) in STEP_COLUMNS]
    keras = steps == ["epoch"] and "loss" in columns and file.suffix not in (".json", ".jsonl")
    return _KERAS if keras else GENERIC
