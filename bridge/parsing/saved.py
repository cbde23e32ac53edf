"""Loads what a script has saved with NumPy, pickle, pandas or `print`, as the lists and dicts that JSON would give."""

from __future__ import annotations

import io
import math
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from bridge.errors import CutShortError, FormatError
from bridge.parsing import jsons, limits, pickles, yamls
from bridge.parsing.assignments import printed_value
from bridge.parsing.cells import number
from bridge.parsing.decimals import DecimalMark, cell_parser
from bridge.parsing.files import File
from bridge.parsing.flatten import numpy_values
from bridge.parsing.inert import Inert
from bridge.parsing.table_lines import BLANK, TITLE_LINES
from bridge.parsing.text import END_PADDING, decode

NPY, ZIP, PARQUET = b"\x93NUMPY", b"PK\x03\x04", b"PAR1"
_PICKLE = re.compile(rb"\x80[\x02-\x05]|\((?:dp|lp)\d\n|\}q.\(|\]q.\(")
_DEEPEST, _LARGEST_CELL = 8, 10**15
_NUMBER_LINE = re.compile(r"[\s,;\[\]()]+|tensor|np\.float\d\d")


class MissingExtraError(FormatError):
    """The file's library is not installed."""


def is_pickle(start: bytes) -> bool:
    return bool(_PICKLE.match(start))


def load(file: File) -> Any:
    """By its first bytes. A workbook of several sheets gives each under its name."""
    data = file.read(limits.HISTORY_BYTES)
    if data.startswith(NPY):
        return _array(data)
    if data.startswith(PARQUET):
        return _parquet(data)
    if file.suffix == ".xlsx":
        return _workbook(data)
    if data.startswith(ZIP) and file.suffix == ".npz":
        return _arrays(data)
    if data.startswith(ZIP) or is_pickle(data):
        return _plain(pickles.load(data, limits.HISTORY_BYTES))
    if file.suffix in (".yaml", ".yml"):
        return _plain(yamls.load(file))
    return _text(decode(data).rstrip(END_PADDING))


