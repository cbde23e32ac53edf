"""What a log has shown so far of one job, and when its rows were printed."""

from __future__ import annotations

import contextlib
import re
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import IntEnum
from typing import ClassVar, NamedTuple

from bridge.errors import FormatError
from bridge.formats.console.rows import Fit, Track
from bridge.model import Exit, Facts, Series, Sharding
from bridge.model.job import Gauge, Job
from bridge.model.points import by_key
from bridge.parsing import limits
from bridge.parsing.assignments import literal
from bridge.parsing.flatten import flatten
from bridge.parsing.text import UNDECODABLE, garbled_keys_warning

_BELOW_ANY_OTHER_FILE = -3
_FEWEST_GUESSED_ROWS = 3
_MOST_WARNINGS = 2

RowKind = tuple[str, tuple[str, ...]]
"""What a row's step counts, and its keys."""
_TIME = r"[ T](\d\d):(\d\d):(\d\d)(?:[.,]\d{1,9})?(Z\b| UTC\b| ?[-+][01]\d:?[0-5]\d\b)?"
_DATE_AND_TIME = re.compile(rf"(?:(\d{{4}})[-/](\d\d)[-/](\d\d)|\b[IWEF](\d\d)(\d\d)){_TIME}")
_A_LEAP_YEAR = "2000"  # absl prints no year
_MOST_KEPT = 32
_LINE_START_CHARS = 400


class Severity(IntEnum):
    """A dying job reports several errors. The most severe counts as the cause, and among equals the first."""

    NONE = 0
    LAUNCHER = 1
    ERROR = 2
    SCHEDULER = 3
    MEMORY = 4


class RowReader:
    """What a job needs of the `Grammar` that reads its rows."""

    format: ClassVar[str] = "console"
    gauges: ClassVar[Mapping[str, Gauge]] = {}

    def flush(self) -> None:
        """Hands over a row that it has held back. Called before a job ends, and at the end of the file."""

    def chart(self, series: Series) -> Series:
        return series


