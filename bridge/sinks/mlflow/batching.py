"""Splits points, params and tags into the portions that one request or transaction takes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, repeat
from typing import NamedTuple, TypeVar

import numpy as np

from bridge.model import Series
from bridge.sinks.mlflow.services import Service

T = TypeVar("T")
Point = tuple[str, float, int, int]
"""Key, value, milliseconds and step."""

_TRANSACTION_POINTS = 100_000


class Batch(NamedTuple):
    points: list[Point]
    params: Mapping[str, str]
    tags: Mapping[str, str]


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def milliseconds(series: Series) -> list[int]:
    return np.rint(series.times * 1000).astype(np.int64).tolist()  # type: ignore[no-any-return]


def points_of(history: Iterable[Series]) -> Iterator[Point]:
    for series in history:
        yield from zip(repeat(series.key), series.values.tolist(), milliseconds(series), series.steps.tolist())


def pair_batches(params: Mapping[str, str], tags: Mapping[str, str], service: Service) -> Iterator[Batch]:
    some: tuple[dict[str, str], dict[str, str]] = {}, {}
    size = 0
    for kind, pairs in enumerate((params, tags)):
        for key, value in pairs.items():
            more = len(ascii(key + value))
            if size and (len(some[kind]) == service.batch_pairs or size + more > service.batch_bytes):
                yield Batch([], *some)
                some, size = ({}, {}), 0
            some[kind][key] = value
            size += more
    if size:
        yield Batch([], *some)


def transaction_parts(history: list[Series]) -> list[list[Series]]:
    """Bounded, so that a kill loses little and other writers get their turn."""
    groups: list[list[Series]] = []
    room = 0
    for series in history:
        for start in range(0, len(series), _TRANSACTION_POINTS):
            part = series.take(slice(start, start + _TRANSACTION_POINTS))
            if len(part) > room:
                groups.append([])
                room = _TRANSACTION_POINTS
            groups[-1].append(part)
            room -= len(part)
    return groups
