"""What the Hugging Face Trainer prints: a dict for each row, whose step is only in the progress bar."""

from __future__ import annotations

import re
from typing import NamedTuple

from bridge.formats import trainer
from bridge.formats.console.draft import Draft
from bridge.formats.console.grammar import NUMBER, WHOLE, WITH_COMMAS, Found, Grammar, numbers, rule, without_commas
from bridge.formats.console.transcript import Transcript
from bridge.model import Series
from bridge.parsing import limits

_FIELD = re.compile(rf"'([^']{{1,120}})': (?:np\.float\d\d\()?'?({NUMBER})'?\)?(?=[,}}])")
_SPEED = re.compile(r"(\d{1,6}\.\d\d)it/s")
_REDRAWS_A_SECOND = 10
_BUFFERED = "they were printed long after their progress bars, so their steps are unknown"
_WORKED_OUT = "worked out the steps of the Trainer's rows from its closing totals, as no progress bar gives them"
_NUMBERED = "numbered the Trainer's rows, as no progress bar gives their steps; use `python -u`, and `2>&1`"


class _Bar(NamedTuple):
    step: int
    total: int
    may_lag: bool
    """Steps come faster than the bar is drawn."""


class _Row(NamedTuple):
    values: dict[str, float]
    trains: bool
    awaits_redraw: bool
    """The bar before it is out of date. A bar that was wiped for a row is redrawn after it, with the row's step."""


def _steps_per_row(totals: dict[str, float], rows: int, epoch_of_last_row: float) -> tuple[int, int] | None:
    """From the closing row, with the last step. None unless its rounded figures leave just one round answer."""
    seconds, speed = totals.get("train_runtime", 0), totals.get("train_steps_per_second", 0)
    epochs = totals.get("epoch", epoch_of_last_row)
    if not all(0 < figure < limits.STEP for figure in (seconds, speed, epochs, epoch_of_last_row, rows)):
        return None
    pace = seconds * speed * epoch_of_last_row / epochs / rows
    # Version 4 prints a speed with three decimals and an epoch with two, and version 5 each figure with four digits.
    doubt = pace * (0.0005 / speed + 0.001 + (0.01 / epoch_of_last_row if epoch_of_last_row != epochs else 0))
    for unit in (500, 100, 50, 10, 5, 1):
        if (nearest := round(pace / unit) * unit) and abs(nearest - pace) <= doubt < max(unit / 10, 0.5):
            is_at_the_end = epoch_of_last_row == epochs
            return nearest, nearest * rows if is_at_the_end else max(round(seconds * speed), nearest * rows)
    return None


