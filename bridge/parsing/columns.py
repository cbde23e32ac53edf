"""Turns the rows of a log into one Series for each numeric key."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bridge.model import Series
from bridge.parsing import limits
from bridge.parsing.cells import Row
from bridge.parsing.frames import Column, Frame
from bridge.support.words import listed


@dataclass
class Columns:
    series: list[Series] = field(default_factory=list)
    not_numbers: dict[str, Any] = field(default_factory=dict)
    """For each key that held text, a list or a boolean, the first such value."""


def to_columns(
    rows: Frame | Sequence[Row],
    steps: ArrayLike,
    times: ArrayLike | None = None,
    ignored: Container[str] = (),
    separator: str = ".",
) -> Columns:
    """Nested objects are flattened; nulls are not points."""
    frame = rows if isinstance(rows, Frame) else Frame.of(rows)
    numeric, not_numbers = _numbers_and_others(frame, ignored, separator)
    limits.check(len(numeric), limits.METRIC_KEYS, "metric keys")
    step_column = np.asarray(steps, dtype=np.int64)
    time_column = np.broadcast_to(np.nan, len(frame)) if times is None else np.asarray(times, dtype=np.float64)
    series = []
    for key, parts in numeric.items():
        where, values = parts[0].rows, parts[0].numbers
        if len(parts) > 1:  # `a.b` beside `b` within `a`
            where, values = np.concatenate([one.rows for one in parts]), np.concatenate([one.numbers for one in parts])
            order = np.argsort(where, kind="stable")
            where, values = where[order], values[order]
        # A slice copies nothing, so the keys that are in every row share their steps and times.
        chosen = slice(None) if len(parts) == 1 and len(where) == len(frame) else where
        series.append(Series.of(key, step_column[chosen], values, time_column[chosen]))
    return Columns(series, not_numbers)


def _numbers_and_others(
    frame: Frame, ignored: Container[str], separator: str
) -> tuple[dict[str, list[Column]], dict[str, Any]]:
    """By flattened key: the cells that are numbers, and the first value that is not."""
    numeric: dict[str, list[Column]] = defaultdict(list)
    not_numbers: dict[str, Any] = {}
    wanted = (_leaves(key, column, separator) for key, column in frame.columns.items() if key not in ignored)
    for key, column in chain.from_iterable(wanted):
        if column.is_number.all():
            numeric[key].append(column)
            continue
        others = (cell for cell in column.cells[~column.is_number] if cell is not None and not isinstance(cell, dict))
        if (first := next(others, None)) is not None:
            not_numbers.setdefault(key, first)
        if column.is_number.any():
            numeric[key].append(Column.of_floats(column.rows[column.is_number], column.numbers[column.is_number]))
    return numeric, not_numbers


def _leaves(key: str, column: Column, separator: str) -> Iterator[tuple[str, Column]]:
    yield key, column
    for name, inner in column.inner.columns.items() if column.inner else ():
        yield from _leaves(f"{key}{separator}{name}", replace(inner, rows=column.rows[inner.rows]), separator)


def not_numbers_warnings(keys: Collection[str]) -> list[str]:
    return [f"left out values that are not numbers, under {listed(sorted(keys))}"] if keys else []
