"""DVCLive: a TSV file for each metric, whose path below `plots/metrics` or `scalars` is its name."""

from __future__ import annotations

import re

from bridge.adapters import Claim
from bridge.formats.framework import Framework, Table
from bridge.parsing.files import File
from bridge.parsing.frames import Frame

_METRICS = re.compile(r"(?P<root>.*)/(plots/metrics|scalars)/(?P<key>.+)\.tsv")


def _place(file: File) -> Claim | None:
    found = _METRICS.fullmatch(file.path)
    return found and Claim(file.path, within=found["root"])


def _rows(file: File, rows: Frame) -> Frame:
    """From version 2 on, the value's column has only the end of its name."""
    found = _METRICS.fullmatch(file.path)
    whole_name = {file.stem: found["key"]} if found else {}
    return rows.renamed(lambda key: whole_name.get(key, key))


FRAMEWORK = Framework(
    table=Table(
        "dvclive",
        fits=lambda file, columns: "step" in columns and _METRICS.fullmatch(file.path),
        names=("*.tsv",),
        place=_place,
        steps=("step",),
        prepare=_rows,
    ),
    other_files=("dvc.yaml",),
)
