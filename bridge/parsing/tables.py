"""Reads CSV and TSV as programs write them and as spreadsheets save them."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple

from bridge.errors import FormatError

_DELIMITERS = ",;\t|"
_TITLE_LINES = 20
_BLANK = frozenset({"", "-", "--", "na", "n/a", "#n/a", "null", "none", "\\n"})
_PLAIN = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_SPACES = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}(\D|$))")
_NUMERIC = re.compile(r"[-+]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_TENSOR = re.compile(r"(?:tensor|np\.float\d+|array)\(([^,()]+)(?:,.*)?\)")


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def find_header(text: str, wanted: Callable[[list[str]], bool]) -> Header | None:
    """The first line whose cells satisfy `wanted`. Titles and comments above it are passed over."""
    for number, line in enumerate(_unix(text[:1_000_000]).split("\n", _TITLE_LINES)[:_TITLE_LINES]):
        delimiter = max(_DELIMITERS, key=lambda mark: len(_split(line, mark)))
        names = [" ".join(name.split()) for name in _split(line.lstrip("# "), delimiter)]
        if len(names) > 1 and wanted(names):
            return Header(number, delimiter, names)
    return None


def _unix(text: str) -> str:
    return re.sub(r"\r+\n|\r", "\n", text) if "\r" in text else text


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=delimiter != "\t"), [])
    except csv.Error:
        return []


def rows(text: str, header: Header, hold_last: bool = False) -> tuple[list[dict[str, Any]], list[str]]:
    """The rows below the header, with numbers parsed and blank cells absent, and warnings.

    `hold_last` leaves out a last line without a line break, which may end in the middle of a number.
    """
    names = header.names
    if repeated := sorted({name for name in names if name and names.count(name) > 1}):
        raise FormatError(f"the header names the column {repeated[0]!r} twice; rename one")
    body = "".join(_unix(text).split("\n", header.line + 1)[header.line + 1 :])
    lines, misfits = _lines(body, header, hold_last)
    try:
        parse = _number_parser(lines, header)
    except FormatError as error:
        raise FormatError(f"{error}; save the file without thousands separators") from None
    found = [
        {name: parse(cell) for name, cell in zip(names, cells, strict=False) if name and cell.lower() not in _BLANK}
        for _, cells in lines
    ]
    if not misfits:
        return found, []
    problem = f"{len(misfits)} row(s) without the header's {len(names)} cells, the first at line {misfits[0]}"
    if len(misfits) > len(lines):
        hint = "; decimal commas need quotes or another delimiter" if header.delimiter == "," else ""
        raise FormatError(f"found {problem}{hint}")
    return found, [f"left out {problem}"]


def _lines(body: str, header: Header, hold_last: bool) -> tuple[list[tuple[int, list[str]]], list[int]]:
    reader = csv.reader(io.StringIO(body), delimiter=header.delimiter, skipinitialspace=header.delimiter != "\t")
    try:
        lines = [(reader.line_num + header.line + 1, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise FormatError(f"line {reader.line_num + header.line + 1}: {error}") from None
    width = len(header.names)
    if lines and not body.endswith("\n") and (hold_last or len(lines[-1][1]) < width):
        lines.pop()
    kept, misfits = [], []
    for number, cells in lines:
        if not any(cells) or cells[0].startswith(("#", "```")) or cells == header.names:
            continue
        # Spreadsheets drop empty cells from a row's end, so only a row that is too long cannot be placed.
        if any(cells[width:]):
            misfits.append(number)
        else:
            kept.append((number, cells))
    return kept, misfits


def _bare(cell: str) -> str:
    """A number without what surrounds it: a tensor's repr, spaces between thousands, a spreadsheet's quoting."""
    cell = unicodedata.normalize("NFKC", cell)  # full-width digits, and every kind of space
    wrapped = _TENSOR.fullmatch(cell)
    cell = wrapped[1] if wrapped else cell.strip("='\"")
    return _SPACES.sub("", cell.replace("\u2212", "-"))


def _number_parser(lines: list[tuple[int, list[str]]], header: Header) -> Callable[[str], Any]:
    """Decides once, from the whole table, whether the point or the comma is the decimal mark."""
    proven: dict[str, tuple[int, str]] = {}
    doubtful: dict[str, tuple[int, str]] = {}
    for number, cells in lines:
        for cell in cells:
            if "," not in cell and ("." in proven or "." not in cell):
                continue
            bare = _bare(cell)
            if not _NUMERIC.fullmatch(bare):
                continue
            mark = max(".,", key=bare.rfind)
            if _GROUPED[mark].fullmatch(bare):
                doubtful.setdefault(mark, (number, cell))
            elif bare.count(mark) == 1:
                proven.setdefault(mark, (number, cell))
    if len(proven) == 2:
        (line, point), (other_line, comma) = proven["."], proven[","]
        raise FormatError(f"line {line} has {point!r} but line {other_line} has {comma!r}: the decimal mark is unclear")
    unclear = doubtful.get(",") or (doubtful.get(".") if header.delimiter == ";" else None)
    if not proven and unclear:
        raise FormatError(f"line {unclear[0]}: {unclear[1]!r} is ambiguous, as a decimal or as thousands")
    decimal, thousands = (",", ".") if "," in proven else (".", ",")

    def parse(cell: str) -> Any:
        if decimal == "." and _PLAIN.fullmatch(cell):
            return float(cell)
        whole, mark, fraction = _bare(cell).partition(decimal)
        if _GROUPED[thousands].fullmatch(whole):
            whole = whole.replace(thousands, "")
        bare = f"{whole}.{fraction}" if mark else whole
        return float(bare) if _PLAIN.fullmatch(bare) and thousands not in whole else cell

    return parse
