"""Finds the tables in a JSON document: lists of rows, lists side by side, and objects that are keyed by a step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from bridge.parsing.cells import Row, number

INDEX = "index"
"""The column that an object's numeric keys become."""
_DEEPEST = 3
_SAMPLED = 20


class NestedTable(NamedTuple):
    path: tuple[str, ...]
    rows: list[Row]


def tables_in(document: Any, path: tuple[str, ...] = ()) -> Iterator[NestedTable]:
    if _is_rows(document):
        yield NestedTable(path, document)
    if not isinstance(document, dict) or len(path) > _DEEPEST:
        return
    if (rows := _rows_of_pandas(document)) is not None:
        yield NestedTable(path, rows)
        return
    if _is_numbered(document) and _is_rows(list(document.values())):
        yield NestedTable(path, [{INDEX: int(key), **row} for key, row in document.items()])
        return
    by_length: dict[int, dict[str, list[Any]]] = defaultdict(dict)
    by_index: dict[int, Row] = defaultdict(dict)
    for name, value in document.items():
        if _is_rows(value) or (isinstance(value, dict) and not _is_numbered_column(value)):
            yield from tables_in(value, (*path, name))
        elif isinstance(value, dict):  # as pandas writes a column
            for key, cell in value.items():
                by_index[int(key)] |= {INDEX: int(key), name: cell}
        elif _is_points(value):
            names = ("wall_time", "step", name)[-len(value[0]) :]
            yield NestedTable(path, [dict(zip(names, point, strict=False)) for point in value])
        elif (
            isinstance(value, list)
            and value
            and (number(value[0]) is not None or not isinstance(value[0], list | dict))
        ):
            by_length[len(value)][name] = value
    for columns in by_length.values():
        yield NestedTable(path, [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)])
    if by_index:
        yield NestedTable(path, list(by_index.values()))


def _rows_of_pandas(document: dict[str, Any]) -> list[Row] | None:
    """Its layouts `split` and `table`. The others are lists of rows, or keyed by the index."""
    match document:
        case {"columns": list(names), "data": list(data)} if all(isinstance(row, list) for row in data):
            return [dict(zip(map(str, names), row, strict=False)) for row in data]
        case {"schema": {"fields": _}, "data": data} if _is_rows(data):
            return list(data)
    return None


def _is_rows(value: Any) -> bool:
    if not (isinstance(value, list) and value and all(isinstance(row, dict) for row in value)):
        return False
    return any(number(cell) is not None for cell in value[0].values())


def _is_numbered(value: dict[str, Any]) -> bool:
    return bool(value) and all(key.isascii() and key.isdigit() and len(key) < 16 for key in value)


def _is_numbered_column(value: dict[str, Any]) -> bool:
    return _is_numbered(value) and not any(isinstance(cell, list | dict) for cell in value.values())


def _is_points(value: Any) -> bool:
    """Each `[step, value]`, or `[wall time, step, value]`."""
    if not (isinstance(value, list) and value and all(isinstance(point, list) for point in value)):
        return False
    return all(
        len(point) == len(value[0]) in (2, 3) and type(point[-2]) is int and type(point[-1]) is float
        for point in value[:_SAMPLED]
    )
