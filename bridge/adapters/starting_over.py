"""Finds the places at which a log, within one file, begins another training."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from bridge.adapters.events import Events
from bridge.model import Attachment, Series
from bridge.model.kinship import is_at_the_start
from bridge.model.points import Column, comparable, is_curve

_FEW = 5
_SHORTEST_EPOCH = 20


def starts(steps: NDArray[np.int64], values: Column, processes: Sequence[object] = ()) -> list[int]:
    """The positions at which the step goes back to its beginning and new values follow. Give both in logged order."""
    back = steps[1:] < steps[:-1]
    if processes:  # where a log says which process wrote a row, one row is enough for a training
        back |= (steps[1:] == steps[:-1]) & np.array([one != other for one, other in pairwise(processes)], dtype=bool)
    turns = (np.flatnonzero(back) + 1).tolist()
    found, begin, values = [], 0, comparable(values)
    for at, end in pairwise([*turns, len(steps)]):
        length = min(at - begin, end - at)
        repeated = np.array_equal(values[begin : begin + length], values[at : at + length])
        # One key may be written by two counters in turn, and then leaps straight back.
        leaps_back = at + 1 < len(steps) and steps[at + 1] > steps[at - 1] > steps[at] + 1
        if is_at_the_start(steps[at:end][:_FEW], steps[begin:at]) and not (repeated or leaps_back):
            found.append(at)
            begin = at
    return found


def are_epochs(values: Column, positions: list[int]) -> bool:
    """Whether the values go on from where they were, so that only the count of batches has started again."""
    if not positions or positions[0] < _SHORTEST_EPOCH:
        return False
    at = positions[0]
    if any(length > at for length in np.diff([*positions, len(values)])):
        return False  # no epoch is longer than the first
    first, last, following = (np.median(part) for part in (values[:_FEW], values[at - _FEW : at], values[at:][:_FEW]))
    return bool(abs(following - last) < 0.2 * abs(first - last))


def trainings_in(events: Events) -> list[Events]:
    """The trainings in an event file, oldest first. There is only one unless all curves start over together."""
    curves = [series for series in events.scalars if is_curve(series.key)]
    main = events.in_logged_order.get(max(curves, key=len).key) if curves else None
    positions = starts(main.steps, main.values) if main else []
    if main is None or not positions:
        return [events]
    parts = [
        _by_training(events.in_logged_order.get(series.key, series), main.times[positions]) for series in events.scalars
    ]
    if are_epochs(main.values, positions) or any(part is None for part in parts):
        events.warnings.append(f"the step of {main.key} starts again and again, so its points overlap in the charts")
        return [events]
    trainings = []
    for number in range(len(positions) + 1):
        scalars = [part[number] for part in parts if part and number in part]
        started = min(float(series.times.min()) for series in scalars) if number else events.started
        trainings.append(replace(events, scalars=scalars, started=started, purged=[], restarts_at=None, media=[]))
    for logged in events.media:
        trainings[_training_of(logged.attachment, trainings)].media.append(logged)
    return trainings


def _training_of(logged: Attachment, trainings: list[Events]) -> int:
    """A picture of step 0 may come just before the first number of its training."""

    def distance(number: int) -> float:
        own = max(trainings[number].scalars, key=len)
        return abs(float(np.interp(logged.step, own.steps, own.times)) - logged.time)

    return min(range(len(trainings)), key=distance)


def _by_training(logged: Series, moments: Column) -> dict[int, Series] | None:
    """One key's points for each training that began at these moments. None where its step rises through them."""
    turns = np.flatnonzero(logged.steps[1:] < logged.steps[:-1]) + 1
    if len(turns):
        turns = turns[[is_at_the_start(logged.steps[at : at + 2], logged.steps[:at]) for at in turns]]
    if len(turns) == len(moments):
        numbers = np.searchsorted(turns, np.arange(len(logged)), side="right")
    else:
        numbers = np.searchsorted(np.sort(moments), logged.times, side="right")
        if not len(turns) and (np.diff(logged.steps)[np.diff(numbers) > 0] > 0).any():
            return None
    parts = {int(number): logged.take(numbers == number) for number in np.unique(numbers)}
    return {number: part.take(np.argsort(part.steps, kind="stable")) for number, part in parts.items()}
