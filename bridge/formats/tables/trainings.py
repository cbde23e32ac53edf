"""Turns a table's rows into the Facts of the trainings that it holds."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from bridge.formats.framework import Table
from bridge.formats.tables.labels import (
    by_trial,
    interleaved_by,
    labelled,
    names_a_training,
    split_columns,
    trial_columns,
)
from bridge.formats.tables.rows import are_distinct, columns_named, facts_from_rows, time_column_of
from bridge.formats.tables.steps import (
    counted_on,
    epoch_column,
    is_counter,
    main_column,
    main_rows,
    numbers_in,
    restarts_each_epoch,
    step_columns,
    with_counts_as_numbers,
)
from bridge.link import cut
from bridge.link.cut import Course
from bridge.model import Facts
from bridge.parsing import hints
from bridge.parsing.cells import Row
from bridge.parsing.columns import to_columns
from bridge.parsing.frames import SAMPLE_ROWS, Column, Frame, Indexes, Numbers
from bridge.parsing.nested_tables import INDEX

GENERIC = Table("table")
_EPOCH_SPAN = 1 << 32
_MOST_EPOCHS = 1 << 30


def read_trainings(rows: Frame, table: Table) -> Facts:
    """The last training, with the others in `earlier`. `rows` have been through `table.prepare`."""
    time_column = time_column_of(rows)
    rows, steps, trials = _arranged(rows, table, time_column)
    found = []
    for values, own in by_trial(rows, trials).items():
        given = {name: as_param(value) for name, value in zip(trials, values, strict=True) if value is not None}
        parts = _split_into_trainings(own, steps, table)
        settings = [{}] * len(parts) if table.steps else _differing_settings(parts)
        for part, differing in zip(parts, settings, strict=True):
            facts = _facts(part, steps, time_column, table)
            facts.derived_params = given | differing
            facts.trial = ", ".join(f"{name}={value}" for name, value in facts.derived_params.items()) or None
            found.append(facts)
    return of_several(found)


def of_several(trainings: list[Facts]) -> Facts:
    *earlier, last = trainings
    last.earlier = earlier
    return last


def _arranged(rows: Frame, table: Table, time_column: str | None) -> tuple[Frame, list[str], list[str]]:
    """The rows with their labels in their keys, their step columns, and the columns that tell trainings apart."""
    if table.steps:
        return rows, columns_named(table.steps, rows.names), []
    rows = with_counts_as_numbers(rows)
    counters = [name for name in rows.names if is_counter(name)]
    splits = split_columns(rows.sample, rows.names)
    trials = [name for name in trial_columns(rows, counters) if name not in splits]
    shared = {*counters, *trials, time_column}
    rows = labelled(rows, splits, shared)
    if counters and not trials and (label := interleaved_by(main_rows(rows.sample), counters)):
        is_trial = hints.is_hyperparameter(label) or names_a_training(label)
        rows, trials = (rows, [label]) if is_trial else (labelled(rows, [label], shared), [])
    first_trial = next(iter(by_trial(rows, trials).values())) if trials and rows else rows
    steps = step_columns(first_trial.sample, first_trial.names)
    # With fractions of an epoch, and no other counter, the rows are numbered.
    has_fractions = len(steps) == 1 and any(value % 1 > 0 for value in numbers_in(first_trial.sample, steps[0]))
    return rows, [] if has_fractions and epoch_column(steps) else steps, trials


def as_param(value: Any) -> Any:
    """3 for a cell that was read as 3.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _epoch_of_restarts(rows: Frame, steps: list[str], table: Table) -> str | None:
    """The epoch column, where the step starts again with it."""
    epoch = epoch_column(rows.take(slice(SAMPLE_ROWS)).names)
    if not steps or epoch in (None, steps[0]) or (table.steps and table.first_epoch is None):
        return None
    return epoch if restarts_each_epoch(rows, steps[0], str(epoch)) else None


def _split_into_trainings(rows: Frame, steps: list[str], table: Table) -> list[Frame]:
    """Cuts the rows wherever the step goes back to its beginning because another training starts."""
    if not steps or not rows:
        return [rows]
    numbers = rows.numbers(steps[0])
    if not table.process and (numbers[1:] >= numbers[:-1]).all():
        return [rows]
    rows = _unwrapped(rows, steps[0])
    main, epoch = main_column(rows.sample), _epoch_of_restarts(rows, steps, table)
    has_step, positions = ~np.isnan(rows.wholes(steps[0])), _positions(rows, steps[0], epoch)
    logged = np.flatnonzero(has_step & rows.is_number(main or ""))
    if are_distinct(positions[logged]):
        return [rows]  # merely out of order, as after sorting in a spreadsheet
    values, processes = rows.numbers(main or "")[logged], rows.cells(table.process) if table.process else None
    if jobs := _interleaved_jobs(rows, logged, positions[logged], values):
        return jobs
    may_count_epochs = not (epoch or epoch_column(steps[:1]) or table.steps)
    turns = cut.turns(
        positions[logged], values, [processes[at] for at in logged] if processes else (), may_count_epochs
    )
    bounds = [0]
    for start in (row for row, course in turns if course is Course.NEW_TRAINING):
        # An evaluation before the first step belongs to the training that follows it.
        between = range(logged[start - 1] + 1, logged[start] + 1)
        bounds.append(next(at for at in between if has_step[at] and positions[at] <= positions[logged[start]]))
    epoch_starts = logged[[row for row, course in turns if course is Course.NEXT_EPOCH]]
    return [
        _numbered_epochs(rows.take(slice(start, end)), epoch_starts - start, steps[0])
        for start, end in pairwise([*bounds, len(rows)])
    ]


