"""Converts between Series and the rows of a W&B history."""

from __future__ import annotations

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bridge.model import Series
from bridge.parsing.cells import number, whole

# Values of one logging call get their wall times within moments; an evaluation at the same step comes later.
_SAME_CALL_SECONDS = 1.0


def to_rows(history: Sequence[Series]) -> Iterator[dict[str, Any]]:
    """One row for each step and moment, in the order of time. The same points always give the same rows."""
    if not history:
        return
    history = sorted(history, key=lambda series: series.key)
    step_keys = sorted({series.step_key for series in history})
    lengths = [len(series) for series in history]
    owner = np.repeat(np.arange(len(history)), lengths)
    axis = np.repeat([step_keys.index(series.step_key) for series in history], lengths)
    steps, times, values = (
        np.concatenate([getattr(series, column) for series in history]) for column in ("steps", "times", "values")
    )
    # A key that repeats at a step needs a further row.
    repeat = np.concatenate([np.arange(len(one)) - np.searchsorted(one.steps, one.steps) for one in history])

    order = np.lexsort((times, repeat, steps, axis))
    owner, axis, steps, times, values, repeat = (
        column[order] for column in (owner, axis, steps, times, values, repeat)
    )
    breaks = (
        (np.diff(axis) != 0) | (np.diff(steps) != 0) | (np.diff(repeat) != 0) | (np.diff(times) > _SAME_CALL_SECONDS)
    )
    starts = np.concatenate([[0], np.flatnonzero(breaks) + 1])
    ends = np.append(starts[1:], len(order))
    keys = np.array([series.key for series in history], dtype=object)[owner]
    for index in np.lexsort((steps[starts], times[starts])).tolist():
        start, end = starts[index], ends[index]
        row = dict(zip(keys[start:end].tolist(), values[start:end].tolist(), strict=True))
        row[step_keys[axis[start]]], row["_timestamp"] = int(steps[start]), float(times[start])
        yield row


def step_of(row: Mapping[str, Any], step_key: str, key: str, others: Sequence[str]) -> tuple[str, int] | None:
    """The name and the value of the step of a row's cell. `others` are tried where the row lacks `step_key`."""
    if row.get(step_key) is None:
        if key in others:  # in this row, the key is another's step
            return None
        step_key = next((name for name in others if row.get(name) is not None), "")
    step = whole(row.get(step_key))
    return None if step is None else (step_key, step)


def from_rows(rows: Iterable[dict[str, Any]], step_keys: Mapping[str, str], others: Sequence[str]) -> dict[str, Series]:
    columns: dict[str, array[float]] = defaultdict(lambda: array("d"))
    axes = {}
    for row in rows:
        moment = number(row.get("_timestamp")) or math.nan
        for key, stored in row.items():
            value = number(stored) if key in step_keys else None
            if value is not None and (found := step_of(row, step_keys[key], key, others)):
                axes[key], step = found
                columns[key].extend((step, value, moment))
    return {
        key: Series.of(key, column[0::3], column[1::3], column[2::3], step_key=axes[key])
        for key, column in columns.items()
    }
