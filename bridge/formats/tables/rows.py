"""Turns one training's rows into Facts: places each at its step and time, and finds what a resume trained over."""

from __future__ import annotations

import contextlib
import math
import re
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from itertools import islice, pairwise
from typing import Any

import numpy as np

from bridge.errors import FormatError
from bridge.formats.framework import Table
from bridge.link.cut import Course, trained_over, turns
from bridge.model import Facts, Series
from bridge.model.points import Mask
from bridge.model.series import LATEST_TIME
from bridge.parsing.cells import NUMBER_TYPES, Row, number
from bridge.parsing.columns import not_numbers_warnings, to_columns
from bridge.parsing.frames import SAMPLE_ROWS, Column, Frame, Indexes, Numbers
from bridge.parsing.stated_times import telling_rows
from bridge.support.words import listed

_TIME_COLUMNS = ("timestamp", "_timestamp", "wall_time", "walltime")
_MAYBE_TIME = re.compile(r"(.*[^a-z])?(time|timestamp|datetime|date|ts)(_m?s)?")
_DATE_AND_TIME = re.compile(r"20\d\d-\d\d-\d\d[ T]\d\d:\d\d(:\d\d(\.\d{1,9})?)?")
_BOOKKEEPING = {"_step", "_runtime"}


def column_name(name: str) -> str:
    """`global_step` for `Global Step`."""
    return "_".join(name.lower().split())


def time_column_of(rows: Frame) -> str | None:
    """A column that is only named like a time counts if it holds wall times."""
    names = {column_name(key): key for key in rows.names}
    clocks = (key for name, key in names.items() if _MAYBE_TIME.fullmatch(name) and _is_clock(rows, key))
    return next((names[name] for name in _TIME_COLUMNS if name in names), None) or next(clocks, None)


def columns_of(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(key for kind in dict.fromkeys(map(tuple, rows)) for key in kind))


def columns_named(wanted: Iterable[str], columns: list[str]) -> list[str]:
    """The columns that have these names, whatever their case and spaces, in the order of `wanted`."""
    by_name = {column_name(column): column for column in columns}
    return [by_name[name] for name in wanted if name in by_name]


def _is_clock(rows: Frame, column: str) -> bool:
    """A column named `time` may as well hold durations. Wall times are of this century, and change slowly."""
    cells = list(islice(filter(None, rows.columns[column].cells.tolist()), SAMPLE_ROWS))
    times = list(map(wall_time, cells[:-1] or cells))  # the last may be cut short
    slow = all(-86400 < later - earlier < 0.02 * earlier for earlier, later in pairwise(times))
    return bool(times) and slow and 1.2e9 < times[0] < 4e9


def facts_from_rows(rows: Frame, step_columns: list[str], time_column: str | None, table: Table) -> Facts:
    """`rows` are of one training. A row's step is in the first of `step_columns` that it has."""
    facts, axes, undecided = Facts(format=table.format), {}, np.ones(len(rows), dtype=bool)
    for column in step_columns:
        axes[column] = undecided & ~np.isnan(rows.wholes(column))
        undecided &= ~rows.is_given(column)
    if unplaced := len(rows) - sum(int(mask.sum()) for mask in axes.values()):
        problem = f"no whole number under {listed(step_columns or list(table.steps[-1:]) or ['epoch'])}"
        if unplaced * 2 > len(rows):
            raise FormatError(f"{unplaced} of {len(rows)} rows have {problem}, so their points have no step")
        facts.warnings.append(f"left out {unplaced} row(s) with {problem}")
    for column in step_columns:
        if axes[column].any():
            # A second axis is also a metric of the first, so it needs a name of its own.
            step_key = column if column == step_columns[0] else f"by_{column}"
            _add_axis(facts, rows.where(axes[column]), column, step_key, time_column, table)
    facts.makes_run = bool(facts.series)
    return facts


