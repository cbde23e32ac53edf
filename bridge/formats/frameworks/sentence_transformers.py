"""sentence-transformers: a CSV file for each evaluator, in the model's `eval` folder."""

from __future__ import annotations

import re

from bridge.adapters import Claim
from bridge.formats.framework import Framework, Table
from bridge.parsing.files import File

_RESULTS = re.compile(r"(.+?)(?:_evaluation|Evaluator)_?(.*?)_?results.*\.csv")


def _place(file: File) -> Claim | None:
    folder = file.folder.parent if file.folder.name == "eval" else file.folder
    is_model = not folder.names.isdisjoint({"config_sentence_transformers.json", "modules.json"})
    known = _RESULTS.fullmatch(file.name) and (is_model or file.folder.name == "eval")
    return Claim(file.path, within=folder.path) if known else None


def _evaluator(file: File) -> str | None:
    found = _RESULTS.fullmatch(file.name)
    return found and (found[2] or found[1])


FRAMEWORK = Framework(
    # Before version 3, `steps` starts again with each epoch, and -1 is its end.
    table=Table(
        "sentence-transformers",
        fits=lambda file, columns: {"epoch", "steps"} <= set(columns) and _RESULTS.fullmatch(file.name),
        names=("*results*.csv",),
        place=_place,
        steps=("steps",),
        first_epoch=0,
        part=_evaluator,
    ),
    other_files=("config_sentence_transformers.json", "modules.json"),
)
