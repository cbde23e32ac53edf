"""Finds, among many histories, the few that may have another's values, without comparing it with each."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Generic, TypeVar

import numpy as np

from bridge.link.curves import at_common_steps, begin_alike, most_rounding
from bridge.link.thresholds import COARSEST_ROUNDING, TELLING_POINTS
from bridge.model import Series

Owner = TypeVar("Owner", bound=Hashable)

_NEAREST_VALUES, _MOST_VOTES, _MOST_TRIED = 50, 30, 20


def _first_in_order(curve: Series) -> Series:
    """One history may count its calls where another has epochs."""
    first = curve.take(slice(TELLING_POINTS))
    return first.but(steps=np.arange(len(first)))


class Candidates(Generic[Owner]):
    def __init__(self, curves: Iterable[tuple[Owner, Series]], at_any_pace: bool = True) -> None:
        """Without `at_any_pace`, only curves that begin with the same values are found, which is quicker."""
        listed = list(curves)
        self._owners = [owner for owner, _ in listed]
        self._in_order = _Index([_first_in_order(curve) for _, curve in listed], TELLING_POINTS // 2)
        self._by_step = _Index([curve for _, curve in listed], 2) if at_any_pace else None

    def like(self, curves: Iterable[Series], is_eligible: Callable[[Owner], bool] = lambda owner: True) -> list[Owner]:
        """Those that have the values of one of these curves, at its steps or in its order."""
        found: dict[Owner, None] = {}
        for curve in curves:
            for index, mine in ((self._by_step, curve), (self._in_order, _first_in_order(curve))):
                if index is None:
                    continue
                close = [number for number in index.closest(mine) if is_eligible(self._owners[number])]
                for number in close[:_MOST_TRIED]:
                    if self._owners[number] not in found and begin_alike(*at_common_steps(mine, index.curves[number])):
                        found[self._owners[number]] = None
        return list(found)


def _with_slack(curve: Series) -> Iterator[tuple[int, float, float]]:
    """Each finite point, with how far rounding may have moved it."""
    most, sizes = most_rounding(curve.values), np.abs(curve.values)
    slack = np.minimum(np.maximum(most.absolute, most.relative * sizes), COARSEST_ROUNDING * np.maximum(sizes, 1))
    points = zip(curve.steps.tolist(), curve.values.tolist(), (slack * 1.001).tolist(), strict=True)
    return (point for point in points if math.isfinite(point[1]))


class _Index:
    def __init__(self, curves: list[Series], fewest_votes: int) -> None:
        self.curves, self._fewest_votes = curves, fewest_votes
        self._at_step: dict[int, list[tuple[float, float, int]]] = defaultdict(list)
        for number, curve in enumerate(curves):
            for step, value, slack in _with_slack(curve):
                self._at_step[step].append((value, slack, number))
        for points in self._at_step.values():
            points.sort()

    def closest(self, curve: Series) -> list[int]:
        """The curves that have its value at several steps, or at the only one. Those with most come first."""
        votes = Counter[int]()
        shared = [point for point in _with_slack(curve) if point[0] in self._at_step]
        for step, value, slack in shared[:: len(shared) // _MOST_VOTES + 1]:
            points = self._at_step[step]
            middle = bisect_left(points, (value, 0, 0))
            near = points[max(middle - _NEAREST_VALUES, 0) : middle + _NEAREST_VALUES]
            votes.update(number for theirs, own, number in near if abs(theirs - value) <= max(slack, own))
        ranked = votes.most_common()
        return [
            number for number, cast in ranked if cast >= min(self._fewest_votes, len(curve), len(self.curves[number]))
        ]
