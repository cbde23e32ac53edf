"""Gives every point a time, the same one on each attempt."""

from __future__ import annotations

import numpy as np

from bridge.model import Series
from bridge.syncing.local import Local
from bridge.syncing.state import State

Anchor = list[tuple[int, float]]
_MOST_KNOTS = 12


def anchor_for(local: Local, state: State | None) -> Anchor:
    """The start is fixed when the run is created. Each growth adds a knot, and moves none."""
    run, last = local.run, local.last_step or 0
    knots = list(state.anchor if state else []) or [(min(0, local.first_step or 0), round(run.started, 3))]
    if state and not state.pending:
        knots = knots[:1] + knots[1:][-1:]  # the others served points that are known to be there
    if last > knots[-1][0] or (len(knots) == 1 and not state):
        knots.append((max(last, knots[-1][0]), round(max(run.ended, knots[-1][1]), 3)))
    return knots[:1] + knots[1:][-_MOST_KNOTS:]


class Clock:
    """Estimates a time from the run's recorded ones, or from the anchor where there are none."""

    def __init__(self, local: Local, anchor: Anchor) -> None:
        self._local, self._anchor = local, anchor
        self._known: tuple[np.ndarray, np.ndarray] | None = None

    def _knots(self) -> tuple[np.ndarray, np.ndarray]:
        if self._known is None:
            history = self._local.run.metrics.values()
            steps = np.concatenate([series.steps[_is_dated(series)] for series in history])
            times = np.concatenate([series.times[_is_dated(series)] for series in history])
            if not len(steps):
                steps, times = map(np.array, zip(*self._anchor, strict=True))
            order = np.lexsort((times, steps))
            latest = order[np.append(np.diff(steps[order]) > 0, True)]
            self._known = steps[latest], times[latest]
        return self._known

    def dated(self, series: Series) -> Series:
        """In whole milliseconds, and rising where a key repeats at a step, so that the last value is the latest."""
        times, dated = series.times, _is_dated(series)
        if not dated.all():
            times = np.where(dated, times, np.interp(series.steps, *self._knots()))
        milliseconds = np.rint(times * 1000)
        for index in (np.flatnonzero(series.steps[1:] == series.steps[:-1]) + 1).tolist():
            milliseconds[index] = max(milliseconds[index], milliseconds[index - 1] + 1)
        return series.but(times=milliseconds / 1000)


def _is_dated(series: Series) -> np.ndarray:
    return (series.times > 0) & (series.times < 1e11)
