"""Which of a run's metrics a person wants to see first, and how good each became."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bridge.model import Run, Series
from bridge.model.points import is_curve
from bridge.model.run import SYSTEM_PREFIX
from bridge.parsing import hints

_OF_THE_CLOCK = frozenset({"time", "runtime", "second", "seconds", "sec", "elapsed"})


class Best(NamedTuple):
    value: float
    step: int


def best_of(series: Series, run: Run) -> Best | None:
    """None where the name does not say which way is better. What came with or after a divergence does not count."""
    sign = 0 if series.summary else hints.direction(series.key)
    counts = np.isfinite(series.values)
    if run.divergence and series.step_key == run.divergence.step_key:
        counts &= series.steps < run.divergence.step
    if not sign or not counts.any():
        return None
    at = int(np.where(counts, sign * series.values, -np.inf).argmax())
    return Best(float(series.values[at]), int(series.steps[at]))


def most_telling_metrics(run: Run) -> list[Series]:
    """What is optimised or scored comes first, a whole before its parts, and what never changes last."""

    def rank(series: Series) -> tuple[object, ...]:
        key, values = series.key, series.values
        is_flat = len(series) > 1 and bool((values == values[0]).all())
        is_objective = bool(hints.direction(key)) and hints.has(key, hints.OBJECTIVES)
        parts = len([word for word in hints.words(key) if word not in hints.SPLITS])
        is_a_part = not hints.direction(key) or parts > 2
        # A reward comes before a loss, which says little in reinforcement learning.
        kind = (not is_objective, -hints.direction(key) * is_objective, not hints.is_measure(key))
        is_minor = not is_curve(key) or hints.has(key, _OF_THE_CLOCK)
        reasons_to_come_last = key.startswith(SYSTEM_PREFIX), series.summary, is_flat, is_minor, is_a_part
        return reasons_to_come_last, kind, parts, -len(series), key

    return sorted(run.metrics.values(), key=rank)


def scored_metrics(run: Run) -> list[Series]:
    """Those that runs can be compared by, the best for that first: on held-out data, where there is such a one."""
    scored = [one for one in most_telling_metrics(run) if hints.direction(one.key) and not one.summary]
    scored = [one for one in scored if not one.key.startswith(SYSTEM_PREFIX) and (run.divergence or best_of(one, run))]
    return sorted(scored, key=lambda series: not hints.is_evaluation(series.key))


def common_metrics(runs: Sequence[Run]) -> list[Series | None]:
    """The metric that each run is compared by: the first choice of most runs if it has that, or else its own."""
    own = [next(iter(scored_metrics(run)), None) for run in runs]
    common = next((key for key, _ in Counter(series.key for series in own if series).most_common(1)), "")
    return [run.metrics.get(common, series) for run, series in zip(runs, own, strict=True)]
