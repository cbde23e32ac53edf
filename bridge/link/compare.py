"""Finds the curves that two histories share, though their keys, steps and rounding may differ."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from bridge.link.curves import at_common_steps, begin_alike, is_copy, is_measured, rounding_of
from bridge.link.thresholds import FEWEST_CONTRADICTING_CURVES
from bridge.model import Precision, Series
from bridge.model.points import History, held
from bridge.model.series import EXACT, Steps
from bridge.parsing import hints
from bridge.support.properties import cached_property

_MOST_TRIED = 50


class StepRule(NamedTuple):
    """Their step is `stride` times mine, plus `shift`."""

    stride: int = 1
    shift: int = 0

    def applied_to(self, steps: Steps) -> Steps:
        return steps * self.stride + self.shift


class _Axis(NamedTuple):
    """How one of my step counters maps to theirs."""

    rule: StepRule | None
    """None where the values are the same in order, but no rule leads from my steps to theirs."""
    their_name: str


class Match(NamedTuple):
    """Their curve that has the values of one of mine."""

    key: str
    precision: Precision


class Comparison:
    """`mine` is the history to be placed, such as a console log. `theirs` is the one whose keys and steps count."""

    def __init__(self, mine: History, theirs: History, aliases: Mapping[str, str] | None = None) -> None:
        """`aliases` are other names of my keys."""
        self.mine = {key: series for key, series in mine.items() if len(series) and not series.summary}
        self.theirs = {key: series for key, series in theirs.items() if len(series)}
        names = {series.chart_key: key for key, series in self.theirs.items()} | {key: key for key in self.theirs}
        found = {key: names.get(key) or names.get((aliases or {}).get(key, "")) for key in mine}
        self.namesakes = {key: name for key, name in found.items() if name}
        """For each of my keys that they have too, whatever its values, their spelling."""
        self._by_words = {hints.words(name): key for name, key in names.items()}
        self._measured = sorted(filter(is_measured, self.mine.values()), key=len, reverse=True)
        self._axes: dict[str, _Axis] = {}
        for series in self._measured[:_MOST_TRIED]:
            if series.step_key not in self._axes and (axis := self._axis_of(series)):
                self._axes[series.step_key] = axis
        self.matches: dict[str, Match] = {}
        """By my key."""
        self._match_by_name()
        self._match_by_values()

    def named_like(self, series: Series) -> Series | None:
        """Their curve whose key has the same words, as `grad norm` and `grad-norm` do."""
        return self.theirs.get(self.namesakes.get(series.key) or self._by_words.get(hints.words(series.key), ""))

    def _candidates(self, series: Series) -> list[Series]:
        """Their curves, those with the closest names first."""
        own, namesake = set(hints.words(series.key)), self.named_like(series)

        def distance(other: Series) -> tuple[bool, int, int]:
            words = set(hints.words(other.key))
            return other is not namesake, -len(words & own), len(words ^ own)

        return sorted(self.theirs.values(), key=distance)[:_MOST_TRIED]

    def _axis_of(self, series: Series) -> _Axis | None:
        """One history may count from 1 and the other from 0, or epochs where the other counts batches."""
        for other in self._candidates(series):
            is_in_order = _are_in_order(series, other)
            if is_in_order and (rule := _step_rule(series.steps, other.steps)):
                return _Axis(rule, other.step_key)
            if self._precision(series, other):
                return _Axis(StepRule(), other.step_key)
            if is_in_order:
                return _Axis(None, other.step_key)
        return None

    def _precision(self, placed: Series, other: Series) -> Precision | None:
        """At which they have the same values. Under another name, those must be such that chance is ruled out."""
        if other is not self.named_like(placed) and not begin_alike(*at_common_steps(placed, other)):
            return None
        return rounding_of(placed, other) or rounding_of(other, placed)

    def _match_by_name(self) -> None:
        taken = set()
        for key, series in sorted(self.mine.items(), key=lambda pair: pair[0] not in self.namesakes):
            other = self.named_like(series)
            if other and other.key not in taken and (precision := self._precision(*self._side_by_side(series, other))):
                self.matches[key] = Match(other.key, precision)
                taken.add(other.key)

    def _match_by_values(self) -> None:
        taken = {match.key for match in self.matches.values()}
        for series in (one for one in self._measured if one.key not in self.matches and one.step_key in self._axes):
            for other in (one for one in self._candidates(series) if one.key not in taken):
                if precision := self._precision(*self._side_by_side(series, other)):
                    self.matches[series.key] = Match(other.key, precision)
                    taken.add(other.key)
                    break

    def _side_by_side(self, series: Series, other: Series) -> tuple[Series, Series]:
        """Mine on their steps. Where no rule leads there, as far as the same values in order do."""
        if self.can_place(series) or not _are_in_order(series, other):
            return self.on_their_steps(series), other
        return series.take(slice(len(other))).but(steps=other.steps[: len(series)]), other

    def has_a_rule_for(self, series: Series) -> bool:
        """Whether some curve shows how its steps map to theirs."""
        return series.step_key in self._axes and self.can_place(series)

    def can_place(self, series: Series) -> bool:
        """Steps of which nothing is known count as theirs."""
        return series.step_key not in self._axes or self._axes[series.step_key].rule is not None

    def on_their_steps(self, series: Series) -> Series:
        axis = self._axes.get(series.step_key)
        if axis is None or axis.rule is None:
            return series
        return series.but(steps=axis.rule.applied_to(series.steps), step_key=axis.their_name)

    def in_their_terms(self, series: Series) -> Series:
        """For points of a key that has a match."""
        name, precision = self.matches[series.key]
        steps = self.on_their_steps(series).steps
        return self.theirs[name].but(steps=steps, values=series.values, times=series.times, precision=precision)

    def _measured_pairs(self) -> Iterator[tuple[Series, Series]]:
        for series in self._measured:
            name, precision = self.matches.get(series.key) or (self.namesakes.get(series.key, ""), EXACT)
            if name in self.theirs:
                placed, other = self._side_by_side(series, self.theirs[name])
                yield placed.but(precision=precision), other

    @cached_property
    def shared(self) -> int:
        """How many of my measurements they have."""
        return sum(int(held(placed, other).sum()) for placed, other in self._measured_pairs())

    @cached_property
    def compared(self) -> int:
        """How many of my measurements lie at a step that their curve has too."""
        return sum(int(np.isin(placed.steps, other.steps).sum()) for placed, other in self._measured_pairs())

    @property
    def mostly_agrees(self) -> bool:
        """Trainings with one seed have the same batch sizes or token counts, though other losses."""
        is_telling = self.shared > 1 or any(is_copy(*pair) for pair in self._measured_pairs())
        return is_telling and 2 * self.shared > self.compared

    @property
    def theirs_goes_further(self) -> bool:
        return any(
            other.steps[-1] > placed.steps[-1] for placed, other in self._measured_pairs() if self.can_place(placed)
        ) or any(len(other) > len(placed) for placed, other in self._measured_pairs() if not self.can_place(placed))

    @property
    def matched_keys(self) -> set[str]:
        """Theirs."""
        return {match.key for match in self.matches.values()}

    @property
    def has_them_all(self) -> bool:
        """Whether they have each point of my curves that have a match."""
        placed = (self.in_their_terms(self.mine[key]) for key in self.matches)
        return all(held(series, self.theirs[series.key]).all() for series in placed)

    def loss_cannot_be_theirs(self) -> bool:
        """Whether my loss is neither one of theirs, nor its mean since my row before."""
        mine = max(_losses(self.mine), key=len, default=None)
        fits = [_could_be_means(mine, other) for other in _losses(self.theirs)[:_MOST_TRIED]] if mine else []
        return False in fits and True not in fits

    def namesakes_differ(self) -> bool:
        """Whether several measures have the same names and as many rows as theirs, but other values."""
        pairs = ((series, self.named_like(series)) for series in self._measured if hints.is_measure(series.key))
        differing = [series for series, other in pairs if other and len(other) == len(series) > 1]
        return len(differing) >= FEWEST_CONTRADICTING_CURVES and not self.shared


def _are_in_order(mine: Series, theirs: Series) -> bool:
    return min(len(mine), len(theirs)) > 1 and begin_alike(mine, theirs)


def _step_rule(mine: Steps, theirs: Steps) -> StepRule | None:
    """The rule that maps the steps onto each other, as far as both go. Each must have at least two."""
    mine, theirs = mine[: len(theirs)], theirs[: len(mine)]
    stride = int((theirs[1] - theirs[0]) // (mine[1] - mine[0] or 1))
    rule = StepRule(stride, int(theirs[0] - stride * mine[0]))
    return rule if stride > 0 and np.array_equal(rule.applied_to(mine), theirs) else None


def _losses(history: History) -> list[Series]:
    return [series for series in history.values() if hints.is_loss(series.key) and is_measured(series)]


def _could_be_means(mine: Series, theirs: Series) -> bool | None:
    """None where they have no step in common."""
    common, _ = at_common_steps(mine, theirs)
    rows = np.searchsorted(mine.steps, common.steps)
    starts = np.where(rows > 0, np.searchsorted(theirs.steps, mine.steps[rows - 1], side="right"), 0)
    ends = np.searchsorted(theirs.steps, common.steps, side="right")
    within = [
        theirs.values[start:end].min() - slack <= value <= theirs.values[start:end].max() + slack
        for value, start, end in zip(common.values, starts, ends, strict=True)
        for slack in [1e-3 * max(abs(value), 1)]
        if start < end
    ]
    return 2 * sum(within) > len(within) if within else None
