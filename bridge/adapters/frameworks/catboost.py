"""CatBoost: `catboost_training.json`, which the TSV and event files in its folder repeat."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any

from bridge.adapters.base import Adapter, Claim, Refusal
from bridge.adapters.framework import Document, EventFiles, Framework, Table
from bridge.errors import FormatError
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
        by_fold: dict[str | None, dict[int, Row]] = defaultdict(lambda: defaultdict(dict))
        metrics = _metrics_of_sets(meta)
        for row in map(fields_of, iterations):
            step = whole(row.get("iteration"))
            for name in (name for name in metrics if isinstance(row.get(name), list) and step is not None):
                fold = _FOLD.fullmatch(name)
                keys = (f"{fold[2] if fold else name}/{metric}" for metric in metrics[name])
                by_fold[fold and f"fold={fold[1]}"][step or 0].update(zip(keys, row[name], strict=False))
        *earlier, last = [
            Facts(format=FORMAT, trial=fold, series=[one.but(step_key="iteration") for one in history])
            for fold, rows in by_fold.items()
            for history in [to_columns(list(rows.values()), list(rows)).series]
        ] or [Facts(format=FORMAT, makes_run=False)]
        last.earlier, last.runtime = earlier, number(fields_of(iterations and iterations[-1]).get("passed_time"))
        return last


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
