"""Rows of no known framework: a step or an epoch, and named numbers of which one is a measurement."""

from __future__ import annotations

from bridge.adapters.console.fields import FieldFinder, Fields
from bridge.adapters.console.grammar import Found, Grammar, rule, without_commas
from bridge.adapters.console.rows import StepCounter
from bridge.adapters.console.transcript import Transcript
from bridge.parsing import hints

_NO_STEP = "they have values, but no step"
_LONGEST_ROW = 4000


class General(Grammar):
    def __init__(self, log: Transcript) -> None:
        super().__init__(log)
        self._epoch: int | None = None
        self._total_epochs: int | None = None
        self._counter, self._finder = StepCounter(), FieldFinder()

    @rule(("step", "iter", "itr", "epoch", "batch", "update", "episode", "loss", "acc"), r"\d")
    def row(self, found: Found) -> None:
        log, job = self.log, self.log.training
        a_framework_reads_it = job.rows and job.grammar is not self and not job.is_done
        is_needless = a_framework_reads_it or (log.label, log.outline) in job.lines_of_other_ranks
        if (is_needless and not job.is_over) or len(found.string) > _LONGEST_ROW:
            return
        fields = self._finder.fields_in(found.string, log.outline)
        meaning = fields.meaning
        # Beside a step, an epoch may have decimals.
        epoch, step = _count(fields, meaning.epoch), _count(fields, meaning.step)
        has_measure = any(not fields.values[at].isdigit() and "," not in fields.values[at] for at in meaning.measures)
        if epoch is not None and (has_measure or meaning.is_heading):
            self._epoch, self._total_epochs = epoch, _total(fields, meaning.epoch) or self._total_epochs
        if not has_measure:
            return
        values = _values(fields)
        if meaning.step is None and meaning.epoch is None and not self._belongs_to_the_epoch(fields):
            job.left_out[_NO_STEP] += 1
        elif meaning.evaluates:
            self._evaluation(step, meaning.counts_batches, values)
        elif step is not None:
            first_measure = float(without_commas(fields.values[meaning.measures[0]]))
            self._batch(step, _total(fields, meaning.step), values, first_measure)
        elif self._epoch is not None and meaning.step is None:
            if taken := self.log.row(self, self._epoch, values, "epoch", trains=not self._counter.rows):
                taken.planned_step = None if self._counter.rows else self._total_epochs and self._total_epochs - 1
        else:
            job.left_out[_NO_STEP] += 1

    def _belongs_to_the_epoch(self, fields: Fields) -> bool:
        """A line without a counter does, unless it counts something else or respells a key that is logged already."""
        keys = {key for track in self.log.training.tracks.values() for key in track.keys}
        spelled = set(map(hints.words, keys))
        repeats = any(key not in keys and hints.words(key) in spelled for _, key in fields.meaning.names)
        return not repeats and not fields.values[fields.meaning.names[0][0]].isdigit()

    def _batch(self, step: int, total: int | None, values: dict[str, float], measure: float) -> None:
        counter = self._counter
        counted = counter.counted_on(step, total, self._epoch, measure, may_be_epoch=self.log.job.rows > 0)
        if job := self.log.row(self, counted, values):
            job.facts.steps_counted |= counted != step
            # Until a second epoch begins, a total may as well be that of one epoch.
            job.planned_step = total - 1 if total and self._epoch is None and counted == step else None

    def _evaluation(self, step: int | None, counts_batches: bool, values: dict[str, float]) -> None:
        """An evaluation's own batches are no steps of the training."""
        job, counter = self.log.training, self._counter
        trained_until = (job.last_step or 0) if counter.rows else 0
        if step is None and self._epoch is not None:
            self.log.row(self, self._epoch, values, "epoch", trains=False)
        elif step is None:
            job.left_out[_NO_STEP] += 1
        elif not counts_batches and step + counter.offset + 1 >= trained_until:
            self.log.row(self, step + counter.offset, values, trains=False)
        else:
            job.left_out["they count an evaluation's batches"] += 1


def _count(fields: Fields, at: int | None) -> int | None:
    text = "" if at is None else without_commas(fields.values[at]).removesuffix(".0").removesuffix(".")
    return int(text) if text.isascii() and text.isdigit() else None


def _total(fields: Fields, at: int | None) -> int | None:
    text = None if at is None else fields.totals[at]
    return int(without_commas(text)) if text else None


def _values(fields: Fields) -> dict[str, float]:
    """Leaves out a measurement with a comma, which may be a decimal mark."""
    texts = ((key, fields.values[at]) for at, key in fields.meaning.names)
    return {key: float(without_commas(text)) for key, text in texts if "," not in text or not hints.is_measure(key)}
