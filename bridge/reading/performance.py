"""How fast a training ran and how often it was started again, as tags to sort runs by."""

from __future__ import annotations

import numpy as np

from bridge.link.training import UNKNOWN_CAUSE
from bridge.model import Facts, Run, Series
from bridge.model.job import JOB_TAG, Gauge
from bridge.model.points import History

_WARM_UP_SHARE, _LONGEST_WARM_UP = 0.1, 100
_DIGITS, _ABSURD = 6, 1e18
_MOST_CAUSES = 20


def add_performance(run: Run, ranked: list[Facts], printed: History) -> None:
    """`printed` has the curves of a console log that better files made needless."""
    for facts in ranked:
        for key, gauge in facts.gauges.items():
            series = (printed.get(key) if facts.job else None) or run.metrics.get(key)
            if series and (figure := _figure(series, gauge)) is not None:
                run.tags.setdefault(f"performance.{gauge.figure}", figure)


def _figure(series: Series, gauge: Gauge) -> float | int | None:
    values = series.values[(series.values >= 0) & (series.values < _ABSURD)]
    if gauge.figure == "peak_memory_bytes":
        return round(float(values.max()) * gauge.scale) if len(values) else None
    # The first steps compile, and fill caches.
    steady = values[min(max(int(len(values) * _WARM_UP_SHARE), 1), _LONGEST_WARM_UP) :]
    return float(f"{np.median(steady, overwrite_input=True) * gauge.scale:.{_DIGITS}g}") if len(steady) else None


def add_restarts(run: Run, ranked: list[Facts], causes: list[str]) -> None:
    if job_id := next((facts.job.id for facts in ranked if facts.job and facts.job.id), None):
        run.tags.setdefault(JOB_TAG, job_id)
    if causes:
        run.tags["restarts"] = len(causes)
    if set(causes) - {UNKNOWN_CAUSE}:
        run.tags["restarts.causes"] = ",".join(causes[-_MOST_CAUSES:])
