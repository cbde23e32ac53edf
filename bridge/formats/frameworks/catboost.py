"""CatBoost: `catboost_training.json`, which the TSV and event files in its folder repeat."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any

from bridge.adapters import Adapter, Claim, Refusal
from bridge.errors import FormatError
from bridge.formats.framework import Document, EventFiles, Framework, Table
from bridge.model import Facts
from bridge.parsing import jsons, limits
from bridge.parsing.cells import Row, number, whole
from bridge.parsing.columns import to_columns
from bridge.parsing.files import File
from bridge.parsing.frames import Frame
from bridge.parsing.inert import fields_of

FORMAT = "catboost"
_LOG = "catboost_training.json"
_FOLD = re.compile(r"fold_(\d+)_(.+)")
_REPEATS = Refusal(f"the same rows are read from {_LOG}")


class CatBoost(Adapter):
    patterns = (_LOG,)

    def claim(self, file: File) -> Claim | None:
        return Claim(file.folder.path)

    def read(self, file: File) -> Facts:
        document = jsons.load_object(file, limits.LOG_BYTES)
        meta, iterations = fields_of(document.get("meta")), document.get("iterations")
        if not isinstance(iterations, list):
            raise FormatError("not CatBoost's log: it has no `iterations` list")
        folds = [_facts(fold, rows) for fold, rows in _rows_by_fold(iterations, _metrics_of_sets(meta)).items()]
        *earlier, last = folds or [Facts(format=FORMAT, makes_run=False)]
        last.earlier, last.runtime = earlier, number(fields_of(iterations and iterations[-1]).get("passed_time"))
        return last


def _rows_by_fold(iterations: list[Any], metrics: dict[str, list[str]]) -> dict[str | None, dict[int, Row]]:
    """Each fold's rows by step. Without cross-validation, the only fold is None."""
    by_fold: dict[str | None, dict[int, Row]] = defaultdict(lambda: defaultdict(dict))
    for row in map(fields_of, iterations):
        step = whole(row.get("iteration"))
        for name in metrics:
            if step is not None and isinstance(row.get(name), list):
                fold = _FOLD.fullmatch(name)
                keys = (f"{fold[2] if fold else name}/{metric}" for metric in metrics[name])
                by_fold[fold and f"fold={fold[1]}"][step].update(zip(keys, row[name], strict=False))
    return by_fold


def _facts(fold: str | None, rows: dict[int, Row]) -> Facts:
    history = to_columns(list(rows.values()), list(rows)).series
    return Facts(format=FORMAT, trial=fold, series=[series.but(step_key="iteration") for series in history])


def _metrics_of_sets(meta: Document) -> dict[str, list[str]]:
    def listed_in(key: str) -> list[Any]:
        return meta[key] if isinstance(meta.get(key), list) else []

    return {
        str(name): [str(fields_of(metric).get("name")) for metric in listed_in(f"{kind}_metrics")]
        for kind in ("learn", "test")
        for name in listed_in(f"{kind}_sets")
    }


def _place(file: File) -> Claim | Refusal | None:
    if _LOG in file.folder.names:
        return _REPEATS
    return Refusal("it holds only times") if file.name == "time_left.tsv" else Claim(file.path, within=file.folder.path)


def _rows(file: File, rows: Frame) -> Frame:
    split = file.stem.removesuffix("_error")
    return rows.renamed(lambda key: key if key == "iter" else f"{split}/{key}")


FRAMEWORK = Framework(
    table=Table(
        FORMAT,
        fits=lambda file, columns: file.name.endswith("_error.tsv") and "iter" in columns,
        names=("learn_error.tsv", "test_error.tsv", "time_left.tsv"),
        place=_place,
        steps=("iter",),
        prepare=_rows,
    ),
    events=EventFiles(
        refuse=lambda file: _REPEATS if _LOG in file.folder.parent.names else None,
        is_part=lambda folder: "learn_error.tsv" in folder.parent.names or folder.parent.name == "catboost_info",
    ),
)
