"""Which of a recorded run's curves its output folder has too, and what the recorded ones add."""

from __future__ import annotations

import numpy as np

from bridge.model import Run, Series
from bridge.model.kinship import is_copy, is_measured, rounding
from bridge.model.points import first_step, held
from bridge.model.series import EXACT, Precision
from bridge.reading.consoles.likeness import at_common_steps, likeness

_TELLING_POINTS, _MOST_TRIED = 6, 50


class Comparison:
    def __init__(self, run: Run, recorded: Run) -> None:
        self.run, self.recorded = run, recorded
        self._curves = {key: series for key, series in recorded.history.items() if not series.summary}
        self._likeness = found = likeness(self._curves, run.history)
        self._is_placed = found.stride > 0 and found.points > 0
        self._axes = {self._curves[key].step_key: run.metrics[name].step_key for key, (name, _) in found.keys.items()}
        self.first_step = first_step(self._curves.values())
        pairs = [(mine, theirs) for mine in self._curves.values() if (theirs := self._counterpart(mine))]
        pairs = [self._side_by_side(mine, theirs) for mine, theirs in pairs if is_measured(mine)]
        self.shared = sum(int(held(mine, theirs).sum()) for mine, theirs in pairs)
        compared = sum(int(np.isin(mine.steps, theirs.steps).sum()) for mine, theirs in pairs)
        self.agrees = self.shared > 1 and 2 * self.shared > compared
        self.folder_goes_further = any(theirs.steps[-1] > mine.steps[-1] for mine, theirs in pairs)

    def _counterpart(self, mine: Series) -> Series | None:
        theirs, recording = self.run.metrics, self.recorded.recording
        if mine.key in self._likeness.keys:
            return theirs[self._likeness.keys[mine.key][0]]
        other = recording.other_keys.get(mine.key, "") if recording else ""
        if named := theirs.get(mine.key) or theirs.get(other):
            return named
        if self._is_placed or not is_measured(mine):
            return None
        start = mine.take(slice(_TELLING_POINTS))
        return next((one for one in list(theirs.values())[:_MOST_TRIED] if is_copy(start, one)), None)

    def _on_their_steps(self, mine: Series) -> Series:
        found = self._likeness
        if not self._is_placed or mine.step_key not in self._axes:
            return mine
        return mine.but(steps=mine.steps * found.stride + found.shift, step_key=self._axes[mine.step_key])

    def _side_by_side(self, mine: Series, theirs: Series) -> tuple[Series, Series]:
        """Where no rule leads from one's steps to the other's, they are compared point by point."""
        placed = self._on_their_steps(mine)
        if not self._is_copy_at_its_steps(placed, theirs) and is_copy(mine.take(slice(_TELLING_POINTS)), theirs):
            placed, theirs = (one.but(steps=np.arange(len(one))) for one in (mine, theirs))
        return placed.but(precision=self._rounding(placed, theirs) or EXACT), theirs

    @staticmethod
    def _rounding(mine: Series, theirs: Series) -> Precision | None:
        left, right = at_common_steps(mine, theirs)
        if not len(left):
            return None
        known = mine.precision.coarser(theirs.precision)
        return rounding(right.values, left.values, known, theirs.values) or rounding(left.values, right.values, known)

    def _is_copy_at_its_steps(self, mine: Series, theirs: Series) -> bool:
        return self._rounding(mine, theirs) is not None

    def add_curves(self) -> None:
        """The folder's keys, steps and values stay, since they may have been sent."""
        run, recording = self.run, self.run.recording
        assert recording
        for mine in self.recorded.metrics.values():
            placed, theirs = self._on_their_steps(mine), self._counterpart(mine)
            key = self._key_for(mine) if theirs is None else theirs.key
            if theirs is None:
                run.metrics[key] = placed.but(key=key)
            elif mine.key in self._curves and not theirs.summary:
                key = self._add_to(theirs, placed, mine)
            if key != mine.key:
                recording.other_keys[key] = mine.key
            if mine.key in self._curves and not np.array_equal(run.metrics[key].steps, mine.steps):
                recording.on_own_steps.setdefault(key, mine.but(key=key, chart_key=run.metrics[key].chart_key))

    def _key_for(self, mine: Series) -> str:
        """The one that the folder will have, once it has that curve."""
        recording = self.recorded.recording
        return recording.other_keys.get(mine.key, mine.key) if recording else mine.key

    def _add_to(self, theirs: Series, placed: Series, mine: Series) -> str:
        """Returns the key that has the recorded points."""
        run, precision = self.run, self._rounding(placed, theirs)
        has_no_common_step = not np.isin(placed.steps, theirs.steps).any()
        if precision is None and is_copy(mine.take(slice(_TELLING_POINTS)), theirs):
            if (more := len(mine) - len(theirs)) > 0:
                run.warnings.append(f"left out {more:,} recorded point(s) of {mine.key}: their steps cannot be told")
        elif precision is None and not (has_no_common_step and self._is_placed):
            key = f"{self.recorded.formats[0]}/{mine.key}"  # another measure, such as a mean, under the same name
            run.metrics[key] = placed.but(key=key, chart_key=key)
            return key
        else:
            run.metrics[theirs.key] = _completed(theirs, placed, precision or EXACT, run.abandoned.get(theirs.key))
        return theirs.key


def _completed(theirs: Series, recorded: Series, precision: Precision, abandoned: Series | None) -> Series:
    """With the recorded times where it has none, and the recorded points at the steps that it lacks."""
    at = np.minimum(np.searchsorted(recorded.steps, theirs.steps), len(recorded) - 1)
    is_undated = np.isnan(theirs.times) & (recorded.steps[at] == theirs.steps)
    whole = theirs.but(times=np.where(is_undated, recorded.times[at], theirs.times))
    recorded = recorded.but(precision=precision)
    return whole.followed_by([recorded.take(~np.isin(recorded.steps, theirs.steps) & ~held(recorded, abandoned))])
