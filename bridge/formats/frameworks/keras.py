"""Keras: what `CSVLogger` writes, `History.history` saved as JSON or CSV, and what it prints.

Its files count epochs from 0, and its console from 1.
"""

from __future__ import annotations

import re

from bridge.formats.console.grammar import (
    NUMBER,
    NUMBER_ENDS,
    WHOLE,
    WITH_COMMAS,
    Found,
    Grammar,
    numbers,
    rule,
    without_commas,
)
from bridge.formats.framework import Framework, Table
from bridge.model import Series
from bridge.parsing import hints
from bridge.parsing.files import File

_FIELD = re.compile(rf" - ([\w/@.]{{1,80}}): ({NUMBER}){NUMBER_ENDS}")


def _charted(series: Series) -> Series:
    return series.but(chart_key=f"epoch/{series.key}", step_key="epoch/epoch")


class KerasLog(Grammar):
    """An epoch's line is drawn again after each batch, and only its last frame counts."""

    format = "keras"
    _epoch: tuple[int, int] | None = None
    """The number of the current epoch, and the total."""
    _full_frame: dict[str, float] | None = None
    """Keras 3 draws a full bar twice, and the first does not have the final values."""
    _shows_redraws = False
    """Backspaces follow each frame but the last, unless the log has been cleaned of them."""

    def chart(self, series: Series) -> Series:
        return _charted(series)

    @rule("Epoch ", rf"^Epoch ({WHOLE})/({WHOLE})\s*$")
    def epoch(self, found: Found) -> None:
        self._take_the_full_frame()
        self._epoch = int(found[1]), int(found[2])
        self.log.leave_to_the_general_rule()

    @rule(
        ("/step", " - ETA: ", "s - "),
        rf"^ {{0,12}}({WHOLE})/({WHOLE}|Unknown) "
        rf"(\[[=>.]{{1,80}}\] - |[^\d\s\[-][^\d\s]{{0,240}} |- |(?=\d{{1,9}}s ))(\S.*)",
        closed=True,
    )
    def frame(self, found: Found) -> None:
        is_full = found[1] == found[2] and "ETA: " not in found[4]
        self._shows_redraws |= not self.log.is_whole
        if not is_full:
            self._take_the_full_frame()  # an evaluation has begun
        elif self._epoch and self.log.is_whole:
            is_unmarked = found[3][:1] not in "[-" and not self._shows_redraws
            may_be_redrawn = is_unmarked and self._full_frame is None and " - val_" not in found[4]
            self._full_frame = numbers(_FIELD.findall(found[4]))
            if not may_be_redrawn:
                self._take_the_full_frame()

    def flush(self) -> None:
        """With nothing after it, a frame is final where no epoch and no validation is to come."""
        validates = any(key.startswith("val_") for _, keys in self.log.training.tracks for key in keys)
        if self._epoch and self._epoch[0] == self._epoch[1] and not validates:
            self._take_the_full_frame()

    def _take_the_full_frame(self) -> None:
        if self._epoch and self._full_frame:
            (epoch, last), values = self._epoch, self._full_frame
            self._epoch = self._full_frame = None
            if job := self.log.row(self, epoch, values, "epoch"):
                job.is_done = epoch == last  # it may also stop early, without a word

    @rule("Model: ", r'^Model: "')
    def summary(self, found: Found) -> None:
        self._take_the_full_frame()
        self.log.may_begin()

    @rule(" params: ", rf"^ ?(Total|Trainable) params: ({WITH_COMMAS})(?:$| \()")
    def parameters(self, found: Found) -> None:
        self.log.job.facts.tags[f"parameters.{found[1].lower()}"] = int(without_commas(found[2]))


def _fits(file: File, columns: list[str]) -> bool:
    """`CSVLogger` writes the epoch, and then the other keys sorted, with a validation's twin of each or of none."""
    own = [column for column in columns if column not in ("epoch", "lr", "learning_rate")]
    validated = [column.removeprefix("val_") for column in own if column.startswith("val_")]
    has_twins = not validated or sorted(validated) == sorted(set(own) - {f"val_{column}" for column in validated})
    if any(hints.counter_rank(column) is not None for column in columns):
        is_sorted = columns[0] == "epoch" and columns[1:] == sorted(columns[1:]) and len(own) > 1
        return "loss" in columns and is_sorted and has_twins and file.suffix not in (".json", ".jsonl")
    return "loss" in columns and "val_loss" in columns


FRAMEWORK = Framework(table=Table("keras", _fits, steps_yield=True, chart=_charted), console=KerasLog)
