"""Finds the points on a tracker that the files show as wrong. That the files merely lack a point shows nothing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from bridge.identity.state import Reader
from bridge.link.curves import digits_of, found_by_value, is_measured, same_in_order
from bridge.model import Series
from bridge.model.points import Mask, exactly_in, held, surplus
from bridge.syncing.diff import Diff
from bridge.syncing.ownership import Sorted, proven_own
from bridge.syncing.position import Position

TRAINED_OVER, CUT_SHORT, TWICE = "trained over by a resume", "cut short", "sent twice"
SET_ASIDE, OTHER_RUN = "another rank's, or a printed copy", "another run's"
MOVED, REPLACED = "now under another key or step", "replaced by a later result"
_DIGITS_AGAINST_CHANCE = 12
"""A log that was rotated may go on with the values that it had before, but not for so many digits."""

_Finding = tuple[str, str, Mask]
"""A reason, a metric's name on the tracker, and a mask over its stored points."""


class Wrong(NamedTuple):
    reason: str
    series: Series
    """Its key is the tracker's."""


class _StepMap(NamedTuple):
    """Where a curve's points lie on the tracker, and where the files have them."""

    old: np.ndarray
    new: np.ndarray

    def agrees_with(self, other: _StepMap) -> bool:
        _, mine, theirs = np.intersect1d(self.old, other.old, return_indices=True)
        return bool(len(mine)) and np.array_equal(self.new[mine], other.new[theirs])


