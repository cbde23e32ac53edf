"""Which of many roots has the same points as some other record."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable

from bridge.link.curves import at_common_steps, begin_alike
from bridge.link.thresholds import COARSEST_ROUNDING
from bridge.model import Series
from bridge.reading.roots import Root

_MOST_TRIED = 20


class CurveIndex:
    """Finds the curves that may have another's values, without comparing it with each."""

    def __init__(self, curves: Iterable[tuple[Root, Series]]) -> None:
        self._curves = list(curves)
        self._at_step: dict[int, list[tuple[float, int]]] = defaultdict(list)
        for number, (_, curve) in enumerate(self._curves):
            for step, value in zip(curve.steps.tolist(), curve.values.tolist(), strict=True):
                if not math.isnan(value):
                    self._at_step[step].append((value, number))
        for points in self._at_step.values():
            points.sort()

    def roots_like(self, curves: Iterable[Series]) -> set[Root]:
        """The roots that share the most points with these curves. Runs with one seed share only their first ones."""
        shared = Counter[Root]()
        for curve in curves:
            for number, votes in self._votes(curve).most_common(_MOST_TRIED):
                root, theirs = self._curves[number]
                if votes > 1 and begin_alike(*at_common_steps(curve, theirs)):
                    shared[root] = max(shared[root], votes)
        return {root for root, votes in shared.items() if votes == max(shared.values())}

    def _votes(self, curve: Series) -> Counter[int]:
        votes = Counter[int]()
        for step, value in zip(curve.steps.tolist(), curve.values.tolist(), strict=True):
            points, slack = self._at_step.get(step, []), COARSEST_ROUNDING * max(abs(value), 0.1)
            start, end = (bisect_left(points, (bound, 0)) for bound in (value - slack, value + slack))
            votes.update(number for _, number in points[start:end])
        return votes
