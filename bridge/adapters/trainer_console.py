"""What the Hugging Face Trainer prints: a dict for each row, whose step is only in the progress bar."""

from __future__ import annotations

import re
from typing import NamedTuple

from bridge.adapters import trainer
from bridge.adapters.console.grammar import GROUPED, NUMBER, WHOLE, Found, Grammar, numbers, rule, ungrouped
from bridge.adapters.console.transcript import Transcript
from bridge.model import Series
from bridge.parsing import limits

_FIELD = re.compile(rf"'([^']{{1,120}})': (?:np\.float\d\d\()?'?({NUMBER})'?\)?(?=[,}}])")
_SPEED = re.compile(r"(\d{1,6}\.\d\d)it/s")
_REDRAWS_A_SECOND = 10
_BUFFERED = "they were printed long after their progress bars, so their steps are unknown"
_NUMBERED = "numbered the Trainer's rows, as no progress bar gives their steps; use `python -u`, and `2>&1`"


class _Bar(NamedTuple):
    step: int
    total: int
    may_lag: bool
    """Steps come faster than the bar is drawn."""


class TrainerLog(Grammar):
    format = "huggingface"

    def __init__(self, log: Transcript) -> None:
        super().__init__(log)
        self._bar: _Bar | None = None
        """The latest one."""
        self._training: _Bar | None = None
        """The latest that is known to be the training's, and not an evaluation's."""
        self._is_evaluating = self._was_wiped = False
        self._waiting: dict[str, float] | None = None
        """A row waits for the next bar. If another row comes first, the bars were not printed in step with them."""
        self._is_out_of_step = False
        self._last_row: dict[str, float] = {}
        self._number = 0

    def chart(self, series: Series) -> Series:
        return trainer.charted(series)

    @rule("%|", rf"^ {{0,3}}\d{{1,3}}%\|[^|]{{0,400}}\| ({WHOLE})/({WHOLE}) \[([^\]]{{1,200}})\]", closed=True)
    def bar(self, found: Found) -> None:
        """Other bars have a title."""
        speed = _SPEED.search(found[3])
        may_lag = 2 * float(speed[1]) > _REDRAWS_A_SECOND if speed else found[1] == "0"
        bar = _Bar(int(found[1]), int(found[2]), may_lag)
        if self._waiting and self._awaits_redraw() and self._bar and bar.total == self._bar.total:
            self._bar = bar  # printing a row draws the bar again, with its true count
        self._take_the_waiting_row()
        self._bar, self._was_wiped = bar, False
        self._is_evaluating |= self._training is not None and bar.step == 0
        if self._training is None or (bar.total == self._training.total and not self._is_evaluating):
            self._training = bar
        self.log.leave_to_the_general_rule()  # a row may follow on the same line

    @rule(" " * 20, r"^ {20}\s*$")
    def wipe(self, found: Found) -> None:
        self._was_wiped = True

    def _awaits_redraw(self) -> bool:
        return self._was_wiped and self._bar is not None and self._bar.may_lag

    @rule("'epoch': ", r"\{'(?=[^{}]{0,20000}?'epoch': )[^{}]{1,20000}\}", closed=True)
    def row(self, found: Found) -> None:
        values = numbers(_FIELD.findall(found[0]))
        if "train_runtime" in values or any(key.startswith("eval_") for key in values):
            self._evaluation_or_end(values)
        elif "loss" in values and "step" not in values:
            self._training_row(values)
        else:
            self.log.leave_to_the_general_rule()

    def _training_row(self, values: dict[str, float]) -> None:
        if repr(values) == repr(self._last_row):  # without a bar, each node prints it
            return
        if values.get("epoch", 0) < self._last_row.get("epoch", 0):
            self._number = 0
        self._last_row = values
        if self._waiting:
            waiting, self._waiting, self._is_out_of_step = self._waiting, None, True
            self._add(waiting, trains=True)
        if self._bar and not self._is_out_of_step:
            self._waiting = values
        else:
            self._add(values, trains=True)

    def _evaluation_or_end(self, values: dict[str, float]) -> None:
        self._take_the_waiting_row()
        self._is_evaluating = False
        epoch = values.pop("epoch", None)
        self._add(values, trains=False)
        if epoch is not None and epoch != self._last_row.get("epoch"):
            self._add({"epoch": epoch}, trains=False)
        if "train_runtime" in values:
            self.log.training.is_done, self.log.training.facts.runtime = True, values["train_runtime"]
            self._bar = self._training = None
            self._number, self._is_out_of_step = 0, False

    def flush(self) -> None:
        if not self._awaits_redraw():
            self._take_the_waiting_row()

    def _take_the_waiting_row(self) -> None:
        if self._waiting:
            waiting, self._waiting = self._waiting, None
            self._training, self._is_evaluating = self._bar, False
            self._add(waiting, trains=True)

    def _add(self, values: dict[str, float], trains: bool) -> None:
        before = self.log.training
        if self._training and not self._is_out_of_step:
            job = self.log.row(self, self._training.step, values, trains=trains)
        elif before.rows and not before.facts.steps_counted and not (before.is_done or before.is_over):
            before.left_out[_BUFFERED] += 1
            return
        else:
            self._number += trains
            job = self.log.row(self, self._number, values, trains=trains)
            if job and not job.facts.steps_counted:
                job.facts.steps_counted = True
                job.facts.notes.append(_NUMBERED)
        if job:
            job.planned = limits.STEP  # until its closing row

    @rule("***** Running training *****", r"\*{5} Running training \*{5}")
    def start(self, found: Found) -> None:
        self.log.begin(None)
        self._bar = self._training = self._waiting = None
        self._is_evaluating = self._is_out_of_step = False

    @rule("Total train batch size (", rf"Total train batch size \(w\. parallel[^)]{{0,80}}\) = ({GROUPED})\s*$")
    def batch_size(self, found: Found) -> None:
        self.log.job.facts.tags["global_batch_size"] = int(ungrouped(found[1]))

    @rule("Number of trainable parameters = ", rf"Number of trainable parameters = ({GROUPED})\s*$")
    def parameters(self, found: Found) -> None:
        self.log.job.facts.tags["parameters.trainable"] = int(ungrouped(found[1]))
