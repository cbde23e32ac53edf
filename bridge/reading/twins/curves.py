"""Which of a recorded run's curves its output folder has too, and what the recorded ones add.

Either may have rounded its values, or count steps differently. `mine` is a recorded curve, `theirs` the folder's.
"""

from __future__ import annotations

import numpy as np

from bridge.model import Run, Series
from bridge.model.kinship import TELLING_POINTS, is_copy, is_measured, rounding
from bridge.model.points import first_step, held
from bridge.model.series import EXACT, Precision
from bridge.reading.likeness import SAME_STEPS, StepRule, are_alike, at_common_steps, closest_names_first, step_rule

_MOST_TRIED = 20


def _rounding(mine: Series, theirs: Series) -> Precision | None:
    """None where they have no step in common, or other values there."""
    left, right = (one.values for one in at_common_steps(mine, theirs))
    if not len(left):
        return None
    known = mine.precision.coarser(theirs.precision)
    return rounding(right, left, known, theirs.values) or rounding(left, right, known, mine.values)


def _begin_alike(mine: Series, theirs: Series) -> bool:
    return is_measured(mine) and min(len(mine), len(theirs)) > 1 and is_copy(mine.take(slice(TELLING_POINTS)), theirs)


def _rule_between(mine: Series, theirs: Series) -> StepRule | None:
    if _begin_alike(mine, theirs) and (rule := step_rule(mine.steps, theirs.steps)):
        return rule
    return SAME_STEPS if _rounding(mine, theirs) else None


class Comparison:
    def __init__(self, run: Run, recorded: Run) -> None:
        assert recorded.recording
        self.run, self.recorded, self._other_keys = run, recorded, recorded.recording.other_keys
        self._curves = {key: series for key, series in recorded.history.items() if not series.summary}
        self._folder_keys = self._by_name()
        """For each recorded key, the key of the same curve in the folder."""
        self._find_by_values()
        pairs = [
            (mine, run.metrics[self._folder_keys[key]])
            for key, mine in self._curves.items()
            if key in self._folder_keys
        ]
        pairs = sorted((pair for pair in pairs if is_measured(pair[0])), key=lambda pair: len(pair[0]))
        self._rules = {
            mine.step_key: (rule, theirs.step_key) for mine, theirs in pairs if (rule := _rule_between(mine, theirs))
        }
        """For each recorded step key, how it maps to the folder's steps, and what those are called."""

        pairs = [self._side_by_side(mine, theirs) for mine, theirs in pairs]
        compared = sum(int(np.isin(mine.steps, theirs.steps).sum()) for mine, theirs in pairs)
        self.shared = sum(int(held(mine, theirs).sum()) for mine, theirs in pairs)
        self.agrees = self.shared > 1 and 2 * self.shared > compared
        self.folder_goes_further = any(theirs.steps[-1] > mine.steps[-1] for mine, theirs in pairs)
        self.first_step = first_step(self._curves.values())

    def _by_name(self) -> dict[str, str]:
        theirs = {series.chart_key: key for key, series in self.run.metrics.items()}
        theirs |= {key: key for key in self.run.metrics}
        found = {key: theirs.get(key) or theirs.get(self._other_keys.get(key, "")) for key in self.recorded.metrics}
        return {key: name for key, name in found.items() if name}

    def _find_by_values(self) -> None:
        free = {key: series for key, series in self.run.history.items() if key not in self._folder_keys.values()}
        for mine in (one for key, one in self._curves.items() if key not in self._folder_keys and is_measured(one)):
            for theirs in closest_names_first(mine, free)[:_MOST_TRIED]:
                left, right = at_common_steps(mine, theirs)
                if (len(left) > 1 and are_alike(left, right)) or _begin_alike(mine, theirs):
                    self._folder_keys[mine.key] = free.pop(theirs.key).key
                    break

    def _on_their_steps(self, mine: Series) -> Series:
        if mine.step_key not in self._rules:
            return mine
        rule, step_key = self._rules[mine.step_key]
        return mine.but(steps=rule.applied_to(mine.steps), step_key=step_key)

    def _side_by_side(self, mine: Series, theirs: Series) -> tuple[Series, Series]:
        """Where no rule leads from one's steps to the other's, they are compared point by point."""
        placed = self._on_their_steps(mine)
        if not _rounding(placed, theirs) and _begin_alike(mine, theirs):
            placed, theirs = (one.but(steps=np.arange(len(one))) for one in (mine, theirs))
        return placed.but(precision=_rounding(placed, theirs) or EXACT), theirs

    def add_curves(self) -> None:
        """The folder's keys, steps and values stay, since they may have been sent."""
        run, recording = self.run, self.run.recording
        assert recording
        for mine in self.recorded.metrics.values():
            # A curve that the folder lacks gets the key that it will have there.
            key = self._folder_keys.get(mine.key) or self._other_keys.get(mine.key, mine.key)
            if key not in run.metrics:
                run.metrics[key] = self._on_their_steps(mine).but(key=key)
            elif mine.key in self._curves and not run.metrics[key].summary:
                key = self._add_to(run.metrics[key], mine)
            if key != mine.key:
                recording.other_keys[key] = mine.key
            if mine.key in self._curves and not np.array_equal(run.metrics[key].steps, mine.steps):
                recording.on_own_steps.setdefault(key, mine.but(key=key, chart_key=run.metrics[key].chart_key))

    def _add_to(self, theirs: Series, mine: Series) -> str:
        """Adds the recorded points to the folder's curve, or as a new one. Returns the key that has them."""
        run, placed = self.run, self._on_their_steps(mine)
        precision, has_rule = _rounding(placed, theirs), mine.step_key in self._rules
        if precision is None and _begin_alike(mine, theirs):
            if (more := len(mine) - len(theirs)) > 0:
                run.warnings.append(f"left out {more:,} recorded point(s) of {mine.key}: their steps cannot be told")
        elif precision or (has_rule and not np.isin(placed.steps, theirs.steps).any()):
            run.metrics[theirs.key] = _completed(theirs, placed, precision or EXACT, run.abandoned.get(theirs.key))
        else:  # another measure under the same name, such as a mean
            key = f"{self.recorded.formats[0]}/{mine.key}"
            run.metrics[key] = placed.but(key=key, chart_key=key)
            return key
        return theirs.key


def _completed(theirs: Series, recorded: Series, precision: Precision, abandoned: Series | None) -> Series:
    """The folder's curve, with the recorded times and points that it lacks."""
    at = np.minimum(np.searchsorted(recorded.steps, theirs.steps), len(recorded) - 1)
    is_undated = np.isnan(theirs.times) & (recorded.steps[at] == theirs.steps)
    whole = theirs.but(times=np.where(is_undated, recorded.times[at], theirs.times))
    recorded = recorded.but(precision=precision)
    return whole.followed_by([recorded.take(~np.isin(recorded.steps, theirs.steps) & ~held(recorded, abandoned))])