@contextmanager
def _as_format_error(what: str) -> Iterator[None]:
    """These libraries raise errors of many types for a damaged file."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except FormatError:
        raise
    except Exception:
        raise CutShortError(f"{what} is cut short or damaged") from None


def _array(data: bytes) -> Any:
    """An array of objects holds a pickle, which is read as data."""
    stream = io.BytesIO(data)
    with _as_format_error("the array"):
        is_first_version = np.lib.format.read_magic(stream) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(stream)
        if dtype.hasobject:
            return _plain(pickles.load(stream.read(), limits.HISTORY_BYTES))
        limits.check(math.prod(shape), limits.HISTORY_VALUES, "values")
        array = np.load(io.BytesIO(data), allow_pickle=False)
    return _listed(array)


def _listed(array: Any) -> Any:
    if array.dtype.names:
        return {name: _listed(array[name]) for name in array.dtype.names}
    return (array.squeeze() if array.ndim > 1 else array).tolist() if array.dtype.kind in "iufU" else None


@contextmanager
def _archive(data: bytes, what: str) -> Iterator[zipfile.ZipFile]:
    with _as_format_error(what), zipfile.ZipFile(io.BytesIO(data)) as archive:
        limits.check(sum(one.file_size for one in archive.infolist()), limits.HISTORY_BYTES, "unpacked size")
        yield archive


def _arrays(data: bytes) -> Any:
    with _archive(data, "the archive of arrays") as archive:
        arrays = {name.removesuffix(".npy"): _array(archive.read(name)) for name in archive.namelist()}
    return arrays["arr_0"] if list(arrays) == ["arr_0"] else arrays


def _parquet(data: bytes) -> list[dict[str, Any]]:
    try:
        from pyarrow import parquet
    except ImportError:
        raise MissingExtraError("reading Parquet needs the extra `parquet`: install runbridge[parquet]") from None
    with _as_format_error("the Parquet file"):
        table = parquet.ParquetFile(io.BytesIO(data))
        limits.check(table.metadata.num_rows * table.metadata.num_columns, limits.HISTORY_VALUES, "values")
        rows = table.read(use_threads=False).to_pylist()
    return [{key: _plain(cell) for key, cell in row.items() if not key.startswith("__index_level_")} for row in rows]


def _workbook(data: bytes) -> Any:
    import openpyxl  # slow to load

    sheets = {}
    with _archive(data, "the workbook"):
        for sheet in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # a file may claim a million rows
            if rows := _rows_of_a_sheet(sheet.iter_rows(values_only=True)):
                sheets[sheet.title] = rows
    return next(iter(sheets.values())) if len(sheets) == 1 else sheets


def _rows_of_a_sheet(grid: Iterable[tuple[Any, ...]]) -> list[dict[str, Any]]:
    """The header is the first row with two texts, or the first row. A cell of text is read as in a CSV file."""
    lines = [(line, row) for line, row in enumerate(grid, 1) if not all(map(_is_blank, row))]
    headers = (at for at, (_, row) in enumerate(lines[:TITLE_LINES]) if sum(type(cell) is str for cell in row) > 1)
    start = next(headers, 0)
    rows = {
        line: {
            str(name).strip(): _plain(cell)
            for name, cell in zip(lines[start][1], row, strict=False)
            if name is not None and not _is_blank(cell)
        }
        for line, row in lines[start + 1 :]
    }
    texts = [(line, name, cell) for line, row in rows.items() for name, cell in row.items() if type(cell) is str]
    mark = DecimalMark(delimiter="", is_counter=lambda name: False)
    mark.add(texts)
    parse = cell_parser(mark.decided())
    for line, name, cell in texts:
        rows[line][name] = parse(cell.strip())
    return list(rows.values())


def _is_blank(cell: Any) -> bool:
    return cell is None or (type(cell) is str and cell.strip().lower() in BLANK)


def _text(text: str) -> Any:
    """A list or a dict as JSON or Python writes it, or lines of bare numbers."""
    if text.lstrip().startswith(("[", "{")):
        try:
            return jsons.parse(text)
        except FormatError as error:
            if (value := printed_value(text)) is not None:
                return value
            if not text.rstrip().endswith("]"):
                raise error from None
    lines = text.splitlines()
    cells = [_NUMBER_LINE.split(line) for line in lines if not line.lstrip().startswith("#")]
    rows = [row for line in cells if (row := [number(cell) for cell in line if cell])]
    if not rows or any(None in row for row in rows):
        raise FormatError("expected nothing but numbers")
    if len(rows) == 1:
        return rows[0]
    return rows[:-1] if len(rows[-1]) < len(rows[0]) and not text.endswith("\n") else rows


def _plain(tree: Any) -> Any:
    """Without stand-ins for objects. A pickle may share a node many times over, so the values are counted."""
    left = limits.HISTORY_VALUES

    def plain(value: Any, depth: int) -> Any:
        nonlocal left
        if (left := left - 1) < 0:
            raise FormatError(limits.past(limits.HISTORY_VALUES, "values"))
        if isinstance(value, Inert):
            value = _content_of(value)
        if isinstance(value, dict) and depth < _DEEPEST:
            keys = (key if isinstance(key, str | float) else plain(key, _DEEPEST) for key in value)
            return {str(key): plain(child, depth + 1) for key, child in zip(keys, value.values(), strict=True)}
        if isinstance(value, list | tuple) and depth < _DEEPEST:
            return [plain(child, depth + 1) for child in value]
        is_plain = isinstance(value, str | float) or (isinstance(value, int) and abs(value) < _LARGEST_CELL)
        return value if is_plain else None

    return plain(tree, 0)


def _content_of(value: Inert) -> Any:
    """Of an array, a NumPy number, or any object with items or attributes, such as Keras' `History`."""
    match value:
        case Inert(short_name="_reconstruct", state=(_, tuple(shape), dtype, is_by_column, data)):
            if isinstance(data, list):
                return data if shape else data[:1] and data[0]
            return _shaped(numpy_values(dtype, data), shape, "F" if is_by_column else "C")
        case Inert(short_name="_frombuffer", args=(data, dtype, tuple(shape), "C" | "F" as order)):
            return _shaped(numpy_values(dtype, data), shape, order)
        case Inert(short_name="scalar", args=(dtype, data)):
            return _shaped(numpy_values(dtype, data), (), "C")
    return None if value.name.startswith(("pandas.", "torch.")) else value.elements or value.fields or None


def _shaped(values: Any, shape: tuple[Any, ...], order: str) -> Any:
    is_sound = values is not None and len(shape) < _DEEPEST and all(type(size) is int and size > 0 for size in shape)
    return _listed(values.reshape(shape, order=order)) if is_sound and math.prod(shape) == values.size else None
