"""scikit-learn's `cv_results_`, saved as a table or a dict. Each row is a trial of a search."""

from __future__ import annotations

from bridge.formats.framework import Framework, Table
from bridge.formats.tables.trainings import as_param
from bridge.model import Facts
from bridge.parsing import limits
from bridge.parsing.columns import to_columns
from bridge.parsing.files import File
from bridge.parsing.frames import Frame

FORMAT = "scikit-learn"
_PARAM = "param_"


def _fits(file: File, columns: list[str]) -> bool:
    return any(name.startswith("mean_test_") for name in columns) and any(name.startswith(_PARAM) for name in columns)


def _trials(file: File, rows: Frame) -> list[Facts]:
    limits.check(len(rows), limits.TRIALS, "trials in a table")
    trials = []
    for number, row in enumerate(rows.as_rows()):
        params = {
            key.removeprefix(_PARAM): as_param(value)
            for key, value in row.items()
            if key.startswith(_PARAM) and isinstance(value, str | int | float)
        }
        scores = {key: value for key, value in row.items() if key.startswith(("mean_", "std_", "rank_", "split"))}
        series = to_columns([scores], [0]).series
        trials.append(Facts(format=FORMAT, series=series, params=params, trial=f"trial={number}", search=file.path))
    return trials


FRAMEWORK = Framework(table=Table(FORMAT, _fits, trials=_trials))
