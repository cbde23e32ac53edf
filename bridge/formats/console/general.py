"""Rows of no known framework: guessed from their counters and names, or as the user's patterns describe them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial

from bridge.formats.console.fields import FieldFinder, Fields
from bridge.formats.console.grammar import Found, Grammar, Rule, rule, without_commas
from bridge.formats.console.rows import StepCounter
from bridge.formats.console.transcript import Transcript
from bridge.parsing import hints
from bridge.parsing.cells import number, whole
from bridge.parsing.decimals import cell_parser

_NO_STEP = "they have values, but no step"
_LONGEST_ROW = 4000
_parse = cell_parser(".")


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


# Rows as the user's regular expressions describe them.


class Patterns(Grammar):
    """The first pattern reads the training's rows. A later one's row without a step gets that of the last row."""

    format = "console-pattern"

    def __init__(self, log: Transcript, patterns: Sequence[str]) -> None:
        super().__init__(log)
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._counter = StepCounter()
        self._axis = "step" if "step" in self._patterns[0].groupindex else "epoch"

    def rules(self) -> list[tuple[Rule, Callable[[Found], None]]]:
        return [
            (Rule((b"0",), one, closed=False), partial(self._row, at == 0)) for at, one in enumerate(self._patterns)
        ]

    def _row(self, trains: bool, found: Found) -> None:
        job = self.log.training
        cells = {name: _parse(text.strip(" ,;")) for name, text in found.groupdict().items() if text}
        has_step = self._axis in cells
        step = whole(cells.pop(self._axis)) if has_step else None if trains else job.last_step
        values = {name: value for name, cell in cells.items() if (value := number(cell)) is not None}
        if step is None:
            job.left_out["they fit the pattern, but have no whole step"] += 1
            return
        for name in cells.keys() - values.keys():
            job.left_out[f"what the pattern takes for {name} is no number"] += 1
        counted = step + self._counter.offset * has_step
        if trains and values and self._axis == "step":
            measure = values[max(values, key=hints.is_measure)]
            counted = self._counter.counted_on(step, None, whole(values.get("epoch")), measure, job.rows > 0)
        if taken := self.log.row(self, counted, values, self._axis, trains):
            taken.facts.steps_counted |= counted != step