def _unwrapped(rows: Frame, step: str) -> Frame:
    steps = rows.wholes(step)
    if not (steps < 0).any():
        return rows
    steps, is_given = steps.copy(), ~np.isnan(steps)
    steps[is_given] = cut.unwrapped(steps[is_given])
    return rows if np.array_equal(steps, rows.wholes(step), equal_nan=True) else rows.with_numbers(step, steps)


def _interleaved_jobs(rows: Frame, logged: Indexes, steps: Indexes, values: Numbers) -> list[Frame]:
    """The rows of each job, where several have appended to the file at the same time. Else nothing."""
    numbers = cut.strands(steps)
    if numbers is None or not numbers.any() or values[0] == values[numbers == 1][0]:
        return []
    of_each_row = numbers[np.maximum(np.searchsorted(logged, np.arange(len(rows)), side="right") - 1, 0)]
    return [rows.where(of_each_row == number) for number in np.unique(numbers)]


def _positions(rows: Frame, step: str, epoch: str | None) -> Indexes:
    """For each row one number, which sorts by epoch and then by step."""
    steps, epochs = (np.nan_to_num(rows.wholes(column)).astype(np.int64) for column in (step, epoch))
    if not epoch:
        return steps
    epochs_passed: Indexes = np.clip(epochs - epochs[0], -_MOST_EPOCHS, _MOST_EPOCHS)
    return epochs_passed * _EPOCH_SPAN + steps % _EPOCH_SPAN


def _numbered_epochs(rows: Frame, starts: Indexes, step: str) -> Frame:
    """For a log that does not say which epoch a row is of. Only those of `starts` count that lie within the rows."""
    if not len(starts := starts[(starts > 0) & (starts < len(rows))]):
        return rows
    epochs = np.searchsorted(starts, np.arange(len(rows)), side="right").astype(np.float64)
    return counted_on(rows.with_numbers("", epochs), step, "", None).renamed(lambda key: key or None)


def _differing_settings(parts: list[Frame]) -> list[dict[str, Any]]:
    """The columns that have one value in each part, and another in the next."""
    if len(parts) == 1:
        return [{}]
    constants = [
        {
            key: value
            for key, value in part.row(0).items()
            if isinstance(value, str | int | float) and (part.columns[key].cells == value).sum() == len(part)
        }
        for part in parts
    ]
    keys = [
        key
        for key in constants[0]
        if all(key in one for one in constants) and not hints.is_measure(key) and not is_counter(key)
    ]
    differing = [key for key in keys if len({one[key] for one in constants}) > 1]
    return [{key: as_param(one[key]) for key in differing} for one in constants]


def _facts(rows: Frame, steps: list[str], time_column: str | None, table: Table) -> Facts:
    if not steps and not table.steps:
        rows, steps = _with_row_index(rows), [INDEX]
    rows, evaluations = _without_lone_evaluations(rows, steps[0]) if steps and rows else (rows, [])
    epoch = _epoch_of_restarts(rows, steps, table)
    if epoch and rows.wholes(step := steps[0])[0] == -1:  # it logs only at the ends of epochs
        rows, steps, epoch = rows.renamed(lambda key: None if key == step else key), [epoch], None
    counted = counted_on(rows, steps[0], epoch, table.first_epoch) if epoch else rows
    facts = facts_from_rows(counted, steps, time_column, table)
    facts.scores = to_columns(evaluations[-1:], [0], ignored={*steps, "epoch"}).series
    facts.steps_counted = table.steps_yield or steps[:1] == [INDEX]
    if epoch and not np.array_equal(counted.numbers(steps[0]), rows.numbers(steps[0]), equal_nan=True):
        facts.steps_counted = True
        facts.notes.append(f"the column {steps[0]} starts again with each epoch, so it is counted on through them")
    return facts


def _with_row_index(rows: Frame) -> Frame:
    """Numbers the rows in a first column, INDEX. A row that has its own value there keeps it."""
    if not rows:
        return rows
    counted = Column.of_floats(np.arange(len(rows)), np.arange(float(len(rows))))
    index = Column.merged([counted, *filter(None, [rows.columns.get(INDEX)])])
    return Frame(len(rows), {INDEX: index} | {key: column for key, column in rows.columns.items() if key != INDEX})


def _without_lone_evaluations(rows: Frame, step: str) -> tuple[Frame, list[Row]]:
    """An evaluator that is called on its own, before or after the training, has neither an epoch nor a step."""
    unplaced = np.flatnonzero((rows.numbers(step) == -1) & (rows.numbers("epoch") == -1))
    if not len(unplaced):
        return rows, []
    found = dict(zip(unplaced.tolist(), rows.take(unplaced).as_rows(), strict=True))
    evaluations = [row for index, row in found.items() if index in (0, len(rows) - 1)]
    gone = [index for index, row in found.items() if row in evaluations]
    return rows.where(~np.isin(np.arange(len(rows)), gone)), evaluations
