"""Cuts a log where its step goes back, and finds the points that a resume has trained over."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bridge.link.steps import is_at_the_start, retrained_key, starts_over, stride
from bridge.link.thresholds import (
    CLEAR_TREND,
    EARLY_POINTS,
    FIRST_EPOCH_SETBACK,
    LAG_ROWS,
    LATER_EPOCH_SETBACK,
    MIDWAY_STRIDES,
    MOST_JOBS_AT_ONCE,
    SHORTEST_EPOCH,
)
from bridge.model.points import Column, History, Mask, comparable, is_curve
from bridge.model.series import Series, Steps

_INT32 = 1 << 31


# Between two stretches.


def resume_cut(earlier: History, later: History, declared: int | None = None) -> dict[str, int]:
    """For each earlier key, the step from which the later stretch replaces it. Empty where it only adds.

    `declared` is the step from which the later one says that it does so.
    A key may count epochs, samples or seconds where the main one counts batches, so each is cut on its own axis.
    """
    retrained = retrained_key(earlier, later)
    if not earlier or (declared is None and (retrained is None or starts_over(earlier, later))):
        return {}  # where it starts over, it repeats the same values
    main = earlier[retrained or max(earlier, key=lambda key: (is_curve(key), len(earlier[key])))]
    start = declared if declared is not None else int(later[main.key].steps[0])
    moment = main.times[main.steps >= start][:1]
    steps = {}
    for key, series in earlier.items():
        if key != main.key and len(moment) and moment[0] > main.times[0] and np.isfinite(series.times).all():
            replaced = series.times >= moment[0]
        else:
            replaced = (series.steps >= start) & (series.step_key == main.step_key)
        if key in later and later[key].steps[0] > series.steps[0]:
            replaced |= series.steps >= later[key].steps[0]
        if replaced.any():
            steps[key] = int(series.steps[replaced].min())
    return steps


def cut_off(history: dict[str, Series], steps: dict[str, int]) -> list[Series]:
    """Takes each key's points from its step on out of `history`, and returns them."""
    abandoned = []
    for key, step in steps.items():
        series = history.pop(key)
        abandoned.append(series.take(series.steps >= step))
        if series.steps[0] < step:
            history[key] = series.take(series.steps < step)
    return abandoned


def trained_over(steps: Steps, resumes: Steps) -> Mask:
    """`resume_cut` for rows that share one step: those before one of the rows `resumes`, and at or beyond its step."""
    next_resume = np.full(len(steps), np.iinfo(np.int64).max)
    next_resume[resumes - 1] = steps[resumes]
    return steps >= np.minimum.accumulate(next_resume[::-1])[::-1]


# Within one file. Steps and values are those of its main curve, in the order in which they were logged.


class Course(Enum):
    """What it means that the step goes back."""

    OUT_OF_ORDER = "a row or two came late"
    RESUME = "it trains steps again"
    REPEAT = "it begins again with the same values, and has not come as far as before"
    NEXT_EPOCH = "it counts an epoch's batches, and the curve goes on"
    NEW_TRAINING = "it begins again with other values"


class Turn(NamedTuple):
    row: int
    course: Course


def turns(steps: Steps, values: Column, processes: Sequence[object] = (), may_count_epochs: bool = True) -> list[Turn]:
    """Each place at which the step goes back. `processes` has each row's, where the log says that."""
    goes_back = steps[1:] < steps[:-1]
    if processes:  # then one row is enough for a training
        goes_back |= (steps[1:] == steps[:-1]) & np.array([a != b for a, b in pairwise(processes)], dtype=bool)
    found: list[Turn] = []
    begin, epochs, exact = 0, 0, comparable(values)
    for at, end in pairwise([*(np.flatnonzero(goes_back) + 1).tolist(), len(steps)]):
        length = min(at - begin, end - at)
        before, after, previous = steps[begin:at], steps[at:end], found[-2].row if len(found) > 1 else 0
        if at + 1 < len(steps) and steps[at + 1] > steps[at - 1] > steps[at] + stride(before):
            course = Course.OUT_OF_ORDER
        elif not is_at_the_start(after[:EARLY_POINTS], before):
            course = Course.RESUME if np.isin(after[:EARLY_POINTS], steps[previous:at]).any() else Course.OUT_OF_ORDER
        elif np.array_equal(exact[begin : begin + length], exact[at : at + length]):
            course = Course.REPEAT if after[-1] < before[-1] else Course.RESUME
        elif may_count_epochs and is_next_epoch(values[begin:at], float(values[at]), epochs):
            course, epochs = Course.NEXT_EPOCH, epochs + 1
        else:
            course, begin, epochs = Course.NEW_TRAINING, at, 0
        found.append(Turn(at, course))
    return found


def is_next_epoch(so_far: Sequence[float] | Column, value: float, epochs: int) -> bool:
    """Whether the curve goes on with `value`, so that only the count of batches has started again.

    Of the training's values `so_far`, only the first and last SHORTEST_EPOCH count. `epochs` have ended before.
    Another training would begin about where this one did. Only one value is asked, so later rows change nothing.
    """
    if len(so_far) < SHORTEST_EPOCH:
        return False
    tail = np.asarray(so_far[-SHORTEST_EPOCH:])
    start, end = np.median(so_far[:3]), np.median(tail[-3:])
    with np.errstate(all="ignore"):
        setback = (value - end) / (start - end)
        if epochs:
            return not setback > LATER_EPOCH_SETBACK  # a NaN shows no other training
        has_a_trend = abs(start - end) > CLEAR_TREND * np.median(np.abs(np.diff(tail)))
    return bool(has_a_trend and FIRST_EPOCH_SETBACK[0] < setback < FIRST_EPOCH_SETBACK[1])


def epoch_length(last_step: int, first_step: int) -> int:
    """What to add to the steps of the next epoch, which begins at `first_step`."""
    return last_step + (first_step == 0)


def unwrapped(steps: Column) -> Column:
    """A count that was kept in 32 bits turns negative where it passes 2**31."""
    wraps = (steps[1:] < 0) & (steps[:-1] - steps[1:] > _INT32) & (steps[:-1] < _INT32)
    return steps + 2 * _INT32 * np.append(0, np.cumsum(wraps)) if wraps.any() else steps


def follows(step: int, last_step: int, pace: int) -> bool:
    """Whether a row is the next of a process that logs every `pace` steps."""
    return 0 < step - last_step <= MIDWAY_STRIDES * pace


def strands(steps: Steps) -> Steps | None:
    """For a log that several counters write in turn, the number of each row's counter. None where there is one."""
    moves = np.diff(steps)
    back = np.flatnonzero(moves < 0)
    if not len(back):
        return None
    pace = stride(steps[: back[0] + 1]) or 1
    # A resume passes through the steps that it went back over. Another counter's turn ends with a leap.
    reached = np.maximum.accumulate(steps)[:-1]
    returns = (moves > MIDWAY_STRIDES * pace) & (steps[:-1] < reached - LAG_ROWS * pace) & (steps[1:] > reached)
    if (returns & (steps[1:] - reached <= MIDWAY_STRIDES * pace)).sum() < 2:
        return None
    numbers, last_steps, current = np.zeros(len(steps), dtype=np.int64), [int(steps[0])], 0
    for row, step in enumerate(steps.tolist()):
        if step != last_steps[current]:
            behind = [number for number, last in enumerate(last_steps) if last < step]
            current = max(behind, key=last_steps.__getitem__, default=len(last_steps))
        if current == MOST_JOBS_AT_ONCE:
            return None
        last_steps[current : current + 1], numbers[row] = [step], current
    return numbers
