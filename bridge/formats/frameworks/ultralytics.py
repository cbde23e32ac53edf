"""Ultralytics: `results.csv`, `args.yaml` and an event file, all by epoch."""

from __future__ import annotations

import re

from bridge.adapters import Claim, Role
from bridge.formats.folders import in_trainer_folder
from bridge.formats.framework import Document, EventFiles, Framework, SettingsFile, Table, with_step_key
from bridge.formats.spellings import batch_size_tag, comparison_tags, positive
from bridge.model import Facts, Hardware, Precision
from bridge.parsing.files import File
from bridge.parsing.flatten import flatten

_LOG, _ARGUMENTS = "results.csv", "args.yaml"


def _is_its_log(file: File) -> bool:
    return file.name == _LOG and _ARGUMENTS in file.folder.names


def _settings(file: File, settings: Document) -> Facts:
    params = flatten(settings)
    tags = comparison_tags(params, base_model=("model",), dataset=("data",))
    tags |= batch_size_tag(positive(params.get("batch")))
    device = str(params.get("device")).lower()
    gpus = re.findall(r"\d+", device) if re.fullmatch(r"(cuda:)?[\d,\[\]' ]+", device) else []
    kind = "gpu" if gpus else device if device in ("cpu", "mps") else None
    hardware = Hardware(accelerator=kind, gpu_count=len(gpus) or None)
    return Facts(format="ultralytics", rank=1, params=params, tags=tags, hardware=hardware)


FRAMEWORK = Framework(
    table=Table(
        "ultralytics",
        fits=lambda file, columns: "lr/pg0" in columns or (_is_its_log(file) and "epoch" in columns),
        names=(_LOG,),
        place=lambda file: in_trainer_folder(file) if _is_its_log(file) else None,
        steps=("epoch",),
        precision=Precision(relative=5e-5),
    ),
    settings=SettingsFile(
        fits=lambda file, settings: "imgsz" in settings and "task" in settings,
        read=_settings,
        makes_run=True,
        place=lambda file: Claim(file.folder.path, Role.JOB) if file.name == _ARGUMENTS else None,
    ),
    events=EventFiles(
        fits=lambda file, events: _ARGUMENTS in file.folder.names,
        adapt=lambda facts, events: with_step_key(facts, lambda series: "epoch"),
    ),
    job_files=(_ARGUMENTS, _LOG),
    other_files=("predictions.json",),
)
