"""Finds the curves that two records of a training share, though their keys, steps and rounding may differ.

`mine` is the record to be placed, such as a console log. `theirs` is the one whose keys and steps count.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bridge.model import Precision, Series
from bridge.model.kinship import TELLING_POINTS, Steps, is_copy, is_measured, rounding
from bridge.model.points import History, comparable, same_values
from bridge.parsing import hints

_COMPARED_POINTS, _COMPARED_KEYS = 100, 300


class StepRule(NamedTuple):
    """Their step is `stride` times mine, plus `shift`."""

    stride: int
    shift: int

    def applied_to(self, steps: Steps) -> Steps:
        return steps * self.stride + self.shift


SAME_STEPS = StepRule(1, 0)


def step_rule(mine: Steps, theirs: Steps) -> StepRule | None:
    """The rule that maps the steps onto each other, as far as both go. Each must have at least two."""
    mine, theirs = mine[: len(theirs)], theirs[: len(mine)]
    stride = int((theirs[1] - theirs[0]) // (mine[1] - mine[0] or 1))
    rule = StepRule(stride, int(theirs[0] - stride * mine[0]))
    return rule if stride > 0 and np.array_equal(rule.applied_to(mine), theirs) else None


class Likeness(NamedTuple):
    """How a console log's history compares with a better record."""

    keys: dict[str, tuple[str, Precision]]
    """For each printed key that the record has too, its name there and how it was rounded."""
    points: int
    """How many measurements show that both are of one training."""
    rule: StepRule = SAME_STEPS
    has_rule: bool = True
    """False where the values agree, but no rule maps the steps. `keys` is then empty."""

    def in_their_terms(self, printed: Series, theirs: Series) -> Series:
        steps, precision = self.rule.applied_to(printed.steps), self.keys[printed.key][1]
        return theirs.but(steps=steps, values=printed.values, times=printed.times, precision=precision)


def at_common_steps(left: Series, right: Series) -> tuple[Series, Series]:
    """Both curves, cut down to the first steps that they share."""
    if len(right) < len(left):
        return at_common_steps(right, left)[::-1]
    start = int(np.searchsorted(left.steps, right.steps[0]))
    here = np.arange(start, min(start + _COMPARED_POINTS, len(left)))
    there = np.minimum(np.searchsorted(right.steps, left.steps[here]), len(right) - 1)
    common = left.steps[here] == right.steps[there]
    return left.take(here[common]), right.take(there[common])


def are_alike(printed: Series, theirs: Series) -> bool:
    """Whether both begin with the same measurements. It compares by position, and ignores the steps."""
    return is_measured(printed) and is_copy(printed.take(slice(TELLING_POINTS)), theirs.take(slice(TELLING_POINTS)))


def likeness(printed: History, theirs: History) -> Likeness:
    found = _likeness_under(SAME_STEPS, printed, theirs)
    if found.points:
        return found
    # One may count from 1 and the other from 0, or one may have no steps at all.
    for mine in filter(is_measured, printed.values()):
        for other in closest_names_first(mine, theirs):
            length = min(len(mine), len(other), _COMPARED_POINTS)
            if length > 1 and are_alike(mine, other):
                rule = step_rule(mine.steps[:length], other.steps)
                return _likeness_under(rule, printed, theirs) if rule else Likeness({}, length, has_rule=False)
    return found


def closest_names_first(mine: Series, theirs: History) -> list[Series]:
    own_words = set(hints.words(mine.key))

    def distance(other: Series) -> tuple[int, int]:
        words = set(hints.words(other.key))
        return -len(words & own_words), len(words ^ own_words)

    return sorted((other for other in theirs.values() if len(other)), key=distance)[:_COMPARED_KEYS]


def has_the_name_of(mine: Series, other: Series) -> bool:
    """Whether the keys have the same words, as `grad norm` and `grad-norm` do."""
    return hints.words(mine.key) in (hints.words(other.key), hints.words(other.chart_key))


def _likeness_under(rule: StepRule, printed: History, theirs: History) -> Likeness:
    keys: dict[str, tuple[str, Precision]] = {}
    points = 0
    for key, series in list(printed.items())[:_COMPARED_KEYS]:
        mine = series if rule == SAME_STEPS else series.but(steps=rule.applied_to(series.steps))
        for other in closest_names_first(mine, theirs):
            left, right = at_common_steps(mine, other)
            is_alike = bool(len(left)) and are_alike(left, right)
            is_free = all(other.key != name for name, _ in keys.values())
            if len(left) and is_free and (is_alike or has_the_name_of(mine, other)):
                precision = rounding(left.values, right.values, column=mine.values)
                if precision is not None:
                    keys[key] = other.key, precision
                    same = same_values(comparable(left.values), comparable(right.values), precision)
                    points += int(same.sum()) * is_alike
                    break
    return Likeness(keys, points, rule)


def contradicts(printed: History, theirs: History) -> bool:
    """Whether a printed loss is neither theirs, nor a mean of theirs since the row before."""
    mine = max(_losses(printed), key=len, default=None)
    fits = [_could_be_means(mine, other) for other in _losses(theirs)[:_COMPARED_KEYS]] if mine else []
    return False in fits and True not in fits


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
