"""Which printed curves are those of another record, under whatever keys, steps and rounding."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bridge.model import Precision, Series
from bridge.model.kinship import TELLING_POINTS, is_copy, is_measured, rounding
from bridge.model.points import History, comparable, same_values
from bridge.parsing import hints

_COMPARED_POINTS, _COMPARED_KEYS = 100, 300


class Likeness(NamedTuple):
    """Of one printed history to one better record."""

    keys: dict[str, tuple[str, Precision]]
    """For each printed key that the record has too, its name there and how it was rounded."""
    points: int
    """How many measurements show that both are of one training."""
    stride: int = 1
    shift: int = 0
    """The record's step is `stride` times the printed one, plus `shift`. The stride is 0 where no such rule holds."""

    def in_their_terms(self, printed: Series, theirs: Series) -> Series:
        steps, precision = printed.steps * self.stride + self.shift, self.keys[printed.key][1]
        return theirs.but(steps=steps, values=printed.values, times=printed.times, precision=precision)


def at_common_steps(left: Series, right: Series) -> tuple[Series, Series]:
    """The first of them."""
    if len(right) < len(left):
        return at_common_steps(right, left)[::-1]
    start = int(np.searchsorted(left.steps, right.steps[0]))
    here = np.arange(start, min(start + _COMPARED_POINTS, len(left)))
    there = np.minimum(np.searchsorted(right.steps, left.steps[here]), len(right) - 1)
    common = left.steps[here] == right.steps[there]
    return left.take(here[common]), right.take(there[common])


def are_alike(printed: Series, theirs: Series) -> bool:
    """For the two at their common steps."""
    return is_measured(printed) and is_copy(printed.take(slice(TELLING_POINTS)), theirs.take(slice(TELLING_POINTS)))


def likeness(printed: History, theirs: History) -> Likeness:
    found = _by_steps(printed, theirs, 1, 0)
    if found.points:
        return found
    # One may count from 1 and the other from 0, or one may have no steps at all.
    for mine in filter(is_measured, printed.values()):
        for other in most_alike_first(mine, theirs):
            length = min(len(mine), len(other), _COMPARED_POINTS)
            if length > 1 and are_alike(mine, other):
                stride = (other.steps[1] - other.steps[0]) // (mine.steps[1] - mine.steps[0] or 1)
                shift = other.steps[0] - stride * mine.steps[0]
                if stride > 0 and np.array_equal(mine.steps[:length] * stride + shift, other.steps[:length]):
                    return _by_steps(printed, theirs, int(stride), int(shift))
                return Likeness({}, length, stride=0)
    return found


def most_alike_first(mine: Series, theirs: History) -> list[Series]:
    """The most alike in name come first."""
    own_words = set(hints.words(mine.key))

    def distance(other: Series) -> tuple[int, int]:
        words = set(hints.words(other.key))
        return -len(words & own_words), len(words ^ own_words)

    return sorted((other for other in theirs.values() if len(other)), key=distance)[:_COMPARED_KEYS]


def has_the_name_of(mine: Series, other: Series) -> bool:
    """`grad norm` has that of `grad-norm`."""
    return hints.words(mine.key) in (hints.words(other.key), hints.words(other.chart_key))


def _by_steps(printed: History, theirs: History, stride: int, shift: int) -> Likeness:
    keys: dict[str, tuple[str, Precision]] = {}
    points = 0
    for key, series in list(printed.items())[:_COMPARED_KEYS]:
        mine = series if (stride, shift) == (1, 0) else series.but(steps=series.steps * stride + shift)
        for other in most_alike_first(mine, theirs):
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
    return Likeness(keys, points, stride, shift)


def contradicts(printed: History, theirs: History) -> bool:
    """Whether a printed loss is neither theirs, nor a mean of theirs since the row before."""
    losses = [
        [one for one in history.values() if hints.is_loss(one.key) and is_measured(one)]
        for history in (printed, theirs)
    ]
    mine = max(losses[0], key=len, default=None)
    fits = [_could_be_means(mine, other) for other in losses[1][:_COMPARED_KEYS]] if mine else []
    return False in fits and True not in fits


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
