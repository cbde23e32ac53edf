"""Gives every point a time, the same one on each attempt."""

from __future__ import annotations

import time
from functools import cached_property

import numpy as np

from bridge.identity.disk_run import DiskRun
from bridge.identity.state import State
from bridge.model import Series
from bridge.model.series import is_a_time

Anchor = list[tuple[int, float]]
"""Knots, each a step with its time. Other times are interpolated between them."""
_MOST_KNOTS = 12
_CLOCK_SLACK_SECONDS = 86400


def anchor_for(disk: DiskRun, state: State | None) -> Anchor:
    """The start is fixed when the run is created. Each growth adds knots, and moves none."""
    run, last = disk.run, disk.last_step or 0
    latest = max(time.time(), run.ended) + _CLOCK_SLACK_SECONDS  # version 0.1 believed file dates in the future
    kept = [knot for knot in (state.anchor if state else []) if knot[1] < latest]
    knots = kept or [(min(0, disk.first_step or 0), round(run.started, 3))]
    if state and not state.pending:
        knots = knots[:1] + knots[1:][-1:]  # the others served points that are known to be there
    reached, moment = knots[-1]
    between = [
        (step, round(date, 3)) for step, date in run.dating.dated_steps if reached < step < last and date > moment
    ]
    knots += between[:: len(between) // (_MOST_KNOTS - 1) + 1]
    if last > knots[-1][0] or (len(knots) == 1 and not state):
        knots.append((max(last, knots[-1][0]), round(max(run.ended, knots[-1][1]), 3)))
    return knots[:1] + knots[1:][-_MOST_KNOTS:]


class Clock:
    """Estimates a time from the run's recorded ones, or from the anchor where there are none."""

    def __init__(self, disk: DiskRun, anchor: Anchor) -> None:
        self._disk, self._anchor = disk, anchor

    @cached_property
    def _knots(self) -> tuple[np.ndarray, np.ndarray]:
        history = self._disk.history.values() or self._disk.run.metrics.values()
        steps = np.concatenate([series.steps[is_a_time(series.times)] for series in history])
        times = np.concatenate([series.times[is_a_time(series.times)] for series in history])
        if not len(steps):
            steps, times = map(np.array, zip(*self._anchor, strict=True))
        order = np.lexsort((times, steps))
        latest = order[np.append(np.diff(steps[order]) > 0, True)]
        return steps[latest], times[latest]

    def dated(self, series: Series) -> Series:
        """In whole milliseconds, and rising where a key repeats at a step, so that the last value is the latest."""
        times, dated = series.times, is_a_time(series.times)
        if not dated.all():
            times = np.where(dated, times, np.interp(series.steps, *self._knots))
        milliseconds = np.rint(times * 1000)
        for index in (np.flatnonzero(series.steps[1:] == series.steps[:-1]) + 1).tolist():
            milliseconds[index] = max(milliseconds[index], milliseconds[index - 1] + 1)
        return series.but(times=milliseconds / 1000)
