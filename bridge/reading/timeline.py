"""A timeline is one training's history, gathered from the files that hold parts of it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from bridge.model import Param, Series
from bridge.model.points import History, by_key, first_step, last_step, merged
from bridge.model.settings import settings_of
from bridge.reading.sources import Source

UNKNOWN_CAUSE = "unknown"


@dataclass(eq=False)
class Timeline:
    sources: list[Source] = field(default_factory=list)
    history: dict[str, Series] = field(default_factory=dict)
    abandoned: list[Series] = field(default_factory=list)
    set_aside: list[Series] = field(default_factory=list)
    """See `Run.set_aside`."""
    restarts: list[str] = field(default_factory=list)
    """Why each job before the last one ended."""
    _copies: list[History] = field(default_factory=list)

    @classmethod
    def of(cls, source: Source) -> Timeline:
        return cls([source], by_key(source.facts.series), list(source.facts.abandoned))

    @property
    def first_step(self) -> int:
        return first_step(self.history.values()) or 0

    @property
    def last_step(self) -> int:
        return last_step(self.history.values()) or 0

    @property
    def started(self) -> float:
        return min((source.facts.started for source in self.sources if source.facts.started), default=math.inf)

    @property
    def age_order(self) -> tuple[float, int, int]:
        recorded = [source.facts.started for source in self.sources if source.facts.started]
        return (
            max(recorded or [source.entry.file.modified for source in self.sources] or [0]),
            min((source.number for source in self.sources), default=0),
            self.last_step,
        )

    @property
    def span(self) -> tuple[float, float] | None:
        """The wall times of its first and last point."""
        times = [time for series in self.history.values() for time in series.times[[0, -1]].tolist()]
        known = list(filter(math.isfinite, times))
        return (min(known), max(known)) if known else None

    @property
    def trial(self) -> str | None:
        return next((source.facts.trial for source in self.sources if source.facts.trial), None)

    def is_surely_not(self, other: Timeline) -> bool:
        """Two trials are never one training, and neither are two that one file tells apart."""
        numbers = {source.entry.file.path: source.number for source in self.sources}
        in_one_file = any(numbers.get(one.entry.file.path, one.number) != one.number for one in other.sources)
        return in_one_file or len({self.trial, other.trial} - {None}) > 1

    @property
    def stream_formats(self) -> set[str]:
        """A training writes one stream of a format, so two of them with the same numbers are two trainings."""
        return {source.facts.format for source in self.sources if source.facts.series and source.facts.stream}

    @property
    def settings(self) -> dict[str, Param]:
        """As the latest file that has any gives them."""
        given = (source.facts.params or source.facts.derived_params for source in reversed(self.sources))
        return settings_of(next(filter(None, given), {}))

    @property
    def finished(self) -> bool | None:
        """What the files that reach furthest say."""
        end = self.last_step
        said = []
        for facts in (source.facts for source in self.sources):
            if facts.finished is not None:
                # A piece may reach further than the history, by points that were abandoned.
                reached = min(last_step(facts.series) or 0, end)
                said.append((max(reached, facts.step or 0), facts.finished))
        return max(said)[1] if said else None

    def abandon(self, steps: dict[str, int]) -> None:
        """Gives up each key's points from its step on."""
        for key, step in steps.items():
            series = self.history.pop(key)
            self.abandoned.append(series.take(series.steps >= step))
            if series.steps[0] < step:
                self.history[key] = series.take(series.steps < step)

    def extend(self, later: Timeline) -> None:
        """Adds a further piece of the same log."""
        self.sources += later.sources
        self.abandoned += later.abandoned
        self.set_aside += later.set_aside
        self.restarts += later.restarts
        self.history = by_key([*self.history.values(), *later.history.values()])

    def merge(self, other: Timeline) -> None:
        """Adds another record of the same training."""
        self._copies = [*(self._copies or [self.history]), other.history]
        self.sources += other.sources
        self.abandoned += other.abandoned
        self.set_aside += other.set_aside
        self.restarts = max(self.restarts, other.restarts, key=len)
        keys = dict.fromkeys(key for copy in self._copies for key in copy)
        self.history = {key: merged([copy[key] for copy in self._copies if key in copy]) for key in keys}
