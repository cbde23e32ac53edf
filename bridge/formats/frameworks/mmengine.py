"""MMEngine: `vis_data/scalars.json`, beside a twin that is named after the time."""

from __future__ import annotations

import numpy as np

from bridge.adapters import Claim, Refusal
from bridge.formats.events.decoder import Events
from bridge.formats.framework import EventFiles, Framework, Table
from bridge.model import Facts
from bridge.parsing.files import File
from bridge.parsing.frames import Frame

_FOLDER, _LOG = "vis_data", "scalars.json"
_TIMERS = ("time", "data_time")


def _place(file: File) -> Claim | Refusal | None:
    if file.folder.name != _FOLDER or _LOG not in file.folder.names:
        return None
    return Claim(file.folder.parent.path) if file.name == _LOG else Refusal(f"the same rows are read from {_LOG}")


def _rows(file: File, rows: Frame) -> Frame:
    """A validation row has its epoch under `step`, and timers named like the training's."""
    trains = rows.has("iter", "epoch").astype(np.int64)
    renamed = {"step": "epoch", **{timer: f"val/{timer}" for timer in _TIMERS}}
    return rows.renamed_by_group(trains, lambda is_training, key: key if is_training else renamed.get(key, key))


def _without_timers(facts: Facts, events: Events) -> Facts:
    """The event file mixes two axes under one tag, where the log tells them apart."""
    facts.series = [series for series in facts.series if series.key not in _TIMERS]
    return facts


FRAMEWORK = Framework(
    table=Table(
        "mmengine",
        fits=lambda file, columns: file.name == _LOG and "step" in columns,
        names=(_LOG, "[0-9]*_[0-9]*.json"),
        place=_place,
        steps=("step", "epoch"),
        ignored=frozenset({"iter"}),
        prepare=_rows,
    ),
    events=EventFiles(lambda file, events: _LOG in file.folder.names, _without_timers),
    log_folders=(_FOLDER,),
)
