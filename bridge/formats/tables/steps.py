"""Finds the column that counts a log's progress, and counts on where it starts again with each epoch."""

from __future__ import annotations

import re
from collections import Counter
from itertools import pairwise

import numpy as np

from bridge.formats.tables.rows import column_name, columns_named, wall_time
from bridge.parsing import hints
from bridge.parsing.cells import Row, number, whole
from bridge.parsing.frames import SAMPLE_ROWS, Frame

_STEP_COLUMNS = (
    *("global_step", "train/global_step", "trainer/global_step", "global_step/max_steps", "current_steps"),
    *("training_iteration", "step", "steps", "_step", "train_step", "iteration", "iter", "epoch", "epochs"),
)
_OF_A_TOTAL = re.compile(r"\[?(\d{1,15}) ?/ ?\d{1,15}\]?")
_END_OF_EPOCH = -1
_NOT_MEASUREMENTS = hints.TRIALS | {"time", "timestamp", "lr", "index", "process"}


def is_counter(name: str) -> bool:
    return column_name(name) in _STEP_COLUMNS or hints.counter_rank(name) is not None


def _count_of_total(cell: object) -> float | None:
    """3 for `3/10`."""
    found = _OF_A_TOTAL.fullmatch(cell) if isinstance(cell, str) else None
    return float(found[1]) if found else None


def with_whole_counts(rows: list[Row]) -> list[Row]:
    return [
        row
        | {key: count for key, cell in row.items() if (count := _count_of_total(cell)) is not None and is_counter(key)}
        for row in rows
    ]


def with_counts_as_numbers(rows: Frame) -> Frame:
    """Like `with_whole_counts`."""
    for name in [name for name, column in rows.columns.items() if column.others is not None and is_counter(name)]:
        rows = rows.with_numbers(name, np.array(list(map(_count_of_total, rows.cells(name))), dtype=np.float64))
    return rows


def numbers_in(rows: list[Row], column: str) -> list[float]:
    return [value for row in rows if (value := number(row.get(column))) is not None]


def main_column(rows: list[Row]) -> str | None:
    """The measurement that most rows have. Rows without it, such as an evaluation's, may count in their own way."""
    counts = Counter(key for row in rows[:SAMPLE_ROWS] for key, value in row.items() if number(value) is not None)
    measured = [key for key in counts if not is_counter(key) and not hints.has(key, _NOT_MEASUREMENTS)]
    return max(measured, key=lambda key: (counts[key], hints.is_measure(key)), default=None)


def main_rows(rows: list[Row]) -> list[Row]:
    main = main_column(rows)
    return [row for row in rows[:SAMPLE_ROWS] if row.get(main or "") is not None] or rows[:SAMPLE_ROWS]


def epoch_column(columns: list[str]) -> str | None:
    """The column of the epoch, or else that of the episode, with which steps may begin again too."""
    coarse = [name for name in columns if hints.counter_rank(name) == hints.COARSEST]
    return next((name for word in ("epoch", "episode") for name in coarse if word in hints.words(name)), None)


def step_columns(rows: list[Row], columns: list[str]) -> list[str]:
    """The columns that a row's step may be in, the best first. Empty where the rows are merely in order.

    `rows` are the log's first, and `columns` all that it has.
    """
    sample = main_rows(rows)
    common = columns_named(_STEP_COLUMNS, columns)
    others = [
        name for name in columns if is_counter(name) and name not in common and numbers_in(rows[:SAMPLE_ROWS], name)
    ]
    others.sort(key=lambda name: (hints.counter_rank(name), not hints.counts_training(name)))
    counters, epoch = common + others, epoch_column(columns)
    # A finer counter goes before the epoch where an epoch has several rows.
    if others and counters[0] == epoch and hints.counter_rank(others[0]) != hints.COARSEST:
        epochs = numbers_in(sample, counters[0])
        if len(set(epochs)) < len(epochs) or "batch" in hints.words(others[0]):
            counters = [others[0], *(name for name in counters if name != others[0])]
    if not counters:
        return [name for name in columns[:1] if _counts_rows(rows[:SAMPLE_ROWS], name)]
    # An episode's length and a constant number of steps are named like counters too.
    rising = [name for name in counters if rises(sample, name, epoch)]
    return rising + [name for name in counters if name not in rising] if numbers_in(sample, counters[0]) else counters


