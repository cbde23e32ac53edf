"""What a training cost: the time in which it ran, on how many devices, and how much of that was in vain.

It needs times in the files, or a runtime of a training that was never resumed. Unless a file has the start, the time
before an attempt's first row is not counted. A silence of over an hour is a wait if it is also a hundred times what its
steps would take.
"""

from __future__ import annotations

import math

import numpy as np

from bridge.model import Run, Tag
from bridge.model.findings import ACTIVE_TAG, DEVICE_HOURS_TAG, LOST_TAG
from bridge.model.points import Column
from bridge.model.run import Span
from bridge.model.series import is_a_time

_SHORTEST_WAIT_SECONDS, _WAIT_IN_PACES = 3600, 100
"""No evaluation and no checkpoint takes that long, and so much longer than its steps would."""


def cost_tags(run: Run) -> dict[str, Tag]:
    """Empty where the files have no times. A file's date is not good enough."""
    steps, times = _dated_steps(run)
    spans = _without_waits(_merged(run.dating.attempts), steps, times)
    active = sum(end - start for start, end in spans) or _recorded_runtime(run)
    if not active:
        return {}
    tags: dict[str, Tag] = {ACTIVE_TAG: _rounded(active)}
    if devices := _devices(run):
        tags[DEVICE_HOURS_TAG] = _rounded(active * devices / 3600)
    lost = _merged(_in_vain(run, spans, steps, times)) if len(steps) and spans else []
    if seconds := sum(max(min(end, to) - max(start, since), 0) for start, end in spans for since, to in lost):
        tags[LOST_TAG] = _rounded(seconds)
    return tags


def _rounded(amount: float) -> float | int:
    return round(amount) if amount >= 1000 else float(f"{amount:.4g}")


def _devices(run: Run) -> int | None:
    """`gpu_count` is what a node has, which a job need not use."""
    used = (run.sharding and run.sharding.devices) or run.hardware.world_size
    return used or (1 if run.hardware.gpu_count == 1 and (run.hardware.nodes or 1) == 1 else None)


def _recorded_runtime(run: Run) -> float:
    """A framework counts from its last start, so that is all only where nothing shows an earlier one."""
    runtime, dating = run.dating.runtime or 0, run.dating
    began_earlier = any(date < run.ended - 1.1 * runtime - 60 for _, date in dating.dated_steps)
    return 0 if began_earlier or run.abandoned or "restarts" in run.tags else runtime


def _dated_steps(run: Run) -> tuple[Column, Column]:
    """Of the longest curve, with the points that were trained over, in the order in which they were logged."""
    curves = (one for one in run.history.values() if not one.summary and is_a_time(one.times).any())
    steps, times = np.array(run.dating.stated).reshape(-1, 2).T
    if main := max(curves, key=len, default=None):
        steps, times = np.r_[steps, main.steps[is_a_time(main.times)]], np.r_[times, main.times[is_a_time(main.times)]]
    order = np.lexsort((steps, times))
    return steps[order], times[order]


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif end > start:
            merged.append((start, end))
    return merged


def _without_waits(spans: list[Span], steps: Column, times: Column) -> list[Span]:
    """One file may hold several attempts. Between two, the step goes back or the log falls silent."""
    moves, gaps = np.diff(steps), np.diff(times)
    pace = np.median(gaps[moves > 0] / moves[moves > 0]) if (moves > 0).any() else np.inf
    is_silent = (gaps > _SHORTEST_WAIT_SECONDS) & (gaps > _WAIT_IN_PACES * pace * np.maximum(moves, 1))
    waits = [(float(times[at]), float(times[at + 1])) for at in np.flatnonzero((moves < 0) | is_silent)]
    parts: list[Span] = []
    for start, end in spans:
        bounds = [start, *(moment for wait in waits if start <= wait[0] and wait[1] <= end for moment in wait), end]
        parts += zip(bounds[::2], bounds[1::2], strict=True)
    return parts


def _in_vain(run: Run, spans: list[Span], steps: Column, times: Column) -> list[Span]:
    """From the last step that counts to the end of its attempt: before each resume, and after a divergence."""
    kept, lost, trained_again = max(run.history.values(), key=len).steps, [], math.inf
    for start, end in reversed(spans):
        within = slice(np.searchsorted(times, start), np.searchsorted(times, end, side="right"))
        own_steps, own_times = steps[within], times[within]
        if len(own_steps) and own_steps[-1] >= trained_again:
            before = kept[(kept < trained_again) & (kept >= own_steps[0])]
            lost.append((float(np.interp(before[-1], own_steps, own_times)) if len(before) else start, end))
        trained_again = min(trained_again, own_steps.min(initial=math.inf))
    if found := run.divergence:
        lost.append((float(times[steps < found.step].max(initial=spans[0][0])), spans[-1][1]))
    return lost
