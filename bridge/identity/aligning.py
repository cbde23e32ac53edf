"""Gives a recorded run the steps that its run on the tracker has, where that was sent from other files.

An output folder may count epochs where W&B counts calls. And a resume's steps follow from a folder that may be gone.
"""

from __future__ import annotations

import numpy as np

from bridge.identity import rules
from bridge.identity.disk_run import DiskRun
from bridge.identity.tracker_run import TrackerRun
from bridge.link.curves import is_copy, same_in_order
from bridge.link.thresholds import COARSEST_ROUNDING, TELLING_POINTS
from bridge.model import Series
from bridge.model.points import History, comparable, overlap, same_values
from bridge.support.words import listed

_MOST_TRIED = 20


def aligned(disk: DiskRun, tracker: TrackerRun) -> DiskRun:
    recording, state = disk.run.recording, tracker.stored_state
    if recording is None or state is None or rules.holds_all_that_was_sent(disk, tracker):
        return disk
    stored = tracker.points(disk, disk.measured)
    if not stored or _agree(disk.measured, stored):
        return disk
    if _agree(recording.on_own_steps, stored):
        return _with_curves(disk, dict(recording.on_own_steps))
    mine = max((disk.measured[key] for key in stored), key=len)
    is_from_this_recording = state.locations[-1] in disk.recorded_keys
    if is_from_this_recording and same_in_order(stored[mine.key], mine).all():
        return disk  # the recording's own steps have changed, so those on the tracker are to be mended
    shifts = _shifts(mine, stored[mine.key])
    is_later = not disk.run.times_estimated and disk.run.started > (state.ended or np.inf)
    if not shifts and is_later and mine.step_key == recording.row_counter and disk.first_step == 0:
        shifts = {(state.last_step or 0) + 1}
    counted_alike = {key: series for key, series in disk.history.items() if series.step_key == mine.step_key}
    if len(shifts) == 1:
        (shift,) = shifts
        return _with_curves(
            disk, {key: series.but(steps=series.steps + shift) for key, series in counted_alike.items()}
        )
    return _as_far_as_sent(disk, tracker.points(disk, counted_alike)) if shifts else disk


def _agree(mine: History, stored: History) -> bool:
    found = overlap(mine, stored)
    return len(found.shared) > len(found.conflicts)


def _shifts(mine: Series, stored: Series) -> set[int]:
    """How many steps later the tracker has each of these values. Empty where it does not have them."""
    near = np.flatnonzero(np.isclose(stored.values, mine.values[0], COARSEST_ROUNDING, COARSEST_ROUNDING / 10))
    for at in sorted(near.tolist(), key=lambda at: abs(stored.values[at] - mine.values[0]))[:_MOST_TRIED]:
        theirs = stored.take(slice(at, at + len(mine)))
        start = mine.take(slice(min(TELLING_POINTS, len(theirs))))
        # The tracker may have some values rounded and others whole.
        same = same_values(comparable(start.values), comparable(theirs.values[: len(start)]), theirs.precision)
        if is_copy(start, theirs) or (len(start) > 1 and same.all()):
            return set((theirs.steps - mine.steps[: len(theirs)]).tolist())
    return set()


def _as_far_as_sent(disk: DiskRun, stored: History) -> DiskRun:
    """Where no one shift maps the steps, new points cannot be placed, so the run keeps just the tracker's."""
    result = _with_curves(disk, {key: disk.history[key].but(**_points_of(series)) for key, series in stored.items()})
    if longer := sorted(key for key, series in stored.items() if len(disk.history[key]) > len(series)):
        result.losses = [
            f"left out the later points of {listed(longer)}: the run has the steps of its output folder; "
            "sync a PATH that holds both"
        ]
    return result


def _points_of(series: Series) -> dict[str, object]:
    return {"steps": series.steps, "values": series.values, "times": series.times}


def _with_curves(disk: DiskRun, curves: dict[str, Series]) -> DiskRun:
    return DiskRun(disk.run.model_copy(update={"metrics": disk.run.metrics | curves}), disk.root)