class TrainerLog(Grammar):
    format = "huggingface"

    def __init__(self, log: Transcript) -> None:
        super().__init__(log)
        self._latest_bar: _Bar | None = None
        self._training_bar: _Bar | None = None
        """The latest that is known to be the training's, and not an evaluation's."""
        self._is_evaluating = self._was_wiped = False
        self._waiting: _Row | None = None
        """A row waits for the next bar. If a later step's row comes first, stdout was buffered and stderr was not."""
        self._rows_lag_behind_bars = False
        self._last_values: dict[str, float] = {}
        self._row_number, self._epoch_of_last_row = 0, 0.0

    def chart(self, series: Series) -> Series:
        return trainer.charted(series)

    @rule("%|", rf"^ {{0,3}}\d{{1,3}}%\|[^|]{{0,400}}\| ({WHOLE})/({WHOLE}) \[([^\]]{{1,200}})\]", closed=True)
    def bar(self, found: Found) -> None:
        """The Trainer's bars have no title, unlike others."""
        self.log.leave_to_the_general_rule()  # a row may follow on the same line
        speed = _SPEED.search(found[3])
        may_lag = 2 * float(speed[1]) > _REDRAWS_A_SECOND if speed else found[1] == "0"
        bar = _Bar(int(found[1]), int(found[2]), may_lag)
        has_trainings_total = self._training_bar is None or bar.total == self._training_bar.total
        if self._waiting and self._waiting.awaits_redraw:
            if not (self._waiting.trains or has_trainings_total):
                return
            self._training_bar, has_trainings_total = bar, True
        self._take_the_waiting_row()
        self._latest_bar, self._was_wiped = bar, False
        self._is_evaluating |= self._training_bar is not None and bar.step == 0 and bar is not self._training_bar
        if has_trainings_total and not self._is_evaluating:
            self._training_bar = bar

    @rule(" " * 20, r"^ {20}\s*$")
    def wipe(self, found: Found) -> None:
        self._was_wiped = True

    @rule("'epoch': ", r"\{'(?=[^{}]{0,20000}?'epoch': )[^{}]{1,20000}\}", closed=True)
    def row(self, found: Found) -> None:
        values = numbers(_FIELD.findall(found[0]))
        trains = "train_runtime" not in values and not any(key.startswith("eval_") for key in values)
        if trains and ("loss" not in values or "step" in values):
            self.log.leave_to_the_general_rule()
        elif repr(values) != repr(self._last_values):  # without a bar, each node prints it
            self._hold(values, trains)

    def _hold(self, values: dict[str, float], trains: bool) -> None:
        # The Trainer wipes its bar for a row. If it seems not to, the two came by separate streams, as in a notebook.
        is_out_of_step = not self._was_wiped and bool(self._latest_bar and self._latest_bar.may_lag)
        self._rows_lag_behind_bars |= trains and (self._waiting is not None or is_out_of_step)
        self._take_the_waiting_row()
        if values.get("epoch", 0) < self._last_values.get("epoch", 0):
            self._row_number = 0
        before, self._last_values = self._last_values, dict(values)
        if not trains and values.get("epoch") == before.get("epoch"):
            values.pop("epoch", None)
        is_stale = bool(self._training_bar and self._training_bar.may_lag) or (
            trains and self._latest_bar is not self._training_bar
        )
        self._waiting = _Row(values, trains, self._was_wiped and is_stale)
        self._is_evaluating = False
        if trains:
            self._training_bar = self._latest_bar
        if self._latest_bar is None or self._rows_lag_behind_bars or not self.log.is_in_order:
            self._take_the_waiting_row()

    def flush(self) -> None:
        if self._waiting and not self._waiting.awaits_redraw:
            self._take_the_waiting_row()

    def _take_the_waiting_row(self) -> None:
        row, self._waiting = self._waiting, None
        if row is None:
            return
        if job := self._add(row):
            job.expect_closing_line()
        if "train_runtime" in row.values:
            self.log.training.is_done, self.log.training.facts.runtime = True, row.values["train_runtime"]
            self._row_number, self._rows_lag_behind_bars = 0, False

    def _add(self, row: _Row) -> Draft | None:
        before = self.log.training
        if self._training_bar and not self._rows_lag_behind_bars and self.log.is_in_order:
            return self.log.row(self, self._training_bar.step, row.values, trains=row.trains)
        has_rows = before.rows and before.grammar is self
        if has_rows and not before.facts.steps_counted and not (before.is_done or before.is_over):
            before.left_out[_BUFFERED] += 1
            return None
        if has_rows and (pace := _steps_per_row(row.values, self._row_number, self._epoch_of_last_row)):
            before.spread_rows(pace[0])
            before.facts.notes[:] = [_WORKED_OUT if note == _NUMBERED else note for note in before.facts.notes]
            return self.log.row(self, pace[1], row.values, trains=False)
        self._row_number += row.trains
        self._epoch_of_last_row = row.values.get("epoch", 0) if row.trains else self._epoch_of_last_row
        job = self.log.row(self, self._row_number, row.values, trains=row.trains)
        if job and not job.facts.steps_counted:
            job.facts.steps_counted = True
            job.facts.notes.append(_NUMBERED)
        return job

    @rule("***** Running training *****", r"\*{5} Running training \*{5}")
    def start(self, found: Found) -> None:
        self.log.begin(None)
        self._latest_bar = self._training_bar = self._waiting = None
        self._is_evaluating = self._rows_lag_behind_bars = False

    @rule("Total train batch size (", rf"Total train batch size \(w\. parallel[^)]{{0,80}}\) = ({WITH_COMMAS})\s*$")
    def batch_size(self, found: Found) -> None:
        self.log.job.facts.tags["global_batch_size"] = int(without_commas(found[1]))

    @rule("Number of trainable parameters = ", rf"Number of trainable parameters = ({WITH_COMMAS})\s*$")
    def parameters(self, found: Found) -> None:
        self.log.job.facts.tags["parameters.trainable"] = int(without_commas(found[1]))
