"""Finds, among many records, the few that may have another's values, without comparing it with each."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

import numpy as np

from bridge.link.curves import at_common_steps, begin_alike
from bridge.link.thresholds import COARSEST_ROUNDING, TELLING_POINTS
from bridge.model import Series

Owner = TypeVar("Owner", bound=Hashable)

_NEAREST_VALUES, _MOST_TRIED = 100, 20


def _first_in_order(curve: Series) -> Series:
    """One record may count its calls where another has epochs."""
    first = curve.take(slice(TELLING_POINTS))
    return first.but(steps=np.arange(len(first)))


class Candidates(Generic[Owner]):
    def __init__(self, curves: Iterable[tuple[Owner, Series]]) -> None:
        listed = list(curves)
        self._owners = [owner for owner, _ in listed]
        self._by_step = _Index([curve for _, curve in listed])
        self._in_order = _Index([_first_in_order(curve) for _, curve in listed])

    def like(self, curves: Iterable[Series], is_eligible: Callable[[Owner], bool] = lambda owner: True) -> list[Owner]:
        """Those that have the values of one of these curves, at its steps or in its order."""
        found: dict[Owner, None] = {}
        for curve in curves:
            for index, mine in ((self._by_step, curve), (self._in_order, _first_in_order(curve))):
                close = [number for number in index.closest(mine) if is_eligible(self._owners[number])]
                for number in close[:_MOST_TRIED]:
                    if self._owners[number] not in found and begin_alike(*at_common_steps(mine, index.curves[number])):
                        found[self._owners[number]] = None
        return list(found)


class _Index:
    def __init__(self, curves: list[Series]) -> None:
        self.curves = curves
        self._at_step: dict[int, list[tuple[float, int]]] = defaultdict(list)
        for number, curve in enumerate(curves):
            for step, value in zip(curve.steps.tolist(), curve.values.tolist(), strict=True):
                if math.isfinite(value):
                    self._at_step[step].append((value, number))
        for points in self._at_step.values():
            points.sort()

    def closest(self, curve: Series) -> list[int]:
        """The curves that are within rounding of it at several steps, or at the only one. The closest come first."""
        votes, distances = Counter[int](), defaultdict[int, float](float)
        for step, value in zip(curve.steps.tolist(), curve.values.tolist(), strict=True):
            points, slack = self._at_step.get(step, []), COARSEST_ROUNDING * max(abs(value), 1)
            start, middle, end = (bisect_left(points, (bound, 0)) for bound in (value - slack, value, value + slack))
            for theirs, number in points[max(start, middle - _NEAREST_VALUES) : min(end, middle + _NEAREST_VALUES)]:
                votes[number] += 1
                distances[number] += abs(theirs - value) / slack
        close = (number for number, cast in votes.items() if cast >= min(2, len(curve), len(self.curves[number])))
        return sorted(close, key=lambda number: (-votes[number], distances[number]))