def rises(rows: list[Row], column: str, epoch: str | None = None) -> bool:
    """Whether the column mostly goes up. It may fall at a restart, and where another epoch begins."""
    logged = [(step, row.get(epoch or "")) for row in rows if (step := number(row.get(column))) is not None]
    pairs = list(pairwise(logged))
    within_epochs = [(earlier, later) for earlier, later in pairs if earlier[1] == later[1]]
    if column != epoch and within_epochs:
        pairs = [(earlier, later) for earlier, later in within_epochs if later[0] != _END_OF_EPOCH]
    moves = [later[0] - earlier[0] for earlier, later in pairs]
    up, down = sum(move > 0 for move in moves), sum(move < 0 for move in moves)
    return bool(logged) and (not moves or (up > 0 and up >= 2 * down))


def _counts_rows(rows: list[Row], column: str) -> bool:
    steps = [whole(row.get(column)) for row in rows]
    whole_numbers = [step for step in steps if step is not None]
    is_clock = bool(rows) and wall_time(rows[0].get(column)) > 0
    rising = len(whole_numbers) == len(steps) > 1 and all(a < b for a, b in pairwise(whole_numbers))
    return rising and not is_clock and not hints.is_measure(column)


def restarts_each_epoch(rows: Frame, step: str, epoch: str) -> bool:
    """The first change of epoch decides, so that a log's steps stay what they were as it grows."""
    all_epochs, all_steps = rows.wholes(epoch), rows.wholes(step)
    logged = rows.is_given(main_column(rows.sample) or step)
    epochs, steps = all_epochs[logged], all_steps[logged]
    is_known = ~np.isnan(epochs + steps)
    marks_an_end = (steps[:-1] == _END_OF_EPOCH) | (steps[1:] == _END_OF_EPOCH)
    changes = np.flatnonzero(is_known[:-1] & is_known[1:] & (marks_an_end | (epochs[1:] > epochs[:-1])))
    if len(changes):
        at = changes[0]
        return bool(marks_an_end[at] or steps[at + 1] <= steps[at])
    return bool(rows) and bool(all_steps[0] == _END_OF_EPOCH and not np.isnan(all_epochs[0]))


def counted_on(rows: Frame, step: str, epoch: str, first_epoch: int | None) -> Frame:
    """Puts each epoch's steps after those of the epochs before. A step of -1 is its epoch's end.

    An epoch is as long as its highest step. If the log begins after `first_epoch`, the epochs that it lacks are taken
    to be as long as its first.
    """
    row_epochs, steps = rows.wholes(epoch), rows.wholes(step)
    logged = ~np.isnan(row_epochs + steps) & rows.is_given(main_column(rows.sample) or step)
    if not logged.any():
        return rows
    epochs = np.unique(row_epochs[logged])
    epoch_index = np.minimum(np.searchsorted(epochs, row_epochs), len(epochs) - 1)
    lengths = np.zeros(len(epochs))
    np.maximum.at(lengths, epoch_index[logged], steps[logged])
    marks_ends = bool((steps == _END_OF_EPOCH).any())
    strides = lengths + (marks_ends or bool((steps[logged] == 0).any()))
    missed = 0 if first_epoch is None else max(epochs[0] - first_epoch, 0)
    offsets = missed * (lengths[0] + marks_ends) + np.cumsum(strides) - strides
    counted = offsets[epoch_index] + np.where(steps == _END_OF_EPOCH, lengths[epoch_index] + 1, steps)
    return rows.with_numbers(step, np.where(epochs[epoch_index] == row_epochs, counted, np.nan))
