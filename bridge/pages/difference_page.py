"""The page of `runbridge diff`: what differs, both runs' curves, and their layouts side by side."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bridge.model import Run, Series
from bridge.pages.best import most_telling_metrics
from bridge.pages.differences import Differences
from bridge.pages.sharding_page import Layout, template

_MOST_CHARTS, _MOST_POINTS = 12, 400
_WIDTH, _HEIGHT = 300, 150


class _Chart(NamedTuple):
    key: str
    lines: list[str]
    """For each run, the `points` of an SVG polyline."""
    steps: tuple[int, int]
    values: tuple[float, float]


def difference_page(first: Run, second: Run) -> str:
    runs = first, second
    keys = dict.fromkeys(one.key for run in runs for one in most_telling_metrics(run) if one.key in run.history)
    in_both_first = sorted(keys, key=lambda key: not all(key in run.metrics for run in runs))
    charts = filter(None, (_chart(key, [run.metrics.get(key) for run in runs]) for key in in_both_first))
    page = template("difference.html").render(
        differences=Differences.between(*runs),
        charts=[chart for chart, _ in zip(charts, range(_MOST_CHARTS), strict=False)],
        size=(_WIDTH, _HEIGHT),
        layouts=[(run.name, Layout(run.sharding)) for run in runs if run.sharding],
    )
    return str(page)


def _chart(key: str, curves: list[Series | None]) -> _Chart | None:
    """None where there is no line to draw."""
    drawn = [series and _thinned(series.take(np.abs(series.values) < 1e300)) for series in curves]
    if not any(series and len(series) > 1 for series in drawn):
        return None
    steps, values = (np.concatenate([getattr(one, name) for one in drawn if one]) for name in ("steps", "values"))

    def line(series: Series) -> str:
        across = (series.steps - steps.min()) / (np.ptp(steps) or 1) * _WIDTH
        down = _HEIGHT - (series.values - values.min()) / (np.ptp(values) or 1) * _HEIGHT
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(across, down, strict=True))

    lines = [line(series) if series else "" for series in drawn]
    return _Chart(key, lines, (int(steps.min()), int(steps.max())), (float(values.min()), float(values.max())))


def _thinned(series: Series) -> Series:
    """To the lowest and the highest point of each stretch, so that no spike is lost."""
    if len(series) <= _MOST_POINTS:
        return series
    stretches = np.array_split(np.arange(len(series)), _MOST_POINTS // 2)
    extremes = [at[pick(series.values[at])] for at in stretches for pick in (np.argmin, np.argmax)]
    return series.take(np.unique([0, *extremes, len(series) - 1]))
