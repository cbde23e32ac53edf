"""Every run and every point as two tables: in files, or as DataFrames."""

from __future__ import annotations

import contextlib
import csv
import io
import json
import os
from collections import Counter
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

import numpy as np

from bridge.commands.options import Options
from bridge.commands.results import Report
from bridge.commands.survey import read_in_turn
from bridge.errors import UsageError
from bridge.model import Run, Series
from bridge.pages.best import best_of
from bridge.parsing.cells import number

AddPoints = Callable[[str, list[Series]], None]
"""Takes a run's label, and its curves."""
Columns = dict[str, list[Any]]

_POINTS = ("run", "key", "step", "time", "value")
_FIELDS = ("name", "path", "status", "started", "ended", "duration")
_ROWS_AT_ONCE = 200_000
_BEGINS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def export(options: Options) -> Report[Run]:
    """The report's runs have no curves. Both files get their names only once they are whole."""
    if options.out is None:
        raise UsageError("give --out DIR, the folder for the two tables")
    suffix = options.format or ("parquet" if find_spec("pyarrow") else "csv")
    if suffix == "parquet" and not find_spec("pyarrow"):
        raise UsageError("Parquet needs the extra `tables`: install runbridge[tables], or give --format csv")
    points, runs = (options.out / f"{name}.{suffix}" for name in ("points", "runs"))
    writing, write_runs = (_csv_points, _csv_runs) if suffix == "csv" else (_parquet_points, _parquet_runs)
    try:
        with _once_whole(runs) as runs_file, _once_whole(points) as points_file:
            with writing(points_file) as add_points:
                report, columns = _read(options, add_points)
            write_runs(runs_file, columns)
    except OSError as error:
        raise UsageError(f"--out: cannot write in {options.out} ({error.strerror})") from None
    report.directions.append(f"Wrote {runs} and {points}")
    return report


def data_frames(options: Options) -> tuple[Any, Any]:
    try:
        import pandas
    except ImportError:
        raise UsageError("this needs the extra `tables`: install runbridge[tables]") from None
    curves: list[tuple[str, Series]] = []
    report, columns = _read(options, lambda label, history: curves.extend((label, one) for one in history))
    if failed := next((run for run in report if run.error), None):
        raise UsageError(str(failed.error))
    lengths = [len(series) for _, series in curves]
    texts = ([label for label, _ in curves], [series.key for _, series in curves])
    points = [pandas.Categorical(column).repeat(lengths) for column in texts]
    points += _numbers([series for _, series in curves])
    runs = {name: pandas.Series(cells, dtype=_PANDAS_TYPES[_kind_of(cells)]) for name, cells in columns.items()}
    return pandas.DataFrame(runs), pandas.DataFrame(dict(zip(_POINTS, points, strict=True)))


def _read(options: Options, add_points: AddPoints) -> tuple[Report[Run], Columns]:
    rows: list[dict[str, Any]] = []
    names = Counter[str]()

    def take(run: Run) -> None:
        names[run.name] += 1
        label = run.name + f" #{names[run.name]}" * (names[run.name] > 1)
        add_points(label, [series for _, series in sorted(run.metrics.items())])
        rows.append(_row(label, run))

    report = read_in_turn(options, take)
    others = sorted({name for row in rows for name in row} - {"run", *_FIELDS})
    return report, {name: _of_one_kind([row.get(name) for row in rows]) for name in ("run", *_FIELDS, *others)}


def _row(label: str, run: Run) -> dict[str, Any]:
    bests = {key: best.value for key, series in run.metrics.items() if (best := best_of(series, run))}
    lasts = {key: float(series.values[-1]) for key, series in run.metrics.items()}
    parts = {"params": run.params, "tags": run.tags, "best": bests, "last": lasts}
    named = {f"{part}.{key}": value for part, values in parts.items() for key, value in values.items()}
    return {"run": label} | {name: getattr(run, name) for name in _FIELDS} | named


def _kind_of(cells: list[Any]) -> type:
    kinds = {type(cell) for cell in cells if cell is not None}
    if any(type(cell) is int and abs(cell) >= 2**63 for cell in cells):
        return str
    return float if kinds == {int, float} else kinds.pop() if kinds in ({bool}, {int}, {float}) else str


