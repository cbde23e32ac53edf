"""Columns that say what a row is about: which split, which metric, or which of several trainings."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from bridge.formats.tables.rows import column_name, columns_named, columns_of
from bridge.formats.tables.steps import is_counter
from bridge.parsing import hints
from bridge.parsing.cells import Row, number
from bridge.parsing.frames import Frame, Label

_SPLIT_COLUMNS = ("split", "phase", "mode", "subset")
_VALUE_COLUMNS = frozenset({"value", "values"})
_WORDS_FOR_A_TRAINING = hints.TRIALS | frozenset(
    {"model", "experiment", "exp", "method", "algorithm", "algo", "variant", "config", "arch", "optimizer", "name"}
)
_MOST_LABELS = 100


def is_value_column(name: str) -> bool:
    return name.lower() in _VALUE_COLUMNS


def _cells(rows: list[Row], column: str) -> list[Any]:
    return [cell for row in rows if isinstance(cell := row.get(column), str | int | float)]


def split_columns(rows: list[Row], columns: list[str]) -> list[str]:
    """The columns that say what a row measures: a split, or the metric whose number is under `value`.

    `rows` are the log's first, and `columns` all that it has.
    """
    found = columns_named(_SPLIT_COLUMNS, columns)
    texts = {name: cells for name in columns if (cells := _cells(rows[:20], name)) and number(cells[0]) is None}
    found += [name for name, cells in texts.items() if all(str(cell).lower() in hints.SPLITS for cell in cells)]
    if any(map(is_value_column, columns)):
        found += [name for name in texts if column_name(name) in ("metric", "name", "tag", "key", "metric_name")]
    return list(dict.fromkeys(found))


def names_a_training(column: str) -> bool:
    """As the columns `seed` and `model` do."""
    return hints.has(column, _WORDS_FOR_A_TRAINING) and not hints.is_measure(column) and len(hints.words(column)) < 3


def interleaved_by(rows: list[Row], counters: list[str]) -> str | None:
    """The column that tells apart the rows which follow each other at one step, if there is one."""
    positions = [tuple(str(row.get(name)) for name in counters) for row in rows]
    if len(positions) < 2 or positions[0] != positions[1]:
        return None
    for column in columns_of(rows):
        cells = _cells(rows, column)
        has_few_values = (
            1 < len(set(cells)) <= min(_MOST_LABELS, len(cells) / 2 + names_a_training(column) * len(cells))
        )
        may_be_a_label = not is_counter(column) and not hints.is_measure(column) and len(cells) == len(rows)
        if has_few_values and may_be_a_label and len(set(zip(positions, cells, strict=True))) == len(rows):
            return column
    return None


def trial_columns(rows: Frame, counters: list[str]) -> list[str]:
    """The columns for each of whose values the steps begin anew. A name that changes with a resume is not one."""
    return [column for column in filter(names_a_training, rows.names) if _separates_trials(rows, column, counters)]


def _separates_trials(rows: Frame, column: str, counters: list[str]) -> bool:
    if column_name(column) == "fold":
        return True
    values, groups = rows.groups([column])
    firsts = np.unique(groups, return_index=True)[1][[value is not None for (value,) in values]]
    if not 1 < len(firsts) <= len(rows) / 2:
        return False
    beginnings = [[row.get(name) for name in counters] for row in rows.take(firsts).as_rows()]
    return all(one == beginnings[0] for one in beginnings)


def by_trial(rows: Frame, columns: list[str]) -> dict[tuple[Label, ...], Frame]:
    """The rows for each combination of values, without those columns."""
    if not columns:
        return {(): rows}
    values, groups = rows.groups(columns)
    return dict(zip(values, rows.renamed(lambda key: None if key in columns else key).by_group(groups), strict=True))


def labelled(rows: Frame, labels: list[str], shared: Collection[str | None]) -> Frame:
    """Rows that say `split=val` log the same keys as those that say `split=train`, so the label goes into the key."""
    if not labels:
        return rows
    values, groups = rows.groups(labels)
    prefixes = ["".join(map(_as_prefix, labels, one)) for one in values]

    def name(group: int, key: str) -> str | None:
        return None if key in labels else key if key in shared else with_prefix(prefixes[group], key)

    return rows.renamed_by_group(groups, name)


def _as_prefix(label: str, value: Label) -> str:
    return "" if value is None else f"{value}/" if isinstance(value, str) else f"{label}_{value:g}/"


def with_prefix(prefix: str, key: str) -> str:
    return prefix[:-1] if prefix and is_value_column(key) else prefix + key