class Review:
    """Every name here is the tracker's.

    A point that equals a row which the files show as wrong is runbridge's own. One that the files only speak against
    is a suspect: a person may have logged it, so the state must prove that a sync did.
    """

    def __init__(self, diff: Diff, stored: Mapping[str, Series], due: Mapping[str, Series]) -> None:
        """`due` are the points that an earlier sync has found wrong, and has not yet taken back."""
        self._diff, self._disk, self._state = diff, diff.disk, diff.tracker.state
        self._is_read_anew = diff.tracker.reader is not Reader.SAME
        self.wanted = diff.by_tracker_name(diff.run.metrics)
        self.totals = {name for name, series in self.wanted.items() if series.summary}
        self.stored = {name: series for name, series in stored.items() if name not in diff.names_of_other_options}
        self._right = {name: held(series, self.wanted.get(name)) for name, series in self.stored.items()}
        was_due = {name: exactly_in(series, due.get(name)) for name, series in self.stored.items()}
        self._unexplained = {name: ~(right | was_due[name]) for name, right in self._right.items()}

        # Each step explains some of the points that are left.
        may_judge = diff.position is not Position.OLDER
        twice = list(self._sent_twice()) if may_judge else []
        shown = self._take(self._shown_by_rows()) if may_judge else []
        unknown = dict(self._unexplained)
        suspects = [] if diff.says_less or diff.tracker.foreign else self._take(self._suspects())

        repeated, by_rows, suspected = map(self._by_name, (twice, shown, suspects))
        right = {name: mask & ~repeated[name] for name, mask in self._right.items()}
        points = {
            name: Sorted(series, right[name] & ~was_due[name], by_rows[name], unknown[name], suspected[name])
            for name, series in self.stored.items()
        }
        own = proven_own(points, self._state, self.totals, known=self.wanted.keys())
        proven = [(reason, name, mask & own[name]) for reason, name, mask in suspects]
        unproven = [(reason, name, mask & ~own[name] & self._stands_alone(name)) for reason, name, mask in suspects]

        self.wrong = self._series_of(twice + shown + proven)
        self.doubtful = self._series_of(unproven)
        """They look wrong, but a person may have logged them."""
        self.right = self._points(right)
        self.unexplained = self._points(self._unexplained)
        """The points that only the tracker has."""
        self.own = self._points({name: right[name] | (own[name] & self._unexplained[name]) for name in right})
        """The points that stay, and are known to be runbridge's."""

    def _points(self, masks: Mapping[str, Mask]) -> dict[str, Series]:
        return {name: self.stored[name].take(mask) for name, mask in masks.items() if mask.any()}

    def _take(self, findings: Iterator[_Finding]) -> list[_Finding]:
        """Gives each point the first reason that applies to it."""
        taken = []
        for reason, name, mask in findings:
            if (mask := mask & self._unexplained[name]).any():
                self._unexplained[name] = self._unexplained[name] & ~mask
                taken.append((reason, name, mask))
        return taken

    def _by_name(self, findings: list[_Finding]) -> dict[str, Mask]:
        masks = {name: np.zeros(len(series), dtype=bool) for name, series in self.stored.items()}
        for _, name, mask in findings:
            masks[name] |= mask
        return masks

    def _series_of(self, findings: list[_Finding]) -> list[Wrong]:
        return [Wrong(reason, self.stored[name].take(mask)) for reason, name, mask in findings if mask.any()]

    def _open(self) -> list[tuple[str, Series]]:
        """The metrics that still have an unexplained point."""
        return [(name, series) for name, series in self.stored.items() if self._unexplained[name].any()]

    def _sent_twice(self) -> Iterator[_Finding]:
        for name in sorted(self.stored.keys() & self.wanted.keys()):
            yield TWICE, name, surplus(self.stored[name], self.wanted[name])

    def _stands_alone(self, name: str) -> Mask:
        """The points at a step where the tracker has no right one."""
        stored = self.stored[name]
        return ~np.isin(stored.steps, stored.steps[self._right[name]])

    # Rows of the files.

    def _shown_by_rows(self) -> Iterator[_Finding]:
        run = self._disk.run
        for reason, rows in ((TRAINED_OVER, run.abandoned), (SET_ASIDE, run.provenance.set_aside)):
            for name, series in self._diff.by_tracker_name(rows).items():
                if name in self.stored:
                    yield reason, name, held(self.stored[name], series)
        # A split's `loss` is called `test/loss` only once the training's own has arrived.
        for name, stored in self._open():
            ending = f"/{self.wanted[name].key}" if name in self.wanted else None
            for series in (one for key, one in run.metrics.items() if ending and key.endswith(ending)):
                if is_measured(series) and held(stored, series)[0]:
                    yield MOVED, name, held(stored, series)

    # Suspects.

    def _suspects(self) -> Iterator[_Finding]:
        if not self._open():
            return
        yield from self._moved_whole()
        yield from self._moved_scores()
        yield from self._moved_in_part() if self._is_read_anew else self._earlier_results()
        yield from self._cut_short()
        yield from self._trained_over()
        if any(name not in self.totals for name, _ in self._open()):
            for name, series in self._diff.points_of_other_runs.items():
                if name in self.stored:
                    yield OTHER_RUN, name, exactly_in(self.stored[name], series)

    def _moved_whole(self) -> Iterator[_Finding]:
        """Curves whose values the files have in the same order, under another key or at other steps."""
        names = {series.key: name for name, series in self.wanted.items()}
        pairs = [
            (name, stored, curve, _StepMap(stored.steps, curve.steps[: len(stored)]))
            for name, stored in self._open()
            for curve in self._disk.curves_beginning_with(stored.values[0], stored.precision)
            if curve.key in names and curve is self._disk.history.get(curve.key) and same_in_order(stored, curve).all()
        ]
        moves = []
        for name, stored, curve, steps in pairs:
            if is_measured(curve) and self._is_no_coincidence(stored, curve, names[curve.key], steps):
                moves.append(steps)
                yield MOVED, name, np.ones(len(stored), dtype=bool)
        # Any two stretches of a constant are alike. So it has moved only where a measured curve has, and likewise.
        for name, stored, _, steps in pairs:
            if any(map(steps.agrees_with, moves)) or (self._is_read_anew and np.array_equal(*steps)):
                yield MOVED, name, np.ones(len(stored), dtype=bool)

    def _is_no_coincidence(self, stored: Series, curve: Series, name: str, steps: _StepMap) -> bool:
        """`name` is what the tracker calls `curve`."""
        if not self._is_read_anew and held(curve.take(slice(len(stored))), self.stored.get(name)).all():
            return False  # both were sent, as two metrics with the same values
        if np.array_equal(*steps):
            return True
        may_be_rotated = curve.steps[0] > stored.steps[-1]
        return len(stored) * digits_of(stored.values) >= _DIGITS_AGAINST_CHANCE or not (
            may_be_rotated or len(stored) < 2
        )

    def _moved_in_part(self) -> Iterator[_Finding]:
        """An earlier reader may have put only some rows under another key, or have sent them under two."""
        curves = [series for series in self.wanted.values() if is_measured(series)]
        for name, stored in self._open():
            rest = stored.take(self._unexplained[name])
            may_be_rotated = name in self.wanted and rest.steps[-1] < self.wanted[name].steps[0] - 1
            for curve in () if may_be_rotated else curves:
                if (held(rest, curve) | found_by_value(rest, curve)).all():
                    yield MOVED, name, self._unexplained[name]
                    break

    def _moved_scores(self) -> Iterator[_Finding]:
        """A score without a step was put where the history then ended."""
        for name, stored in self._open():
            if name in self.wanted and self.wanted[name].key in self._disk.run.provenance.stepless:
                at_the_end = stored.but(steps=np.full(len(stored), self.wanted[name].steps[-1]))
                yield MOVED, name, held(at_the_end, self.wanted[name]) & (stored.steps == self._state.last_step)

    def _earlier_results(self) -> Iterator[_Finding]:
        """A total, a best value or a score that the files now give anew."""
        run = self._disk.run
        for name, stored in self._open():
            if (wanted := self.wanted.get(name)) is None or wanted.key not in self._disk.history:
                continue
            is_lone = wanted.key not in self._disk.identifying or len(wanted) == run.provenance.scores.get(wanted.key)
            replaced = np.isin(stored.steps, wanted.steps[-1:]) & (is_lone or wanted.key in run.provenance.scores)
            if wanted.key in run.provenance.stepless and not held(wanted, stored)[-1]:
                replaced |= stored.steps == self._state.last_step
            yield REPLACED, name, replaced | wanted.summary

    def _contradicted(self, name: str) -> Mask:
        return self._unexplained[name] & np.isin(self.stored[name].steps, self.wanted[name].steps)

    def _cut_short(self) -> Iterator[_Finding]:
        for name, stored in self._open():
            if name in self.wanted:
                yield CUT_SHORT, name, self._contradicted(name) & (stored.steps == self._state.open_step)

    def _trained_over(self) -> Iterator[_Finding]:
        """Where a resume has not left the rows of the attempt before it in the files."""
        firsts = []
        for name, stored in self._open():
            if name in self.wanted and self.wanted[name].key in self._disk.measured:
                steps = stored.steps[self._contradicted(name)]
                tried = [*steps[:1].tolist(), *steps[steps > (self._state.saved_step or 0)][:1].tolist()]
                firsts += [(step, name) for step in tried if self._diff.has_resumed_at(step)]
        if not firsts:
            return
        step, main = min(firsts)
        for name, stored in self._open():
            if name in self.wanted and self.wanted[name].step_key == self.wanted[main].step_key:
                yield TRAINED_OVER, name, stored.steps >= step
