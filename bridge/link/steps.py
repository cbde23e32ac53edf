"""What the steps of a later stretch say: that it starts over, or how it goes on from an earlier one."""

from __future__ import annotations

import numpy as np

from bridge.link.curves import is_measured, is_schedule
from bridge.link.thresholds import EARLY_POINTS, LONGEST_GAP_STRIDES, MIDWAY_STRIDES
from bridge.model.points import History, first_step, is_curve, last_step, overlap
from bridge.model.series import Series, Steps
from bridge.parsing import hints

_SAMPLE_SIZE = 100


def stride(steps: Steps) -> int:
    """The usual distance between two steps; 0 where there is only one."""
    distances = np.diff(np.unique(steps[:_SAMPLE_SIZE]))
    return int(np.sort(distances)[len(distances) // 2]) if len(distances) else 0


def begins_midway(steps: Steps) -> bool:
    return bool(steps[0] > max(MIDWAY_STRIDES * stride(steps), 1))


def is_at_the_start(later: Steps, earlier: Steps) -> bool:
    """Whether a log begins at a training's beginning, and not in the middle of the earlier log.

    The first steps need not be equal: it may log at another pace, and episodes end at other steps each time.
    """
    step, early = later[0], earlier[:EARLY_POINTS]
    if step <= early[0]:
        return True
    if len(later) > 1 and not begins_midway(later):
        # A resume from the very first checkpoint repeats the earlier log's next steps.
        return bool(step <= 1) or not np.array_equal(later[:2], early[1:3])
    return bool(step < early.max() and step < earlier[-1] / 10 and step not in early)


def main_curve(history: History) -> Series:
    """The most often logged one, of a history that has any."""
    return max(
        history.values(), key=lambda one: (is_curve(one.key), len(one), hints.is_loss(one.key), is_measured(one))
    )


def main_key(earlier: History, later: History) -> str | None:
    """Of the curves that both have, the one that the earlier logged most often."""
    shared = [key for key in earlier if key in later and is_curve(key)]
    return max(shared, key=lambda key: len(earlier[key]), default=None)


def retrained_key(earlier: History, later: History) -> str | None:
    """The most often logged key whose steps the later stretch trains again. None where it only adds."""
    curves = {key: series for key, series in earlier.items() if is_curve(key)}
    shared = [key for key in curves if key in later and later[key].steps[0] <= curves[key].steps[-1]]
    longest = max(map(len, curves.values()), default=0)
    # An evaluation after training repeats the last step, but without the training's own keys.
    trains = first_step(later.values()) != last_step(later.values()) or all(
        key in later for key, series in curves.items() if len(series) == longest
    )
    return max(shared, key=lambda key: len(curves[key])) if shared and trains else None


def starts_over(earlier: History, later: History) -> bool:
    """Whether most of the main curves begin anew. It is not enough that an evaluation's count does."""
    if retrained_key(earlier, later) is None:
        return False
    shared = [key for key in earlier if key in later and is_curve(key)]
    longest = max(len(earlier[key]) for key in shared)
    anew = [is_at_the_start(later[key].steps, earlier[key].steps) for key in shared if len(earlier[key]) == longest]
    return 2 * sum(anew) > len(anew)


def repeats(earlier: History, later: History) -> bool:
    """Whether the measurements are the same, as after a requeue before the first checkpoint. Timings may differ."""
    measures = [key for key in earlier if key in later and hints.is_measure(key) and not is_schedule(key)]
    if not measures:
        return overlap(earlier, later).agrees
    return all(overlap({key: earlier[key]}, later).agrees for key in measures)


def keep_one_pace(earlier: Steps, later: Steps) -> bool:
    """Whether both log every so many steps. A column that only looks like a step does not."""
    return 0 < stride(earlier[:EARLY_POINTS]) == stride(later[:EARLY_POINTS])


def leaves_a_gap(earlier: Steps, later: Steps) -> bool:
    pace = max(stride(earlier), stride(later)) or max(int(earlier[0]), 1)
    return bool(later[0] > earlier[-1] + LONGEST_GAP_STRIDES * pace)


def share_kept(earlier: Series, later: Series) -> float:
    """The share of `earlier`'s steps that lie before the resume. 0 where `later` cannot be a resume of it."""
    if is_at_the_start(later.steps, earlier.steps) or not begins_midway(later.steps):
        return 0
    if later.times[0] < earlier.times[-1]:  # false where either time is unknown
        return 0
    first, last = int(earlier.steps[0]), int(earlier.steps[-1])
    return min((int(later.steps[0]) - first) / (last + 1 - first), 1.0)


def leaps(earlier: Series, later: Series) -> bool:
    """Whether `later` begins further from where `earlier` was at that step than `earlier` has moved in all."""
    known = earlier.values[np.isfinite(earlier.values)]
    if len(known) <= EARLY_POINTS or not is_measured(earlier):
        return False
    there = np.interp(later.steps[0], earlier.steps, earlier.values)
    return bool(np.abs(later.values[:EARLY_POINTS] - there).min() > np.ptp(known))
