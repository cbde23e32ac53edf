"""YOLOv5: `results.csv` and an event file with the same keys, by epoch from 0; `opt.yaml` and `hyp.yaml`."""

from __future__ import annotations

from bridge.adapters import Refusal
from bridge.formats.framework import Document, EventFiles, Framework, SettingsFile, Table, with_step_key
from bridge.formats.spellings import batch_size_tag, comparison_tags, positive
from bridge.model import Facts, Precision
from bridge.parsing.files import File
from bridge.parsing.flatten import flatten


def _settings(file: File, settings: Document) -> Facts:
    params = flatten(settings)
    tags = comparison_tags(params, base_model=("weights", "cfg"), dataset=("data",))
    batch = positive(params.get("total_batch_size")) or positive(params.get("batch_size"))
    return Facts(format="yolov5", params=params, tags=tags | batch_size_tag(batch))


FRAMEWORK = Framework(
    table=Table(
        "yolov5",
        fits=lambda file, columns: "epoch" in columns and {"x/lr0", "metrics/mAP_0.5"}.intersection(columns),
        names=("evolve.csv",),
        place=lambda file: Refusal("it has a row for each training of a search"),
        steps=("epoch",),
        precision=Precision(relative=5e-5),  # %.5g
    ),
    settings=SettingsFile(
        lambda file, settings: file.name == "opt.yaml" and "hyp.yaml" in file.folder.names, _settings
    ),
    events=EventFiles(
        fits=lambda file, events: {"opt.yaml", "hyp.yaml"} <= file.folder.names,
        adapt=lambda facts, events: with_step_key(facts, lambda series: "epoch"),
    ),
)
