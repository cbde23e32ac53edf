"""What a log has shown so far of one job."""

from __future__ import annotations

import contextlib
from collections import Counter
from enum import IntEnum

from bridge.adapters.console.clock import Clock
from bridge.adapters.console.grammar import Grammar
from bridge.adapters.console.rows import Fit, Track
from bridge.errors import FormatError
from bridge.model import Exit, Facts, Sharding
from bridge.model.job import Job
from bridge.model.points import by_key
from bridge.parsing import limits
from bridge.parsing.assignments import literal
from bridge.parsing.flatten import flatten

_BELOW_ANY_OTHER_FILE = -3
_FEWEST_GUESSED_ROWS = 3

RowKind = tuple[str, tuple[str, ...]]
"""What a row's step counts, and its keys."""


class Severity(IntEnum):
    """A dying job reports several errors. The most severe counts as the cause, and among equals the first."""

    NONE = 0
    LAUNCHER = 1
    ERROR = 2
    SCHEDULER = 3
    MEMORY = 4


class Draft:
    def __init__(self) -> None:
        self.info = Job()
        """What becomes `Facts.job`."""
        self.facts = Facts(format=Grammar.format, rank=_BELOW_ANY_OTHER_FILE, job=self.info)
        self.grammar: Grammar | None = None
        """The one that read its rows. Before the first row, the one that recognised its start."""
        self.has_begun = False
        """It printed what a program prints only as it starts."""
        self.tracks: dict[RowKind, Track] = {}
        self.lines_of_other_ranks: set[tuple[str, bytes]] = set()
        """The labels and outlines of rows that were dropped. More like them need not be parsed."""
        self.rows = 0
        self.last_step: int | None = None
        """Evaluations do not count."""
        self.stride = 1
        """The steps between its last two training rows."""
        self.planned_step: int | None = None
        """The step at which it will be done."""
        self.is_done = False
        """It printed that its training is complete."""
        self.is_over = False
        """Its processes are gone, or about to be."""
        self.severity = Severity.NONE
        self.cancelled_at: str | None = None
        """The minute at which the scheduler cancelled it."""
        self.left_out = Counter[str]()
        """The number of dropped rows, by reason."""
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
        return self.grammar is None or self.grammar.format == Grammar.format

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

    def add_row(self, kind: RowKind, step: int, values: list[float], label: str) -> None:
        if kind not in self.tracks:
            if len(self.tracks) >= limits.CONSOLE_ROW_KINDS:
                self.left_out[limits.past(limits.CONSOLE_ROW_KINDS, "kinds of row")] += 1
                return
            axis, keys = kind
            # One key on two axes is two things, such as a batch's loss and an epoch's.
            names = tuple(key if self._axes.setdefault(key, axis) == axis else f"{axis}/{key}" for key in keys)
            limits.check(len(self._axes), limits.METRIC_KEYS, "metric keys")
            self.tracks[kind] = Track(names, axis, label)
        self.tracks[kind].add(step, values)
        self.rows += 1
        self.facts.exit, self.severity = None, Severity.NONE  # only what follows the last row counts

    def reach(self, step: int, line: str) -> None:
        if self.last_step is None or step > self.last_step:
            self.stride, self.last_step = 1 if self.last_step is None else step - self.last_step, step
            self.clock.note(step, line)

    def end(self, exit: Exit, severity: Severity) -> None:
        if severity > self.severity:
            self.facts.exit, self.severity = exit, severity

    def has_few_rows(self) -> bool:
        return self.rows < _FEWEST_GUESSED_ROWS

    def has_trained(self) -> bool:
        """An evaluation alone is no training, and neither is a sentence about a loss."""
        return self.last_step is not None and not (self.is_guessed and self.has_few_rows())

    def finish(self) -> Facts:
        facts, grammar = self.facts, self.grammar
        if grammar:
            series = by_key(one for track in self.tracks.values() for one in track.series())
            facts.format, facts.series = grammar.format, list(map(grammar.chart, series.values()))
            facts.gauges = {key: gauge for key, gauge in grammar.gauges.items() if key in series}
        self.info.is_of_a_framework = facts.format != Grammar.format
        facts.makes_run = self.has_trained()
        if self.is_done:
            facts.finished, facts.exit = True, None
        elif facts.exit or self.info.paused:
            facts.finished = False
        elif self.planned_step is not None:  # the last steps may be too few for a row of their own
            facts.finished = self.last_step is not None and self.last_step + self.stride > self.planned_step
        if any(track.ranks_differ for track in self.tracks.values()):
            facts.notes.append("where a step was printed more than once with other values, took the first")
        facts.notes += [f"left out {number:,} printed row(s): {why}" for why, number in self.left_out.items()]
        return facts
