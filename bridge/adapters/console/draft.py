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

Kind = tuple[str, tuple[str, ...]]
"""What a row's step counts, and its keys."""


class Weight(IntEnum):
    """Of several ends, the weightiest is the cause. Among equals it is the first."""

    NONE = 0
    LAUNCHER = 1
    ERROR = 2
    SCHEDULER = 3
    MEMORY = 4


class Draft:
    def __init__(self) -> None:
        self.job = Job()
        self.facts = Facts(format=Grammar.format, rank=_BELOW_ANY_OTHER_FILE, job=self.job)
        self.grammar: Grammar | None = None
        """That of its rows, and until then that of its first words."""
        self.has_begun = False
        """It printed what a program prints only as it starts."""
        self.tracks: dict[Kind, Track] = {}
        self.other_ranks_lines: set[tuple[str, bytes]] = set()
        """The labels and outlines of rows that were dropped. More like them need not be parsed."""
        self.rows = 0
        self.last_step: int | None = None
        """Of its training rows."""
        self.stride = 1
        self.planned: int | None = None
        """The step at which it will be done."""
        self.is_done = False
        self.is_over = False
        """Its processes are gone, or about to be."""
        self.weight = Weight.NONE
        self.cancelled_at: str | None = None
        self.left_out = Counter[str]()
        self.clock = Clock()
        self._param_chars = 0
        self._axes: dict[str, str] = {}

    @property
    def sharding(self) -> Sharding:
        self.facts.sharding = self.facts.sharding or Sharding()
        return self.facts.sharding

    def add_param(self, name: str, printed: str) -> None:
        """The first value stands, as each rank may print its own. One with parts stays the text that it is."""
        params = self.facts.params
        if name not in params and len(params) < limits.PARAMS and self._param_chars < limits.PARAM_TEXT_BYTES:
            self._param_chars += len(printed)
            params[name] = printed.strip()
            with contextlib.suppress(FormatError):
                params[name] = flatten({name: literal(params[name])}).get(name, params[name])

    def fit(self, kind: Kind, step: int, values: list[float], label: str) -> Fit:
        if kind in self.tracks:
            return self.tracks[kind].fit(step, values, label)
        # Another training may print more keys than the first, or fewer.
        axis, keys = kind
        alike = (track for track in self.tracks.values() if track.axis == axis and track.keys[0] == keys[0])
        return Fit.GOES_BACK if any(step < track.steps[-1] for track in alike) else Fit.GOES_ON

    def add_row(self, kind: Kind, step: int, values: list[float], label: str) -> None:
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
        self.facts.exit, self.weight = None, Weight.NONE  # only what follows the last row counts

    def reach(self, step: int, line: str) -> None:
        if self.last_step is None or step > self.last_step:
            self.stride, self.last_step = 1 if self.last_step is None else step - self.last_step, step
            self.clock.note(step, line)

    def end(self, exit: Exit, weight: Weight) -> None:
        if weight > self.weight:
            self.facts.exit, self.weight = exit, weight

    def has_few_rows(self) -> bool:
        return self.rows < _FEWEST_GUESSED_ROWS

    def has_trained(self) -> bool:
        """An evaluation alone is no training, and neither is a sentence about a loss."""
        is_guessed = self.grammar is None or self.grammar.format == Grammar.format
        return self.last_step is not None and not (is_guessed and self.has_few_rows())

    def finish(self) -> Facts:
        facts, grammar = self.facts, self.grammar
        if grammar:
            series = by_key(one for track in self.tracks.values() for one in track.series())
            facts.format, facts.series = grammar.format, list(map(grammar.chart, series.values()))
            facts.gauges = {key: gauge for key, gauge in grammar.gauges.items() if key in series}
        self.job.is_of_a_framework = facts.format != Grammar.format
        facts.makes_run = self.has_trained()
        if self.is_done:
            facts.finished, facts.exit = True, None
        elif facts.exit or self.job.paused:
            facts.finished = False
        elif self.planned is not None:  # the last steps may be too few for a row of their own
            facts.finished = self.last_step is not None and self.last_step + self.stride > self.planned
        if any(track.ranks_differ for track in self.tracks.values()):
            facts.notes.append("where a step was printed more than once with other values, took the first")
        facts.notes += [f"left out {number:,} printed row(s): {why}" for why, number in self.left_out.items()]
        return facts