_PANDAS_TYPES = {bool: "boolean", int: "Int64", float: "float64", str: "string"}


def _of_one_kind(cells: list[Any]) -> list[Any]:
    """A column with several kinds of value is text, in which all but text is spelt as JSON."""
    cells = [cell.item() if isinstance(cell, np.generic) else cell for cell in cells]
    if (kind := _kind_of(cells)) is not str:
        return [None if cell is None else kind(cell) for cell in cells]
    return [cell if cell is None or isinstance(cell, str) else json.dumps(cell, ensure_ascii=False) for cell in cells]


def _numbers(curves: list[Series]) -> list[Any]:
    kinds = {"steps": np.int64, "times": np.float64, "values": np.float64}
    return [
        np.concatenate([np.empty(0, kind), *(getattr(one, name) for one in curves)]) for name, kind in kinds.items()
    ]


@contextlib.contextmanager
def _once_whole(path: Path) -> Iterator[IO[bytes]]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


# CSV.


def _csv_line(cells: list[Any]) -> str:
    """A spreadsheet takes a quote before a cell's text to mean that it is no formula."""
    is_risky = (isinstance(cell, str) and cell.startswith(_BEGINS_A_FORMULA) and number(cell) is None for cell in cells)
    csv.writer(line := io.StringIO()).writerow(
        f"'{cell}" if risky else cell for cell, risky in zip(cells, is_risky, strict=True)
    )
    return line.getvalue().removesuffix("\r\n")


def _csv_runs(file: IO[bytes], columns: Columns) -> None:
    rows = [list(columns), *map(list, zip(*columns.values(), strict=True))]
    file.writelines(f"{_csv_line(row)}\n".encode() for row in rows)


@contextlib.contextmanager
def _csv_points(file: IO[bytes]) -> Iterator[AddPoints]:
    def add(label: str, curves: list[Series]) -> None:
        placed, places = None, list[str]()
        for series in curves:
            # Most keys of a run have the same steps and times, which are then spelt only once.
            if placed != (placed := (series.steps.tobytes(), series.times.tobytes())):
                moments = ("" if time != time else repr(time) for time in series.times.tolist())
                places = [f",{step},{time}," for step, time in zip(series.steps.tolist(), moments, strict=True)]
            start = _csv_line([label, series.key])
            for at in range(0, len(series), _ROWS_AT_ONCE):
                pairs = zip(
                    places[at : at + _ROWS_AT_ONCE], series.values[at : at + _ROWS_AT_ONCE].tolist(), strict=True
                )
                file.write("".join([f"{start}{place}{value!r}\n" for place, value in pairs]).encode())

    file.write(f"{','.join(_POINTS)}\n".encode())
    yield add


# Parquet.


def _parquet_runs(file: IO[bytes], columns: Columns) -> None:
    import pyarrow.parquet

    types = {bool: pyarrow.bool_(), int: pyarrow.int64(), float: pyarrow.float64(), str: pyarrow.string()}
    table = pyarrow.table({name: pyarrow.array(cells, types[_kind_of(cells)]) for name, cells in columns.items()})
    pyarrow.parquet.write_table(table, file)


@contextlib.contextmanager
def _parquet_points(file: IO[bytes]) -> Iterator[AddPoints]:
    import pyarrow.parquet

    text = pyarrow.dictionary(pyarrow.int32(), pyarrow.string())
    schema = pyarrow.schema(
        zip(_POINTS, (text, text, pyarrow.int64(), pyarrow.float64(), pyarrow.float64()), strict=True)
    )

    def add(label: str, curves: list[Series]) -> None:
        if not curves:
            return
        steps, times, values = _numbers(curves)
        keys = np.repeat(np.arange(len(curves), dtype=np.int32), [len(series) for series in curves])
        texts = (np.zeros_like(keys), [label]), (keys, [series.key for series in curves])
        columns = [pyarrow.DictionaryArray.from_arrays(*column) for column in texts]
        writer.write_table(
            pyarrow.table([*columns, steps, pyarrow.array(times, mask=np.isnan(times)), values], schema=schema)
        )

    with pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=_POINTS[:2]) as writer:
        yield add
