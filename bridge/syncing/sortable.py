"""The `summary/*` figures: one number each, by which a tracker can sort runs that have ended."""

from __future__ import annotations

import math

from bridge.model import Run
from bridge.model.findings import DEVICE_HOURS_TAG, SORTABLE_PREFIX, is_sortable_figure
from bridge.pages.best import best_of, scored_metrics
from bridge.parsing.cells import number
from bridge.sinks import RemoteRun

_MOST_METRICS = 4
_FROM_TAGS = {
    "parameters": "parameters.total",
    "bytes_per_device": "sharding.bytes_per_device",
    "device_hours": DEVICE_HOURS_TAG,
    "step_seconds": "performance.step_seconds",
}
FIGURE_GLOBS = tuple(SORTABLE_PREFIX + name for name in ("best_*", *_FROM_TAGS))


def sortable_figures(run: Run) -> dict[str, float]:
    """`run` is as it is shown. One that has diverged has no best value, so that it comes last in any order."""
    main = [] if run.divergence else scored_metrics(run)[:_MOST_METRICS]
    figures = {f"best_{series.key}": best.value for series in main if (best := best_of(series, run))}
    figures |= {name: value for name, tag in _FROM_TAGS.items() if (value := number(run.tags.get(tag))) is not None}
    named = {SORTABLE_PREFIX + name: float(value) for name, value in figures.items()}
    return {name: value for name, value in named.items() if not run.edits.drops(name)}


def lacking_figures(wanted: dict[str, float], stored: RemoteRun, curves: set[str]) -> dict[str, float]:
    """No tracker can remove a figure, so one that no longer holds becomes NaN. `curves` are the run's own names."""
    there = {name: number(value) for name, value in stored.summary.items() if is_sortable_figure(name)}
    outdated = {name: math.nan for name, value in there.items() if value is not None and not math.isnan(value)}
    return {
        name: value for name, value in (outdated | wanted).items() if name not in curves and there.get(name) != value
    }
