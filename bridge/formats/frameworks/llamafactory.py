"""LLaMA-Factory: `trainer_log.jsonl`, and the YAML file that started the job."""

from __future__ import annotations

from bridge.formats import trainer
from bridge.formats.folders import in_trainer_folder
from bridge.formats.framework import Document, Framework, SettingsFile, Table
from bridge.model import Facts
from bridge.parsing.files import File
from bridge.parsing.frames import Frame


def _training_rows(rows: Frame) -> Frame:
    """A prediction logs its progress alone."""
    logged = rows.has(*rows.columns.keys() - trainer.PROGRESS - {"current_steps", "epoch"})
    return rows.where(logged).renamed(lambda key: "learning_rate" if key == "lr" else key)


def _finished(rows: Frame) -> bool | None:
    last = rows.row(-1)
    return last.get("current_steps") == last.get("total_steps") if _training_rows(rows) else None


def _settings(file: File, settings: Document) -> Facts:
    return trainer.argument_facts(settings, "llamafactory", rank=2).model_copy(update={"alternative": True})


FRAMEWORK = Framework(
    table=Table(
        "llamafactory",
        fits=lambda file, columns: "current_steps" in columns,
        names=("trainer_log.jsonl",),
        place=in_trainer_folder,
        steps=("current_steps",),
        ignored=trainer.PROGRESS,
        prepare=lambda file, rows: _training_rows(rows),
        chart=trainer.charted,
        finished=_finished,
    ),
    settings=SettingsFile(
        lambda file, settings: "finetuning_type" in settings,
        _settings,
        marker=r"^finetuning_type\s*:",
        makes_run=True,
    ),
)
