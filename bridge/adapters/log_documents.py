"""Logs that are one JSON document: lists side by side, or tables further down."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

from bridge.adapters import frameworks, log_labels, log_steps
from bridge.adapters.framework import Table
from bridge.adapters.log_evidence import Evidence, flattened
from bridge.adapters.log_rows import columns_of
from bridge.adapters.log_trainings import GENERIC, read_trainings
from bridge.adapters.sidecar_contents import recorded_settings
from bridge.model import Facts
from bridge.parsing import hints
from bridge.parsing.cells import number
from bridge.parsing.columns import to_columns
from bridge.parsing.files import File
from bridge.parsing.frames import Frame
from bridge.parsing.nested_tables import NestedTable, tables_in

_JUDGED_ROWS = 200


def table_of(file: File, columns: list[str], released: bool = False) -> Table:
    known = (table for table in frameworks.TABLES if table.in_release_1 or not released)
    return next((table for table in known if table.fits(file, columns)), GENERIC)


def logs_in(file: File, document: Any) -> list[NestedTable]:
    """Once one of its tables is a log, so is any other that has measurements and nothing of a data set."""
    judged = [(table, _evidence(file, table)) for table in tables_in(document) if not _is_of_settings(table)]
    if not any(evidence.is_log() for _, evidence in judged):
        return []
    return [table for table, evidence in judged if evidence.is_log() or evidence.may_go_with_a_log()]


def _is_of_settings(table: NestedTable) -> bool:
    return any(hints.has(name, hints.SETTINGS) and not hints.own_words(name) for name in table.path)


def _evidence(file: File, table: NestedTable) -> Evidence:
    rows = flattened(table.rows[:_JUDGED_ROWS])
    return Evidence(" ".join([file.stem, *table.path]), _prefixed(rows, _telling(table.path)))


def _telling(path: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(
        name
        for name in path
        if hints.own_words(name) or hints.is_measure(name) or name.lower() in hints.SPLITS or hints.is_evaluation(name)
    )


def _prefixed(rows: list[dict[str, Any]], path: tuple[str, ...]) -> list[dict[str, Any]]:
    if not path:
        return rows
    shared = [
        name for name in columns_of(rows) if log_steps.is_counter(name) or name in ("index", "wall_time", "timestamp")
    ]
    names = {
        key: key if key in shared else log_labels.with_prefix(f"{'/'.join(path)}/", key) for key in columns_of(rows)
    }
    return [{names[key]: value for key, value in row.items() if key} for row in rows]


def read_log(file: File, document: Any) -> Facts | None:
    """None where the document holds no log."""
    tables = [table._replace(path=_telling(table.path)) for table in logs_in(file, document)]
    if not tables:
        return None
    trainings: dict[str | None, list[Facts]] = defaultdict(list)
    trials = _trials(tables)
    for path, rows in tables:
        trial = path[0] if path and path[0] in trials else None
        rows = _prefixed(rows, path[bool(trial) :])
        trainings[trial].append(read_trainings(Frame.of(rows), table_of(file, columns_of(rows))))
    *earlier, last = (one for trial, parts in trainings.items() for one in _together(parts, trial))
    last.earlier = earlier
    if isinstance(document, dict):
        for facts in (*earlier, last):
            facts.params, facts.rank = recorded_settings(document), -1
        scores = {key: value for key, value in document.items() if type(value) is float and hints.is_measure(key)}
        last.scores += to_columns(
            [{key: number(value) for key, value in scores.items() if key not in last.params}], [0]
        ).series
    return last


def _trials(tables: list[NestedTable]) -> set[str]:
    """The names at the top that each stand for a training: they hold the same things, and are no splits or metrics."""
    held = defaultdict(list)
    for path, rows in tables:
        columns = columns_of(rows[:1])
        if (
            path
            and hints.own_words(path[0])
            and not hints.is_measure(path[0])
            and not any(map(log_labels.is_value_column, columns))
        ):
            held[path[0]].append((path[1:], *columns))
    alike = Counter(map(tuple, held.values()))
    splits = {name for name in held if hints.split_in(name) and not hints.is_one_of_several(name)}
    return {
        name
        for name, things in held.items()
        if alike[tuple(things)] > 1
        or hints.is_one_of_several(name)
        or len(held) == len({table.path[:1] for table in tables}) == 1
    } - splits


def _together(parts: list[Facts], trial: str | None) -> list[Facts]:
    """The tables of one training as one, after any earlier trainings that they hold."""
    whole = parts[0]
    earlier, whole.earlier = [one for part in parts for one in part.earlier], []
    for part in parts[1:]:
        taken = {series.key for series in whole.series}
        for series in part.series:
            key = f"{series.step_key}/{series.key}" if series.key in taken else series.key
            whole.series.append(series.but(key=key, chart_key=key) if key != series.key else series)
        whole.abandoned += part.abandoned
        whole.warnings += part.warnings
        whole.notes += part.notes
    whole.trial = ", ".join(filter(None, (trial, whole.trial))) or None
    return [*earlier, whole]
