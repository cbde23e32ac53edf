"""Rows of no known framework: takes the lines that `shapes.py` has found, and gives each its step and its job."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from bridge.formats.console.draft import Draft
from bridge.formats.console.fields import EPOCH, MULTIPLES, Line, Wording, number_in, numbers_in
from bridge.formats.console.grammar import Grammar
from bridge.formats.console.meanings import Meaning, Place, Strength
from bridge.formats.console.rows import StepCounter, Track
from bridge.formats.console.shapes import Shape, Survey
from bridge.formats.console.transcript import Transcript
from bridge.link.thresholds import LONGEST_GAP_STRIDES
from bridge.parsing import hints, limits
from bridge.parsing.cells import whole

STEP, ROW = "step", "row"
_MOST_HELD = 1000


class _Row(NamedTuple):
    axis: str
    step: int
    values: dict[str, float]
    origin: tuple[Wording, str]
    """The shape and the tag of its line."""


class _Epoch(NamedTuple):
    number: int
    total: int | None
    is_over: bool
    """It was named by a row that sums it up, so any further batches are the next one's."""


Printed = tuple[str, bytes, float]
"""A line without its label, its outline, and its time."""


class General(Grammar):
    def __init__(self, log: Transcript, survey: Survey) -> None:
        super().__init__(log)
        self.start_afresh(survey)

    def start_afresh(self, survey: Survey) -> None:
        self.survey = survey
        self._epoch: _Epoch | None = None
        self._step: int | None = None
        """The latest on the axis of steps, of a row or a heading."""
        self._counts: dict[str, int] = {}
        """The latest printed value of each counter."""
        self._counters: dict[tuple[str | None, str], StepCounter] = {}
        self._numbers: dict[Wording, int] = {}
        self._job: Draft | None = None
        """The one that took the latest leading row."""
        self._frame: tuple[_Row, Meaning, float] | None = None
        """A bar's latest frame, which may yet be drawn again, and its time."""
        self._early: list[_Row] = []
        """Rows that went back before a leading row did. They may be the first of the next job."""
        self._at_this_step: dict[str, list[_Row]] = {}
        self._summed_up: dict[Track, int] = {}
        """How many rows each had when the latest epoch was summed up."""
        self._leading: tuple[Line, Meaning] | None = None
        """The latest line, if it gave a leading row."""

    def read(self, text: str) -> None:
        log, job, self._leading = self.log, self.log.training, None
        if (log.label, log.outline) in job.lines_of_other_ranks and not job.is_over:
            return
        line = self.survey.parser.parse(text, log.outline)
        if not (shape := self.survey.shape_of(line)) or not (meaning := self.survey.meaning_of(shape)):
            return
        a_framework_reads_it = job.rows and job.grammar is not self
        if meaning.is_in_doubt or (a_framework_reads_it and not (job.is_done or job.is_over or job is not log.job)):
            if meaning.is_in_doubt or (meaning.strength > Strength.GUESS and meaning.bar is None):
                job.unread[self.survey.place_of(shape)] += 1
        elif meaning.leads or not (a_framework_reads_it and meaning.keys):
            self._read_row(line, shape, meaning)

    def read_steady_rows(self, following: Iterable[Printed]) -> int:
        """The quick way for the lines after a leading row that are like it and keep its pace. Returns their number.

        It leaves the last such line to `read`, which brings all else up to date.
        """
        if not self._leading:
            return 0
        (first, meaning), job, counter = self._leading, self.log.job, self._counters.get((None, ""))
        track = self.log.steady_track(self, (STEP, tuple(key for _, key in meaning.keys)))
        if not track or not counter or meaning.step is None or meaning.rank is not None:
            return 0
        steps = range(track.steps[-1] + job.stride, limits.STEP + 1, job.stride)
        rows = list(self._like(first, meaning, count(steps.start - counter.offset, job.stride), following))[:-1]
        if not 0 < len(rows) <= len(steps):
            return 0
        texts, times, cells = zip(*rows, strict=True)
        steps, by_place = steps[: len(rows)], list(zip(*cells, strict=True))
        columns = [numbers_in(by_place[at]) for at, _ in meaning.keys]
        track.extend(steps, columns, times)
        counter.go_on(steps[-1] - counter.offset, job.stride, columns[meaning.measure])
        job.go_on(steps, texts)
        return len(rows)

    def _like(
        self, first: Line, meaning: Meaning, steps: Iterable[int], following: Iterable[Printed]
    ) -> Iterator[tuple[str, float, Sequence[str]]]:
        """Their texts, times and numbers, as far as they have these steps and the first's words, epoch and totals."""
        parse, at_step, at_epoch = self.survey.parser.parse, meaning.step or 0, meaning.epoch
        wanted = first.wording, first.tag, first.totals
        for step, (text, outline, time) in zip(map(str, steps), following, strict=False):
            wording, tag, _, cells, totals = parse(text, outline)
            if (wording, tag, totals) != wanted or cells[at_step].lstrip("0") != step:
                return
            if at_epoch is not None and cells[at_epoch] != first.values[at_epoch]:
                return
            yield text, time, cells

    def _read_row(self, line: Line, shape: Shape, meaning: Meaning) -> None:
        step, epoch = _count(line, meaning.step), _count(line, meaning.epoch)
        if (step is None) != (meaning.step is None) or (epoch is None) != (meaning.epoch is None):
            self.log.training.left_out["their step is no whole number"] += bool(meaning.keys)
            return
        is_alone = meaning.strength is Strength.NONE and bool(meaning.keys)
        if epoch is not None and not (is_alone and self._epoch and epoch < self._epoch.number):
            self._enter(_Epoch(epoch, _total(line, meaning.epoch), bool(meaning.keys) and step is meaning.bar is None))
        if not meaning.keys:
            if step is not None and epoch is None and not self._counters:
                self._step = self._counts[line.wording.fields[meaning.step or 0].counter] = step
            return
        if meaning.rank is not None:
            self.log.label += f" {line.values[meaning.rank]}"
        values = {key: number_in(line.values[at]) for at, key in meaning.keys}
        if place := self._place(line, meaning, step, epoch, values):
            row = _Row(*place, values, (shape.wording, line.tag))
            if meaning.bar is None:
                self._add(row, meaning, line)
            elif meaning.bar == meaning.step or line.values[meaning.bar] == line.totals[meaning.bar]:
                self._hold(row, meaning)
            elif not self.log.training.rows and (not self._frame or self._frame[0][:2] == place):
                self._hold(row, meaning)  # of a job that dies in its first epoch, this is all that there is

    def _enter(self, epoch: _Epoch) -> None:
        before = self._epoch
        if before and before.number != epoch.number:
            self.flush()
        if before and epoch.number < before.number:
            self._numbers.clear()
            if before.is_over and epoch.is_over:
                self._move_the_last_batches(epoch.number)
        self._epoch = epoch._replace(total=epoch.total or (before and before.total))
        self._summed_up = {track: len(track.steps) for track in self.log.job.tracks.values()} if epoch.is_over else {}

    def _move_the_last_batches(self, epoch: int) -> None:
        """They were taken for the next epoch's. But the summary after them goes back, so they began another job."""
        job, counter = self.log.job, self._counters.get((None, ""))
        if not counter or job is not self._job:
            return
        batches = [(kind, track) for kind, track in job.tracks.items() if track.axis == STEP]
        moved = [(kind, row) for kind, track in batches for row in track.cut_off(self._summed_up.get(track, 0))]
        if moved:
            job.tracks = {kind: track for kind, track in job.tracks.items() if track.steps}
            job.rows -= len(moved)
            job.last_step = max((track.steps[-1] for track in job.tracks.values()), default=None)
            shift, self._job = counter.go_back_to(epoch - 1), self.log.new_job() if job.rows else job
            self._job.has_proof, self._job.facts.steps_counted = True, job.facts.steps_counted
            for (axis, keys), (step, values) in moved:
                self.log.row(self, step + shift, dict(zip(keys, values, strict=True)), axis)

    # Where a line belongs.

    def _place(
        self, line: Line, meaning: Meaning, step: int | None, epoch: int | None, values: dict[str, float]
    ) -> tuple[str, int] | None:
        """Its axis and its step there."""
        if step is not None:
            return self._place_of_step(line, meaning, step, epoch, list(values.values())[meaning.measure])
        if meaning.place is Place.NUMBERED and meaning.strength > Strength.NONE:
            self._numbers[line.wording] = self._numbers.get(line.wording, 0) + 1
            return ROW, self._numbers[line.wording]
        if epoch is not None:
            return EPOCH, epoch
        if self._epoch and (meaning.place is not Place.AT_THE_STEP or self._step is None):
            # An untitled bar that follows an epoch's summary is the next epoch's.
            return EPOCH, self._epoch.number + (self._epoch.is_over and meaning.bar is not None)
        return None if self._step is None else (STEP, self._step)

    def _place_of_step(
        self, line: Line, meaning: Meaning, step: int, own_epoch: int | None, measure: float
    ) -> tuple[str, int] | None:
        assert meaning.step is not None
        field, job = line.wording.fields[meaning.step], self.log.training
        rank = "" if meaning.rank is None else line.values[meaning.rank]
        counter = self._counters.get((meaning.outer, rank))
        counter = counter or self._counters.setdefault((meaning.outer, rank), StepCounter())
        if (printed := line.values[meaning.step])[-1] in MULTIPLES:
            step = counter.unrounded(step, MULTIPLES[printed[-1]] / 10 ** len(printed[:-1].partition(".")[2]))
        if meaning.evaluates and (field.counter == "batch" or (field.has_total and not field.counter)):
            job.left_out["they count an evaluation's batches"] += 1
            return None
        if not meaning.leads and not meaning.outer:
            return STEP, step + counter.offset
        epoch = self._counts.get(meaning.outer, -1) if meaning.outer else self._epoch and self._epoch.number
        follows_a_summary = own_epoch is None and not meaning.outer and bool(self._epoch and self._epoch.is_over)
        if follows_a_summary and self._epoch and self._epoch.number == self._epoch.total and counter.goes_back(step):
            self._epoch, epoch = None, None
            counter = self._counters[None, rank] = StepCounter()
        total = _total(line, meaning.step)
        counted = counter.counted_on(step, total, epoch, measure, may_be_epoch=self.log.job.rows > 0)
        if meaning.outer:
            return field.counter or "batch", counted
        self._counts[field.counter] = step
        return STEP, counted

    # Handing rows over.

    def _hold(self, row: _Row, meaning: Meaning) -> None:
        if self._frame and self._frame[0][:2] != row[:2]:
            self.flush()
        self._frame = row, meaning, self.log.time

    def flush(self) -> None:
        if self._frame:
            now, (row, meaning, self.log.time), self._frame = self.log.time, self._frame, None
            self._add(row, meaning, None)
            self.log.time = now

    def open_step(self) -> int | None:
        """That of a bar which may yet be drawn again."""
        return self._frame[0].step if self._frame else None

    def drop_the_frame(self) -> None:
        self._frame = None

    def _add(self, row: _Row, meaning: Meaning, line: Line | None) -> None:
        row = self._without_repeated_keys(row)
        if not meaning.leads or meaning.outer:
            self._add_to_the_current_job(row, meaning)
            return
        if self._begins_another_training(row):
            self.log.may_begin()
        if not (job := self.log.row(self, row.step, row.values, row.axis)):
            return
        self._step = row.step if row.axis == STEP else self._step
        if job is not self._job:
            self._begin(job, row, meaning, line)
        self._early.clear()
        self._leading = line and (line, meaning)
        job.has_proof = True
        is_counted = row.axis == ROW or (line and meaning.step is not None and row.step != _count(line, meaning.step))
        if is_counted and not job.facts.steps_counted:
            job.facts.steps_counted = True
        if line and meaning.step is not None:
            # Until a second epoch begins, a total may as well be that of one epoch.
            total = None if self._epoch or job.facts.steps_counted else _total(line, meaning.step)
            job.planned_step = total - 1 if total else None
        elif row.axis == EPOCH and not self._counters:
            job.planned_step = self._epoch.total - 1 if self._epoch and self._epoch.total else None

    def _begins_another_training(self, row: _Row) -> bool:
        """One script may train several models, and print other keys for each."""
        job = self.log.training
        if job is not self._job or (row.axis, tuple(row.values)) in job.tracks:
            return False
        firsts = [track.steps[0] for track in job.tracks.values() if track.axis == row.axis and len(track.steps) > 1]
        return bool(firsts) and row.step <= min(firsts) and len(self._counts) < 2 and row.axis != ROW

    def _begin(self, job: Draft, row: _Row, meaning: Meaning, line: Line | None) -> None:
        early, self._job = self._early if self._job else [], job
        for one in early:
            if one.axis != row.axis or one.step <= row.step:
                self.log.row(self, one.step, one.values, one.axis, trains=False)
        if line:
            job.facts.derived_params |= {name: _count(line, at) for at, name in meaning.trials}

    def _add_to_the_current_job(self, row: _Row, meaning: Meaning) -> None:
        """A line that is alone of its shape may be a quotation or a summary, so its step must be the current one."""
        job = self.log.training
        current = self._step if row.axis == STEP else self._epoch and self._epoch.number
        if current is not None and row.axis in (STEP, EPOCH) and job is self._job:
            ahead = LONGEST_GAP_STRIDES * job.stride if meaning.strength is Strength.NONE else row.step
            is_current = current - 1 <= row.step <= current + ahead
        else:
            is_current = True
        if not (is_current and self.log.row(self, row.step, row.values, row.axis, trains=False)):
            if meaning.strength > Strength.NONE and len(self._early) < _MOST_HELD:
                self._early.append(row)
        elif meaning.outer:
            job.facts.steps_counted = True
            if meaning.leads and self._job is None:  # only headings have the outer counter
                self.log.training.has_proof = True
                self.log.training.reach(row.step, self.log.line)

    def _without_repeated_keys(self, row: _Row) -> _Row:
        """Two kinds of line may give one key at one step. A tag tells them apart; otherwise the first stands."""
        before = self._at_this_step.get(row.axis)
        if not before or before[0].step != row.step or self.log.training is not self._job:
            self._at_this_step[row.axis] = [row]
            return row
        if before[0].origin == row.origin:
            return row
        known = {hints.words(key): one for one in before if one.origin != row.origin for key in one.values}
        wording, tag = row.origin
        values = {}
        for key, value in row.values.items():
            if not (other := known.get(hints.words(key))):
                values[key] = value
            elif tag and tag != other.origin[1] and not wording.is_sentence and value not in other.values.values():
                values[f"{tag}/{key}"] = value
        if len(before) < _MOST_HELD:
            before.append(row._replace(values=values))
        return row._replace(values=values)


def _count(line: Line, at: int | None) -> int | None:
    if at is None:
        return None
    text = line.values[at]
    return int(text) if text.isascii() and text.isdigit() else whole(number_in(text))


def _total(line: Line, at: int | None) -> int | None:
    text = None if at is None else line.totals[at]
    return int(text.replace(",", "")) if text else None
