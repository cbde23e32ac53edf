"""A training is one or more pieces, with the history that they add up to."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Generic

from bridge.link.cut import cut_off
from bridge.model import Param, Series
from bridge.model.piece import P, Trust
from bridge.model.points import History, by_key, first_step, last_step, merged
from bridge.model.settings import settings_of

UNKNOWN_CAUSE = "unknown"


@dataclass(eq=False)
class Training(Generic[P]):
    pieces: list[P] = field(default_factory=list)
    history: dict[str, Series] = field(default_factory=dict)
    abandoned: list[Series] = field(default_factory=list)
    set_aside: list[Series] = field(default_factory=list)
    """See `Provenance.set_aside`."""
    restarts: list[str] = field(default_factory=list)
    """Why each job before the last one ended."""
    reasons: dict[str, str] = field(default_factory=dict)
    """For the path of each file that was joined to it, why."""
    _copies: list[History] = field(default_factory=list)

    @classmethod
    def of(cls, piece: P) -> Training[P]:
        return cls([piece], by_key(piece.facts.series), list(piece.facts.abandoned), [], list(piece.facts.restarts))

    @property
    def first_step(self) -> int:
        return first_step(self.history.values()) or 0

    @property
    def last_step(self) -> int:
        return last_step(self.history.values()) or 0

    @property
    def started(self) -> float:
        return min((piece.facts.started for piece in self.pieces if piece.facts.started), default=math.inf)

    @property
    def age_order(self) -> tuple[float, int, int]:
        recorded = [piece.facts.started for piece in self.pieces if piece.facts.started]
        return (
            max(recorded or [piece.written for piece in self.pieces] or [0]),
            min((piece.number for piece in self.pieces), default=0),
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
        return next((piece.facts.trial for piece in self.pieces if piece.facts.trial), None)

    @property
    def trust(self) -> Trust:
        return self.pieces[0].trust

    @property
    def paths(self) -> set[str]:
        return {piece.path for piece in self.pieces}

    @property
    def writer(self) -> tuple[str, Trust] | None:
        """What has written all of its pieces, where they are parts of one log. A snapshot holds the whole."""
        first, last = self.pieces[0], self.pieces[-1]
        is_one_log = first.facts.format == last.facts.format and not (first.facts.snapshot or last.facts.snapshot)
        return (first.facts.format, first.trust) if is_one_log else None

    @property
    def stream_formats(self) -> set[str]:
        return {piece.facts.format for piece in self.pieces if piece.facts.series and piece.facts.stream}

    @property
    def settings(self) -> dict[str, Param]:
        """As the latest file that has any gives them."""
        given = (piece.facts.params or piece.facts.derived_params for piece in reversed(self.pieces))
        return settings_of(next(filter(None, given), {}))

    @property
    def finished(self) -> bool | None:
        """What the files that reach furthest say."""
        end = self.last_step
        said = []
        for facts in (piece.facts for piece in self.pieces):
            if facts.finished is not None:
                # A piece may reach further than the history, by points that were abandoned.
                reached = min(last_step(facts.series) or 0, end)
                said.append((max(reached, facts.step or 0), facts.finished))
        return max(said)[1] if said else None

    def abandon(self, steps: dict[str, int]) -> None:
        """Gives up each key's points from its step on."""
        self.abandoned += cut_off(self.history, steps)
        self._copies = []

    def extend(self, later: Training[P]) -> None:
        """Adds a further part of the same log."""
        self._take_over(later)
        self.restarts += later.restarts
        self.history, self._copies = by_key([*self.history.values(), *later.history.values()]), []

    def merge(self, other: Training[P]) -> None:
        """Adds another history of the same training."""
        self._copies = [*(self._copies or [self.history]), other.history]
        self._take_over(other)
        self.restarts = max(self.restarts, other.restarts, key=len)
        keys = dict.fromkeys(key for copy in self._copies for key in copy)
        self.history = {key: merged([copy[key] for copy in self._copies if key in copy]) for key in keys}

    def _take_over(self, other: Training[P]) -> None:
        self.pieces += other.pieces
        self.abandoned += other.abandoned
        self.set_aside += other.set_aside
        self.reasons = other.reasons | self.reasons
