"""Logs that are one JSON document: lists side by side, or tables further down."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

from bridge.adapters import Refusal
from bridge.formats import frameworks
from bridge.formats.framework import Table
from bridge.formats.settings_or_scores import recorded_settings
from bridge.formats.tables.evidence import JUDGED_ROWS, Evidence, flattened, runs_like_a_curve
from bridge.formats.tables.labels import is_value_column, with_prefix
from bridge.formats.tables.rows import columns_of
from bridge.formats.tables.steps import is_counter, numbers_in
from bridge.formats.tables.trainings import GENERIC, of_several, read_trainings
from bridge.model import Facts
from bridge.parsing import hints
from bridge.parsing.columns import to_columns
from bridge.parsing.files import File
from bridge.parsing.frames import Frame
from bridge.parsing.nested_tables import NestedTable, tables_in

_POSITION_COLUMNS = ("index", "wall_time", "timestamp")
_FEWEST_ROUNDS = 5


def table_of(file: File, columns: list[str]) -> Table:
    """The framework whose table this is, or GENERIC."""
    return next((table for table in frameworks.TABLES if table.fits(file, columns)), GENERIC)


def logs_in(file: File, document: Any, must_be_sure: bool = False) -> list[NestedTable]:
    """The document's tables that are logs. Once one is, the others need only pass a weaker test."""
    judged = [(table, _evidence(file, table)) for table in tables_in(document) if not _holds_settings(table)]
    if searches := [table for table, evidence in judged if table_of(file, evidence.columns).trials]:
        return searches[:1]
    if _are_curves_of_sets(tables := [table for table, _ in judged]):
        return tables
    if not any(evidence.is_surely_a_log() if must_be_sure else evidence.is_log() for _, evidence in judged):
        return [table for table, evidence in judged if file.included and evidence.measured and len(table.rows) > 1]
    return [table for table, evidence in judged if evidence.is_log() or evidence.may_go_with_a_log()]


def _are_curves_of_sets(tables: list[NestedTable]) -> bool:
    """As a booster's `evals_result` has, whatever its metrics are called: for each set the same curves, equally long.

    A curve over thresholds, such as a ROC curve, has another length for each set.
    """
    if not tables or not all(len(table.path) == 1 and hints.split_in(table.path[0]) for table in tables):
        return False
    shapes = {(len(table.rows), *columns_of(table.rows[:1])) for table in tables}
    is_a_numbered_set = tables[0].path[0].rpartition("_")[2].isdecimal()
    if len(shapes) > 1 or len(tables[0].rows) < _FEWEST_ROUNDS or not (len(tables) > 1 or is_a_numbered_set):
        return False
    rows = tables[0].rows[:JUDGED_ROWS]
    return all(runs_like_a_curve(numbers_in(rows, name)) for name in columns_of(rows))


def refusal_of(file: File, document: Any) -> Refusal | None:
    """For a document without a log."""
    tables = (table for table in tables_in(document) if len(table.rows) > 2 and not _holds_settings(table))
    return next(filter(None, (_evidence(file, table).refusal() for table in tables)), None)


def _holds_settings(table: NestedTable) -> bool:
    return any(hints.has(name, hints.SETTINGS) and not hints.own_words(name) for name in table.path)


def _evidence(file: File, table: NestedTable) -> Evidence:
    rows = flattened(table.rows[:JUDGED_ROWS])
    return Evidence(" ".join([file.stem, *table.path]), _prefixed(rows, _meaningful(table.path)))


def _meaningful(path: tuple[str, ...]) -> tuple[str, ...]:
    """Drops the keys that only say what kind of thing follows, as `history` does."""
    return tuple(
        name
        for name in path
        if hints.own_words(name) or hints.is_measure(name) or name.lower() in hints.SPLITS or hints.is_evaluation(name)
    )


def _prefixed(rows: list[dict[str, Any]], path: tuple[str, ...]) -> list[dict[str, Any]]:
    """Puts the path before each key, except those that give a row's step or time."""
    if not path:
        return rows
    prefix = f"{'/'.join(path)}/"
    names = {
        key: key if is_counter(key) or key in _POSITION_COLUMNS else with_prefix(prefix, key)
        for key in columns_of(rows)
    }
    return [{names[key]: value for key, value in row.items() if key} for row in rows]


def read_log(file: File, document: Any, is_known_to_be_one: bool = False) -> Facts | None:
    """None where the document holds no log."""
    found = tables_in(document) if is_known_to_be_one else logs_in(file, document)
    tables = [table._replace(path=_meaningful(table.path)) for table in found]
    if not tables:
        return None
    if read_trials := table_of(file, columns_of(tables[0].rows)).trials:
        return of_several(read_trials(file, Frame.of(tables[0].rows)))
    trainings: dict[str | None, list[Facts]] = defaultdict(list)
    trials = _trials(tables)
    for path, rows in tables:
        trial = path[0] if path and path[0] in trials else None
        rows = _prefixed(rows, path[1:] if trial else path)
        trainings[trial].append(read_trainings(Frame.of(rows), table_of(file, columns_of(rows))))
    last = of_several([one for trial, parts in trainings.items() for one in _merged(parts, trial)])
    if isinstance(document, dict):
        for facts in (*last.earlier, last):
            own = document.get((facts.trial or "").partition(", ")[0])
            facts.params = recorded_settings(document) | (recorded_settings(own) if isinstance(own, dict) else {})
            facts.rank = -1
        measures = {key: value for key, value in document.items() if type(value) is float and hints.is_measure(key)}
        scores = {key: value for key, value in measures.items() if key not in last.params}
        last.scores += to_columns([scores], [0]).series
    return last


def _trials(tables: list[NestedTable]) -> set[str]:
    """The top-level keys that each stand for a training, and not for a split or a metric."""
    contents = defaultdict(list)
    for path, rows in tables:
        columns = columns_of(rows[:1])
        is_a_name = path and hints.own_words(path[0]) and not hints.is_measure(path[0])
        if is_a_name and not any(map(is_value_column, columns)):
            contents[path[0]].append((path[1:], *columns))
    alike = Counter(map(tuple, contents.values()))
    is_the_only_key = len(contents) == len({table.path[:1] for table in tables}) == 1
    return {
        name
        for name, held in contents.items()
        if hints.is_one_of_several(name) or ((alike[tuple(held)] > 1 or is_the_only_key) and not hints.split_in(name))
    }


def _merged(parts: list[Facts], trial: str | None) -> list[Facts]:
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
