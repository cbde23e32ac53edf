"""ms-swift: `logging.jsonl` and `args.json`."""

from __future__ import annotations

import numpy as np

from bridge.formats import trainer
from bridge.formats.folders import in_trainer_folder
from bridge.formats.framework import Document, Framework, SettingsFile, Table
from bridge.formats.spellings import positive, software
from bridge.model import Facts, Precision
from bridge.parsing.cells import whole
from bridge.parsing.files import File
from bridge.parsing.frames import Frame

_STEP = "global_step/max_steps"


def _rows(file: File, rows: Frame) -> Frame:
    """A row without the step is a summary, which repeats the history."""
    logged = rows.where(np.array([isinstance(cell, str) for cell in rows.cells(_STEP)], dtype=bool))
    steps = [whole(cell.partition("/")[0]) for cell in logged.cells(_STEP)]
    return logged.renamed(lambda key: None if key == _STEP else key).with_numbers(_STEP, np.array(steps, np.float64))


def _settings(file: File, settings: Document) -> Facts:
    # `training_args` is the repr of the object that training_args.bin holds.
    facts = trainer.argument_facts({k: v for k, v in settings.items() if k != "training_args"}, "ms-swift", rank=2)
    facts.hardware.world_size = positive(settings.get("global_world_size"))
    facts.software = software("ms-swift", settings.get("swift_version"))
    return facts


FRAMEWORK = Framework(
    table=Table(
        "ms-swift",
        fits=lambda file, columns: _STEP in columns,
        names=("logging.jsonl",),
        place=lambda file: in_trainer_folder(file) if "args.json" in file.folder.names else None,
        steps=(_STEP,),
        ignored=trainer.PROGRESS,
        precision=Precision(absolute=5e-9),
        prepare=_rows,
        chart=trainer.charted,
        finished=trainer.ends_with_closing_row,
    ),
    settings=SettingsFile(
        lambda file, settings: settings.keys() & {"swift_version", "tuner_backend"}, _settings, makes_run=True
    ),
)