class Draft:
    def __init__(self) -> None:
        self.info = Job()
        """What becomes `Facts.job`."""
        self.facts = Facts(format=RowReader.format, rank=_BELOW_ANY_OTHER_FILE, job=self.info)
        self.grammar: RowReader | None = None
        """The one that read its rows. Before the first row, the one that recognised its start."""
        self.has_begun = False
        """It printed what a program prints only as it starts."""
        self.tracks: dict[RowKind, Track] = {}
        self.lines_of_other_ranks: set[tuple[str, bytes]] = set()
        """The labels and outlines of rows that were dropped. More like them need not be parsed."""
        self.rows = 0
        self.last_step: int | None = None
        """That of its furthest training row. Evaluations do not count."""
        self.stride = 1
        """The steps between its last two training rows."""
        self.planned_step: int | None = None
        """The step at which it will be done."""
        self.is_done = False
        """It printed that its training is complete."""
        self.is_over = False
        """Its processes are gone, or about to be."""
        self.has_run_beside_another = False
        """It has printed rows after a later job in the same file had begun."""
        self.severity = Severity.NONE
        self.cancelled_at: str | None = None
        """The minute at which the scheduler cancelled it."""
        self.left_out = Counter[str]()
        """The number of dropped rows, by reason."""
        self.unread = Counter[str]()
        """The number of lines that look like a history and were not read, by the first line of their shape."""
        self.has_proof = False
        """Rows of no framework's grammar have shown by their shape that it is a training."""
        self.clock = Clock()
        self._param_chars = 0
        self._axes: dict[str, str] = {}

    @property
    def sharding(self) -> Sharding:
        self.facts.sharding = self.facts.sharding or Sharding()
        return self.facts.sharding

    @property
    def is_guessed(self) -> bool:
        """No framework's grammar knows it, so the general rule reads any rows."""
        return self.grammar is None or self.grammar.format == RowReader.format

    @property
    def _advice(self) -> str:
        if self.is_guessed:
            return "if they are a training's, name the file with --include"
        return "to read them in place of the framework's rows, describe them with --pattern"

    def expect_closing_line(self) -> None:
        """No step will show that it has finished; only `is_done` will."""
        self.planned_step = limits.STEP

    def add_param(self, name: str, printed: str) -> None:
        """The first value stands, as each rank may print its own. A nested value stays text."""
        params = self.facts.params
        if name not in params and len(params) < limits.PARAMS and self._param_chars < limits.PARAM_TEXT_BYTES:
            self._param_chars += len(printed)
            params[name] = printed.strip()
            with contextlib.suppress(FormatError):
                params[name] = flatten({name: literal(params[name])}).get(name, params[name])

    def fit(self, kind: RowKind, step: int, values: list[float], label: str) -> Fit:
        if kind in self.tracks:
            return self.tracks[kind].fit(step, values, label)
        # Another training may print more keys than the first, or fewer.
        axis, keys = kind
        alike = (track for track in self.tracks.values() if track.axis == axis and track.keys[0] == keys[0])
        return Fit.GOES_BACK if any(step < track.steps[-1] for track in alike) else Fit.GOES_ON

    def is_new_to(self, kind: RowKind, step: int) -> bool:
        """Whether it has printed no such row, and this one does not go on from those that it has."""
        lasts = [track.steps[-1] for track in self.tracks.values() if track.axis == kind[0]]
        return kind not in self.tracks and (not lasts or step < max(lasts))

    def add_row(self, kind: RowKind, step: int, values: list[float], label: str, time: float) -> None:
        if kind not in self.tracks:
            if len(self.tracks) >= limits.CONSOLE_ROW_KINDS:
                self.left_out[limits.past(limits.CONSOLE_ROW_KINDS, "kinds of row")] += 1
                return
            axis, keys = kind
            # One key on two axes is two things, such as a batch's loss and an epoch's.
            names = tuple(key if self._axes.setdefault(key, axis) == axis else f"{axis}/{key}" for key in keys)
            limits.check(len(self._axes), limits.METRIC_KEYS, "metric keys")
            self.tracks[kind] = Track(names, axis, label)
        self.tracks[kind].add(step, values, time)
        self.rows += 1
        self.facts.exit, self.severity = None, Severity.NONE  # only what follows the last row counts

    def reach(self, step: int, line: str) -> None:
        if self.last_step is None or step > self.last_step:
            self.stride, self.last_step = 1 if self.last_step is None else step - self.last_step, step
            self.clock.note((step,), (line,))

    def go_on(self, steps: range, lines: Sequence[str]) -> None:
        """For further rows at its pace, which their track has taken."""
        self.rows, self.last_step = self.rows + len(steps), steps[-1]
        self.clock.note(steps, lines)

    def spread_rows(self, steps_per_row: int) -> None:
        """For rows that were numbered, once it is known how many steps lie between two."""
        for track in self.tracks.values():
            track.steps = array("q", (step * steps_per_row for step in track.steps))
        self.last_step, self.stride, self.clock = (self.last_step or 0) * steps_per_row, steps_per_row, Clock()

    def end(self, exit: Exit, severity: Severity) -> None:
        if severity > self.severity:
            self.facts.exit, self.severity = exit, severity

    def raised(self, error: str) -> None:
        """`error` is a traceback's last line."""
        self.end(Exit.of_error(error.partition(":")[0], error.removesuffix(": ")), Severity.ERROR)

    def has_few_rows(self) -> bool:
        return not self.has_proof or self.rows < _FEWEST_GUESSED_ROWS

    def has_trained(self) -> bool:
        return self.last_step is not None and (self.has_proof or not self.is_guessed)

    def finish(self) -> Facts:
        facts, grammar = self.facts, self.grammar
        if grammar:
            series = by_key(one for track in self.tracks.values() for one in track.series())
            facts.format, facts.series = grammar.format, list(map(grammar.chart, series.values()))
            if garbled := [key for key in series if UNDECODABLE in key]:
                facts.series = [one for one in facts.series if UNDECODABLE not in one.key]
                facts.warnings.append(garbled_keys_warning(garbled))
            facts.gauges = {key: gauge for key, gauge in grammar.gauges.items() if key in series}
        self.info.is_of_a_framework = facts.format != RowReader.format
        facts.makes_run = self.has_trained()
        if self.is_done:
            facts.finished, facts.exit = True, None
        elif facts.exit or self.info.paused:
            facts.finished = False
        elif self.planned_step is not None:  # the last steps may be too few for a row of their own
            facts.finished = self.last_step is not None and self.last_step + self.stride > self.planned_step
        if any(track.ranks_differ for track in self.tracks.values()):
            facts.notes.append("where a step was printed more than once with other values, took the first")
        for why, number in (+self.left_out).items():
            (facts.warnings if why.startswith(limits.PAST) else facts.notes).append(
                f"left out {number:,} printed row(s): {why}"
            )
        facts.warnings += [
            f"left out {number:,} lines like {first}, which look like a history; {self._advice}"
            for first, number in self.unread.most_common(_MOST_WARNINGS)
            if number >= _FEWEST_GUESSED_ROWS
        ]
        return facts


# When a log's rows were printed.


class Moment(NamedTuple):
    seconds: float
    """Without a zone, as if it were UTC."""
    has_a_year: bool
    has_a_zone: bool


def moment_in(text: str) -> Moment | None:
    if found := _DATE_AND_TIME.search(text):
        date = found.group(1, 2, 3) if found[1] else (_A_LEAP_YEAR, *found.group(4, 5))
        stated = "-".join(date) + ":".join(found.group(6, 7, 8)) + (found[9] or "Z").strip().replace("UTC", "Z")
        with contextlib.suppress(ValueError):
            seconds = datetime.strptime(stated, "%Y-%m-%d%H:%M:%S%z").timestamp()
            return Moment(seconds, bool(found[1]), bool(found[1] and found[9]))
    return None


class Clock:
    """Keeps the lines of a few rows, evenly spread, and reads their times only at the end."""

    def __init__(self) -> None:
        self._kept: list[tuple[int, str]] = []
        self._last: list[tuple[int, str]] = []
        self._rows, self._stride = 0, 1

    def note(self, steps: Sequence[int], lines: Sequence[str]) -> None:
        at = -self._rows % self._stride
        while at < len(steps):
            self._kept.append((steps[at], lines[at][:_LINE_START_CHARS]))
            if len(self._kept) > _MOST_KEPT:
                self._kept, self._stride = self._kept[::2], 2 * self._stride
            at += 1 + -(self._rows + at + 1) % self._stride
        self._last, self._rows = [(steps[-1], lines[-1][:_LINE_START_CHARS])], self._rows + len(steps)

    def readings(self) -> list[tuple[int, Moment]]:
        """Steps with their printed times. Empty where the times do not rise."""
        found = [(step, moment_in(line)) for step, line in dict.fromkeys(self._kept + self._last)]
        known = [(step, moment) for step, moment in found if moment]
        return known if known == sorted(known, key=lambda reading: reading[1].seconds) else []