def _add_axis(facts: Facts, rows: Frame, column: str, step_key: str, time_column: str | None, table: Table) -> None:
    """Adds the series of the rows whose step is in `column`."""
    steps, times = rows.wholes(column).astype(np.int64), _wall_times(rows, time_column)
    dated = not np.isnan(times).all()
    ignored = table.ignored | _BOOKKEEPING | {column} | ({time_column} if time_column and dated else set())
    if not dated and not facts.dated_steps and (stated := _times_without_a_zone(rows)):
        ignored, is_known = ignored | {stated[0]}, ~np.isnan(stated[1])
        facts.dated_steps = telling_rows(steps[is_known], stated[1][is_known])
    is_abandoned = _trained_over(rows, steps, ignored)
    taken = {series.key for series in facts.series}

    def named(series: Series) -> Series:
        key = f"{column}/{series.key}" if series.key in taken else series.key  # one key cannot have two axes
        return table.chart(series.but(key=key, chart_key=key, step_key=step_key, precision=table.precision))

    for target, part in ((facts.abandoned, is_abandoned), (facts.series, ~is_abandoned)):
        if not part.any():
            continue
        columns = to_columns(rows.where(part), steps[part], times[part] if dated else None, ignored, table.separator)
        target.extend(map(named, columns.series))
    numeric = {series.key for series in columns.series}
    facts.warnings += not_numbers_warnings(columns.not_numbers.keys() & numeric)
    if textual := sorted(columns.not_numbers.keys() - numeric):
        loses_a_loss = any("loss" in key.lower() and isinstance(columns.not_numbers[key], str) for key in textual)
        (facts.warnings if loses_a_loss else facts.notes).append(f"left out columns without numbers: {listed(textual)}")


def wall_time(value: Any) -> float:
    """Seconds or milliseconds since the epoch, or an ISO time with its zone."""
    if (seconds := number(value)) is not None:
        seconds = seconds / 1000 if seconds > LATEST_TIME else seconds
        return seconds if 1e9 < seconds < LATEST_TIME else math.nan
    return _iso_time(value)


def _iso_time(value: Any) -> float:
    try:
        moment = datetime.fromisoformat(str(value).replace("Z", "+00:00"))
    except ValueError:
        return math.nan
    return moment.timestamp() if moment.tzinfo else math.nan


def _wall_times(rows: Frame, column: str | None) -> Numbers:
    """`wall_time` of each row."""
    numbers = rows.numbers(column)
    seconds = np.where(numbers > LATEST_TIME, numbers / 1000, numbers)
    times = np.where((seconds > 1e9) & (seconds < LATEST_TIME), seconds, np.nan)
    if as_text := np.flatnonzero(rows.is_given(column) & ~rows.is_number(column)).tolist():
        cells = rows.cells(column)
        times[as_text] = [_iso_time(cells[index]) for index in as_text]
    return times


def _times_without_a_zone(rows: Frame) -> tuple[str, Numbers] | None:
    """The first column that has them, and its times as if they were UTC."""
    for name, column in rows.columns.items():
        if column.others is not None and _DATE_AND_TIME.fullmatch(str(column.others[0])):
            cells = [str(cell) if _DATE_AND_TIME.fullmatch(str(cell)) else "NaT" for cell in rows.cells(name)]
            with contextlib.suppress(ValueError):
                moments = np.array(cells, dtype="datetime64[ms]")
                return name, np.where(np.isnat(moments), np.nan, moments.astype(np.int64) / 1000)
    return None


def are_distinct(values: Indexes) -> bool:
    return bool(np.diff(np.sort(values)).all())


def _trained_over(rows: Frame, steps: Indexes, ignored: set[Any] | frozenset[Any]) -> Mask:
    """The rows that came before a restart and lie at or beyond its first step."""
    none = np.zeros(len(rows), dtype=bool)
    if (steps[1:] >= steps[:-1]).all():
        return none
    counts = Counter({key: _count_of_numbers(column) for key, column in rows.columns.items()})
    main = next((key for key, _ in (+counts).most_common() if key not in ignored and key.lower() != "epoch"), None)
    logged = np.flatnonzero(rows.is_given(main or None))
    if are_distinct(steps[logged]):
        return none  # merely out of order, as after sorting in a spreadsheet
    found = turns(steps[logged], rows.numbers(main)[logged], may_count_epochs=False)
    resumes = np.array([row for row, course in found if course is not Course.REPEAT], dtype=np.intp)
    epochs = np.where(rows.is_number("epoch"), rows.numbers("epoch"), 0)
    if (epochs[logged[resumes]] > epochs[logged[resumes - 1]]).any():
        return none  # the step starts again with each epoch
    return trained_over(steps, logged[resumes])


def _count_of_numbers(column: Column) -> int:
    """Without those that are written as text."""
    if column.others is None:
        return len(column.rows)
    return sum(map(NUMBER_TYPES.__contains__, map(type, column.others[column.is_number])))
