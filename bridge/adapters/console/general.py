"""Rows of no known framework: a step or an epoch, and named numbers of which one is a measurement."""

from __future__ import annotations

import math

from bridge.adapters.console.fields import Fields, Lines
from bridge.adapters.console.grammar import Found, Grammar, rule, ungrouped
from bridge.adapters.console.transcript import Transcript
from bridge.parsing import hints

_NO_STEP = "they have values, but no step"
_LONGEST_ROW = 4000
_SHORTEST_EPOCH = 20


class General(Grammar):
    def __init__(self, log: Transcript) -> None:
        super().__init__(log)
        self._epoch: int | None = None
        self._last_epoch: int | None = None
        """The total, where a line has said it."""
        self._counter, self._lines = _Counter(), Lines()

    @rule(("step", "iter", "itr", "epoch", "batch", "update", "episode", "loss", "acc"), r"\d")
    def row(self, found: Found) -> None:
        log, job = self.log, self.log.training
        is_a_frameworks = job.rows and job.grammar is not self and not job.is_done
        is_needless = is_a_frameworks or (log.label, log.outline) in job.other_ranks_lines
        if (is_needless and not job.is_over) or len(found.string) > _LONGEST_ROW:
            return
        fields = self._lines.fields_in(found.string, log.outline)
        shape = fields.shape
        # Beside a step, an epoch may have decimals.
        epoch, step = _count(fields, shape.epoch), _count(fields, shape.step)
        measures = any(not fields.values[at].isdigit() and "," not in fields.values[at] for at in shape.measures)
        if epoch is not None and (measures or shape.is_heading):
            self._epoch, self._last_epoch = epoch, _total(fields, shape.epoch) or self._last_epoch
        if not measures:
            return
        values = _values(fields)
        if shape.step is None and shape.epoch is None and not self._is_the_epochs(fields):
            job.left_out[_NO_STEP] += 1
        elif shape.evaluates:
            self._evaluation(step, shape.counts_batches, values)
        elif step is not None:
            self._batch(
                step, _total(fields, shape.step), values, float(fields.values[shape.measures[0]].replace(",", ""))
            )
        elif self._epoch is not None and shape.step is None:
            if taken := self.log.row(self, self._epoch, values, "epoch", trains=not self._counter.rows):
                taken.planned = None if self._counter.rows else self._last_epoch and self._last_epoch - 1
        else:
            job.left_out[_NO_STEP] += 1

    def _is_the_epochs(self, fields: Fields) -> bool:
        """For a line without a counter. It may count something else, or repeat a value, as `best val_loss=0.4` does."""
        keys = {key for track in self.log.training.tracks.values() for key in track.keys}
        spelled = set(map(hints.words, keys))
        repeats = any(key not in keys and hints.words(key) in spelled for _, key in fields.shape.names)
        return not repeats and not fields.values[fields.shape.names[0][0]].isdigit()

    def _batch(self, step: int, total: int | None, values: dict[str, float], measure: float) -> None:
        counter = self._counter
        counted = counter.counted_on(step, total, self._epoch, measure, may_be_epoch=self.log.job.rows > 0)
        if job := self.log.row(self, counted, values):
            job.facts.steps_counted |= counted != step
            # Until a second epoch begins, a total may as well be that of one epoch.
            job.planned = total - 1 if total and self._epoch is None and counted == step else None

    def _evaluation(self, step: int | None, counts_batches: bool, values: dict[str, float]) -> None:
        """An evaluation's own batches are no steps of the training."""
        job, counter = self.log.training, self._counter
        if step is None and self._epoch is not None:
            self.log.row(self, self._epoch, values, "epoch", trains=False)
        elif step is None:
            job.left_out[_NO_STEP] += 1
        elif not counts_batches and step + counter.offset + 1 >= (job.last_step or 0) * bool(counter.rows):
            self.log.row(self, step + counter.offset, values, trains=False)
        else:
            job.left_out["they count an evaluation's batches"] += 1


class _Counter:
    """Counts a step on through the epochs, where it starts again with each."""

    def __init__(self) -> None:
        self.offset = self.rows = 0
        self._offsets: dict[int | None, int] = {}
        self._epoch: int | None = None
        self._first, self._last = (0, math.nan), (0, math.nan)
        """A step as printed, with its measurement."""

    def counted_on(self, step: int, total: int | None, epoch: int | None, measure: float, may_be_epoch: bool) -> int:
        starts_again = self.rows > 0 and step <= self._first[0] and (step < self._last[0] or epoch != self._epoch)
        if epoch is not None and self._epoch is not None and epoch > self._epoch and step <= self._last[0]:
            self._begin_epoch(step, total)
        elif epoch is not None and epoch != self._epoch:
            self.offset = self._offsets.get(epoch, 0) if self._epoch is None or epoch < self._epoch else self.offset
        elif starts_again and epoch is None and may_be_epoch and self._goes_on(measure):
            self._begin_epoch(step, total)
        elif starts_again and epoch is None:
            self.offset = self.rows = 0
        if not self.rows:
            self._first = step, measure
        self._epoch, self._last, self._offsets[epoch] = epoch, (step, measure), self.offset
        self.rows += 1
        return step + self.offset

    def _begin_epoch(self, step: int, total: int | None) -> None:
        self.offset += max(total or 0, self._last[0] + (step == 0))

    def _goes_on(self, measure: float) -> bool:
        """With no word of epochs, another training would begin about where the first one did."""
        first, last = self._first[1], self._last[1]
        return self.rows >= _SHORTEST_EPOCH and abs(measure - last) < 0.3 * abs(first - last)


def _count(fields: Fields, at: int | None) -> int | None:
    text = "" if at is None else ungrouped(fields.values[at]).removesuffix(".0").removesuffix(".")
    return int(text) if text.isascii() and text.isdigit() else None


def _total(fields: Fields, at: int | None) -> int | None:
    text = None if at is None else fields.totals[at]
    return int(ungrouped(text)) if text else None


def _values(fields: Fields) -> dict[str, float]:
    """A comma in a measurement may be a decimal one."""
    texts = ((key, fields.values[at]) for at, key in fields.shape.names)
    return {key: float(ungrouped(text)) for key, text in texts if "," not in text or not hints.is_measure(key)}
