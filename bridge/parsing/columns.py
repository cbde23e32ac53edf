"""Turns the rows of a log into one Series for each numeric key."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bridge.model import Series
from bridge.parsing import limits
from bridge.support.words import listed

Row = dict[str, Any]
_NUMBER_TYPES = {int, float}
_NUMBER_TEXT = re.compile(r"\s*[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)\s*", re.IGNORECASE)


def number(value: Any) -> float | None:
    """A JSON number, or text that spells one. A boolean is not a number."""
    if type(value) in _NUMBER_TYPES or (isinstance(value, str) and _NUMBER_TEXT.fullmatch(value)):
        try:
            return float(value)
        except OverflowError:
            return None
    return None


def whole(value: Any) -> int | None:
    """A step or a count."""
    if type(value) is int:
        return value if abs(value) <= limits.STEP else None
    found = number(value)
    return int(found) if found is not None and abs(found) <= limits.STEP and found == int(found) else None


def leaves(
    key: str, value: Any, separator: str = ".", depth: int = 0, is_leaf: Callable[[Any], bool] | None = None
) -> Iterator[tuple[str, Any]]:
    """`is_leaf` says which dicts stay whole."""
    limits.check(depth, limits.NESTING, "nesting")
    if isinstance(value, dict) and not (is_leaf and is_leaf(value)):
        for name, child in value.items():
            yield from leaves(f"{key}{separator}{name}", child, separator, depth + 1, is_leaf)
    else:
        yield key, value


@dataclass
class Columns:
    series: list[Series] = field(default_factory=list)
    not_numbers: dict[str, Any] = field(default_factory=dict)
    """For each key that held text, a list or a boolean, the first such value."""


def to_columns(
    rows: Sequence[Row],
    steps: Sequence[int],
    times: Sequence[float] | None = None,
    ignored: Container[str] = (),
    separator: str = ".",
) -> Columns:
    """Nested objects are flattened; nulls are not points."""
    # A log has few kinds of row, and the rows of one kind can be converted a column at a time.
    kinds: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        kinds[tuple(row)].append(index)
    result = Columns()
    gathered: dict[str, list[tuple[ArrayLike, ArrayLike]]] = defaultdict(list)
    for keys, indexes in kinds.items():
        alike, positions = [rows[index] for index in indexes], np.array(indexes)
        for key in (key for key in keys if key not in ignored):
            column = list(map(itemgetter(key), alike))
            if set(map(type, column)) == {float}:
                gathered[key].append((positions, np.array(column)))
                continue
            mixed: dict[str, tuple[list[int], list[float]]] = defaultdict(lambda: ([], []))
            for index, value in zip(indexes, column, strict=True):
                for name, leaf in leaves(key, value, separator):
                    if (found := number(leaf)) is not None:
                        mixed[name][0].append(index)
                        mixed[name][1].append(found)
                    elif leaf is not None:
                        result.not_numbers.setdefault(name, leaf)
            for name, part in mixed.items():
                gathered[name].append(part)
        limits.check(len(gathered), limits.METRIC_KEYS, "metric keys")
    step_column = np.array(steps, dtype=np.int64)
    time_column = None if times is None else np.array(times, dtype=np.float64)
    for key, parts in gathered.items():
        where, values = map(np.concatenate, zip(*parts, strict=True))
        where = where[order := np.argsort(where, kind="stable")]
        when = None if time_column is None else time_column[where]
        result.series.append(Series.of(key, step_column[where], values[order], when))
    return result


def not_numbers_warnings(keys: Collection[str]) -> list[str]:
    return [f"left out values that are not numbers, under {listed(sorted(keys))}"] if keys else []
