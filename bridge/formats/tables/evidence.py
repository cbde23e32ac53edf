"""Judges by its first rows whether a table is a training's log, a data set, or a table of results."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from bridge.adapters import Refusal
from bridge.formats.tables.labels import (
    by_trial,
    interleaved_by,
    is_value_column,
    names_a_training,
    split_columns,
    trial_columns,
)
from bridge.formats.tables.rows import column_name, columns_of
from bridge.formats.tables.steps import epoch_column, is_counter, numbers_in, rises, step_columns
from bridge.parsing import hints
from bridge.parsing.cells import Row, leaves, number
from bridge.parsing.frames import Frame

JUDGED_ROWS = 200
_DATA_SET_FIELDS = frozenset(
    {"text", "prompt", "completion", "response", "question", "answer", "instruction", "messages", "conversations"}
    | {"input_ids", "sentence", "label", "chosen", "rejected", "input", "output", "id", "image"}
)
_HOW_TO_READ = "if it is a log, name it with --include"
_RESULTS = Refusal("taken for a table of results, as each row is another training")
_WEAK_MEASURES = frozenset({"score", "scores", "error", "errors", "cost", "success", "map", "return", "returns"})
"""Measures that data sets have as often as logs."""
_WEAKEST_MEASURES = _WEAK_MEASURES - {"error", "return", "returns"}
_STEP_WORDS = frozenset({"step", "steps", "episode", "episodes"})
_ROUND_WORDS = frozenset({"update", "updates", "batch", "batches", "generation", "gen"})
_HISTORY_WORDS = hints.LOGS - {"metrics", "stats", "statistics"}
_TRAINING_WORDS = frozenset({"training", "learning", "loss", "losses", "rewards"})
_SCHEDULED_SETTINGS = frozenset({"lr", "learning", "momentum", "decay", "gamma", "dropout"})
_NO_HISTORY_WORDS = frozenset({"cv", "pred", "preds", "predictions", "sample", "samples", "grid", "search", "sweep"})
_COSTS = frozenset(
    {"time", "times", "sec", "secs", "seconds", "ms", "elapsed", "eta", "duration", "took", "speed", "throughput"}
    | {"latency", "fps", "tps", "mem", "memory", "mb", "gb", "lr"}
)
_ENOUGH_ROWS = 5
_EARLIEST_UNIX_TIME = 1e9


def flattened(rows: list[Row]) -> list[Row]:
    return [{name: leaf for key, value in row.items() for name, leaf in leaves(key, value)} for row in rows]


def is_about_cost(name: str) -> bool:
    """Whether it names a time, a speed, a size or a learning rate, which any program may print as it goes."""
    is_a_rate = {"learning", "rate"} <= set(hints.words(name)) or name.endswith("/s")
    return (is_a_rate or hints.has(name, _COSTS)) and not hints.is_loss(name)


def runs_like_a_curve(values: Sequence[float]) -> bool:
    """Whether each value lies near the one before. A history's do, and the errors of a test set's samples do not.

    This is von Neumann's ratio, of the values' ranks. It is about 2 for values in no order.
    """
    known = np.array(values, dtype=float)
    known = known[np.isfinite(known)]
    distinct, places, counts = np.unique(known, return_inverse=True, return_counts=True)
    if len(distinct) < 3:
        return False
    ranks = (np.cumsum(counts) - counts / 2)[places]
    ratio = np.square(np.diff(ranks)).sum() / np.square(ranks - ranks.mean()).sum()
    return bool(ratio <= max(2 - 5 / len(known) ** 0.5, 1.05))


@dataclass
class Evidence:
    name: str
    """The file's stem, and for a table inside a JSON document the keys that lead to it."""
    rows: list[Row]
    """The first few, flattened."""

    def is_log(self) -> bool:
        return self._has_signs_of_a_log() and self._objection() is None

    def is_surely_a_log(self) -> bool:
        """A stricter test, for the kinds of file that simulations and benchmarks write as often as trainings do."""
        names = [name for name in self._metric_names if not is_about_cost(name)]
        measures = [name for name in names if hints.is_measure(name)]
        counters = {word for name in self.columns if is_counter(name) for word in hints.words(name)}
        splits = set(map(hints.split_in, names)) - {None}
        is_a_count_of_samples = counters == {"batch"} and not self._has_objective and len(splits) < 2
        has_signs = (
            any(not hints.has(name, _WEAK_MEASURES) or hints.split_in(name) for name in measures)
            or len(splits) > 1
            or (bool(names) and not counters.isdisjoint({"epoch", "epochs"}))
            or (bool(measures) and not counters.isdisjoint({"episode", "episodes"}))
            or hints.has(self.name, _TRAINING_WORDS)
        )
        return has_signs and not is_a_count_of_samples and self.is_log()

    def may_go_with_a_log(self) -> bool:
        """A weaker test, for a table in the same document as a log, such as an evaluation's shorter lists."""
        names = self._metric_names
        has_a_sign = any(map(hints.split_in, names)) or self._has_objective or self.counter or "lr" in names
        return bool(has_a_sign) and any(map(hints.is_measure, names)) and self._objection() is None

    def refusal(self) -> Refusal | None:
        """For a table that is no log. None where it does not even look like one."""
        if self.counter and self.measured:
            unsure = Refusal(f"it has steps, but no column names a loss or a score; {_HOW_TO_READ}", self._step_rises)
            return self._objection() or unsure
        if any(hints.is_loss(name) and len(name) < 80 for name in self.measured):
            return self._objection() or Refusal(
                f"it has a loss, but no step or epoch column; {_HOW_TO_READ}", lost=True
            )
        return None

    @cached_property
    def columns(self) -> list[str]:
        return columns_of(self.rows)

    @cached_property
    def counter(self) -> str | None:
        """The step column, where it is named like one."""
        found = [name for name in step_columns(self.rows, self.columns) if numbers_in(self.rows, name)]
        return found[0] if found and is_counter(found[0]) else None

    @cached_property
    def steps(self) -> list[float]:
        return numbers_in(self.rows, self.counter or "")

    @cached_property
    def measured(self) -> list[str]:
        numeric = [name for name in self.columns if any(number(row.get(name)) is not None for row in self.rows)]
        return [name for name in numeric if not is_counter(name) and name not in self._row_number_columns]

    @cached_property
    def _row_number_columns(self) -> list[str]:
        return [] if self.counter else step_columns(self.rows, self.columns)

    @cached_property
    def _label_columns(self) -> list[str]:
        return split_columns(self.rows, self.columns)

    @cached_property
    def _metric_names(self) -> list[str]:
        """The measured columns. What a `value` column measures is in the file's name, or in a column of labels."""
        in_cells = [str(row.get(label)) for row in self.rows for label in self._label_columns]
        return self.measured + ([self.name, *in_cells] if any(map(is_value_column, self.measured)) else [])

    @cached_property
    def _has_objective(self) -> bool:
        return any(map(hints.has_objective, self._metric_names))

    @cached_property
    def _has_even_steps(self) -> bool:
        return len({later - earlier for earlier, later in pairwise(self.steps)}) < 2 and self._step_rises

    @cached_property
    def _step_rises(self) -> bool:
        """A log has about one row for each step and label, and a table of samples many."""
        counters = [name for name in self.columns if is_counter(name)]
        frame = Frame.of(self.rows)
        labels = self._label_columns + trial_columns(frame, counters)
        labels += filter(None, [None if labels else interleaved_by(self.rows, counters)])
        rows = next(iter(by_trial(frame, labels).values())).as_rows() if labels else self.rows
        positions = {tuple(str(row.get(name)) for name in counters) for row in rows}
        rising = rises(rows, self.counter or "", epoch_column(counters))
        return rising and 3 * len(positions) > len(rows)

    def _varies(self, column: str) -> bool:
        return len({str(row[column]) for row in self.rows if column in row}) > 1

    def _has_signs_of_a_log(self) -> bool:
        if not self.measured:
            return False
        if not self.counter:
            return self._is_history_without_steps()
        if self._has_objective and self.steps[0] < _EARLIEST_UNIX_TIME:
            return True
        if hints.counts_training(self.counter) and self._is_one_row_of_a_log():
            return True
        has_rows = len(self.rows) > 1 or self._is_one_row_of_a_log()
        return self._has_signs_of_training(self.counter) and self._step_rises and has_rows

    def _has_signs_of_training(self, counter: str) -> bool:
        """For a table without a loss or a reward: the sign may be in the counter, a name or the values."""
        measures = [name for name in self._metric_names if hints.is_measure(name) or hints.split_in(name)]
        is_step = hints.has(counter, _STEP_WORDS)
        is_unix_time = counter.lower() == "epoch" and self.steps[0] > _EARLIEST_UNIX_TIME / 10
        named_like_a_log = hints.has(self.name, hints.LOGS | {"train", "training"}) and self.name != "train"
        return (
            (hints.counts_training(counter) and not is_unix_time)
            or (named_like_a_log and (is_step or bool(measures)))
            or any(is_step or not hints.has(name, _WEAK_MEASURES) for name in measures)
            or (hints.has(counter, _STEP_WORDS | _ROUND_WORDS) and self._has_even_steps and self._has_computed_values())
        )

    def _is_one_row_of_a_log(self) -> bool:
        return len(self.rows) == 1 and (self.steps[0] <= 1 or hints.has(self.name, hints.LOGS))

    def _has_computed_values(self) -> bool:
        """Prices and amounts that people type have two decimals at most."""
        values = [value for name in self.measured for value in numbers_in(self.rows, name)]
        only_numbers = len(self.measured) + 2 > len(self.columns)
        return only_numbers and len(self.rows) >= _ENOUGH_ROWS and any(round(value, 2) != value for value in values)

    def _is_history_without_steps(self) -> bool:
        """Whether each row is an epoch. That takes strong hints: nothing but measures, named as a log names them."""
        understood = self.measured + self._row_number_columns + self._label_columns
        if any(self._varies(name) for name in self.columns if name not in understood):
            return False
        measures = [
            name for name in self._metric_names if hints.is_measure(name) and not hints.has(name, _WEAKEST_MEASURES)
        ]
        if 2 * len(measures) < len(self.measured) or hints.has(self.name, _NO_HISTORY_WORDS):
            return ("history" in hints.words(self.name) and self._has_objective) or self._has_curves_of_its_name()
        if hints.has(self.name, _HISTORY_WORDS):
            return True
        splits = {hints.split_in(name) for name in (*measures, self.name)}
        named = hints.has(self.name, hints.LOGS | hints.OBJECTIVES) or len(splits) > 1 or hints.TRAIN in splits
        is_a_search = any(hints.is_hyperparameter(name) and self._varies(name) for name in self.columns)
        losses = [numbers_in(self.rows, name) for name in self.measured if hints.has_objective(name)]
        fewest = 3 if splits - {None} else _ENOUGH_ROWS
        has_a_curve = any(len(values) >= fewest and runs_like_a_curve(values) for values in losses)
        has_signs = len(splits - {None}) > 1 or (named and self._has_objective) or has_a_curve
        return len(self.rows) > 1 and has_signs and not is_a_search

    def _has_curves_of_its_name(self) -> bool:
        """As `train` and `val` in `history.json` are, or `generator` and `critic` in `losses.csv`."""
        has_splits = hints.TRAIN in map(hints.split_in, self.measured)
        is_only_of_losses = hints.has_objective(self.name) and not hints.own_words(self.name)
        is_named = is_only_of_losses or (has_splits and hints.has(self.name, _HISTORY_WORDS | hints.MEASURES))
        is_a_curve = any(runs_like_a_curve(numbers_in(self.rows, name)) for name in self.measured)
        return (
            is_named
            and not hints.has(self.name, _NO_HISTORY_WORDS)
            and (is_a_curve or (has_splits and len(self.rows) > 2))
        )

    def _objection(self) -> Refusal | None:
        """What speaks for a data set or a table of results, despite any signs of a log."""
        fields = [
            name for name in self.columns if column_name(name) in _DATA_SET_FIELDS and name not in self._label_columns
        ]
        fields = [name for name in fields if self._varies(name) or len(self.rows) == 1]
        like_a_log = bool(self.counter and self.measured) and len(set(self.steps)) * 3 > len(self.steps) + 1
        if fields and not (like_a_log and hints.has(self.name, hints.LOGS)):
            return Refusal(f"taken for a data set, as it has the column {fields[0]!r}; {_HOW_TO_READ}", like_a_log)
        return _RESULTS if self._has_a_row_for_each_training() else None

    def _has_a_row_for_each_training(self) -> bool:
        outcomes = [name for name in self.measured if hints.has(name, frozenset({"final", "best"}))]
        if 2 * len(outcomes) > len(self.measured):
            return True
        others = [name for name in self.columns if name not in self._label_columns and name != self.counter]
        names = [name for name in others if self._names_each_row(name)]
        settings = [
            name for name in others if hints.is_hyperparameter(name) and not hints.has(name, _SCHEDULED_SETTINGS)
        ]
        settings_vary = any(map(self._varies, settings))
        if not self.counter:
            return bool(names) or settings_vary
        if "epochs" in hints.words(self.counter) and self.steps[0] > 1:  # how many there were, and not which one
            described = any(map(hints.is_hyperparameter, others)) or len(self.rows) == 1
            return bool(names) or (described and (settings_vary or not self._has_even_steps or len(self.rows) < 3))
        runs_like_a_log = self._has_even_steps and (self._has_objective or hints.has(self.name, hints.LOGS))
        if len(self.rows) < 2 or (runs_like_a_log and not any(map(names_a_training, names))):
            return False
        combinations = {str([row.get(name) for name in settings]) for row in self.rows}
        return bool(names) or (settings_vary and not self._step_rises and len(self.rows) < 3 * len(combinations))

    def _names_each_row(self, column: str) -> bool:
        """Whether it gives each row its own name. Times and checkpoint paths do not: they differ only in digits."""
        cells = [row.get(column) for row in self.rows]
        if len(cells) < 2 or len({str(cell) for cell in cells}) < len(cells):
            return False
        if all(number(cell) is not None for cell in cells):
            return (
                hints.has(column, hints.TRIALS)
                and names_a_training(column)
                and not hints.has(column, frozenset({"time"}))
            )
        if not all(isinstance(cell, str) and re.match(r"[^\W\d]", cell) for cell in cells):
            return False
        shapes = {re.sub(r"[\d.e+-]+", "", str(cell)) for cell in cells}
        return len(shapes) > len(cells) / 2 or names_a_training(column)
