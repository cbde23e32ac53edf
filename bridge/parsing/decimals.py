"""Reads the numbers in a table's cells, with a point or a comma as the decimal mark."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from bridge.errors import FormatError
from bridge.parsing.cells import PLAIN_NUMBER
from bridge.parsing.text import UNDECODABLE

# In a Windows-1252 file, the no-break space between thousands is undecodable.
_THOUSANDS_SPACE = re.compile(rf"(?<=\d)[ '\u2019{UNDECODABLE}](?=\d{{3}}(\D|$))")
_NUMERIC = re.compile(r"[-+]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_TENSOR = re.compile(r"(?:tensor|np\.float\d+|array)\(\[?([^,()\[\]]+)\]?(?:,.*)?\)|\[([^,\s\[\]]+)\]")
_MOST_VALUES_KEPT = 10_000
_ADVICE = "save the file without thousands separators"

Cell = tuple[int, str, str]
"""Its line, its column's name and its text."""


def is_numeric(cell: str) -> bool:
    return bool(_NUMERIC.fullmatch(_bare(cell)))


def _bare(cell: str) -> str:
    """Without a tensor's repr, a per cent sign, spaces between thousands, or a spreadsheet's quoting."""
    cell = unicodedata.normalize("NFKC", cell)  # full-width digits, and every kind of space
    wrapped = _TENSOR.fullmatch(cell)
    cell = wrapped[1] or wrapped[2] if wrapped else cell.strip("='\" ").removesuffix("%").rstrip()
    return _THOUSANDS_SPACE.sub("", cell.replace("\u2212", "-"))


class DecimalMark:
    """Finds out from a table's cells whether its decimal mark is a point or a comma. One holds for the whole table."""

    def __init__(self, delimiter: str, is_counter: Callable[[str], object]) -> None:
        """`is_counter` tells the columns that hold whole numbers."""
        self._delimiter, self._is_counter = delimiter, is_counter
        self._proofs: dict[str, dict[str, tuple[int, str]]] = defaultdict(dict)
        """By column and mark, the line and text of the first cell where that mark can only be a decimal one."""
        self._values: dict[str, set[str]] = {".": set(), ",": set()}
        """By mark, the different values of such cells."""
        self._doubtful: dict[str, tuple[int, str]] = {}
        """By mark, the first cell such as `1,234`, where it may as well separate thousands."""
        self._is_surely_a_point = self._has_a_grouped_count = False

    @property
    def matters(self) -> bool:
        """Whether a cell so far reads otherwise with another mark."""
        return self._is_surely_a_point or bool(self._proofs or self._doubtful)

    @property
    def _has_only_commas(self) -> bool:
        """A table is written with semicolons because its decimal mark is the comma."""
        return self._delimiter == ";" and list(self._doubtful) == [","] and not self._has_a_grouped_count

    def add(self, cells: Iterable[Cell]) -> None:
        if self._is_surely_a_point:
            return
        for line, column, cell in cells:
            if ("," not in cell and "." not in cell) or not _NUMERIC.fullmatch(bare := _bare(cell)):
                continue
            mark = max(".,", key=bare.rfind)
            grouped = _GROUPED[mark].fullmatch(bare)
            # A comma-separated table has decimal points, so `"0,1"` beside `2.345` is text.
            is_plain = (mark, self._delimiter) == (".", ",") and bare.count(mark) == 1
            if is_plain and not (grouped and self._is_counter(column)):
                self._is_surely_a_point = True
                return
            if grouped:
                self._doubtful.setdefault(mark, (line, cell))
                self._has_a_grouped_count |= bool(self._is_counter(column)) or bare.count(mark) > 1
            elif bare.count(mark) == 1:
                self._proofs[column].setdefault(mark, (line, cell))
                if len(self._values[mark]) < _MOST_VALUES_KEPT:
                    self._values[mark].add(bare)

    def likely(self) -> str:
        """The best guess so far: the mark with more different values, as text such as the GPUs `0,1` varies little."""
        marks = ",." if self._delimiter == ";" and (self._proofs or self._has_only_commas) else ".,"
        return "." if self._is_surely_a_point else max(marks, key=lambda mark: len(self._values[mark]))

    def decided(self) -> str:
        """The mark, once all cells are in. Raises FormatError where they leave it open."""
        if self._is_surely_a_point:
            return "."
        for by_mark in self._proofs.values():
            if len(by_mark) == 2:
                both = " but ".join(f"line {line} has {cell!r}" for line, cell in by_mark.values())
                raise FormatError(f"{both}: the decimal mark is unclear; {_ADVICE}")
        unclear = self._doubtful.get(",") or (self._doubtful.get(".") if self._delimiter == ";" else None)
        if unclear and not self._proofs and not self._has_only_commas:
            line, cell = unclear
            raise FormatError(f"line {line}: {cell!r} is ambiguous, as a decimal or as thousands; {_ADVICE}")
        return self.likely()


def cell_parser(decimal: str) -> Callable[[str], Any]:
    """A function that turns a cell into a float, and leaves any other text as it is."""
    thousands = "," if decimal == "." else "."

    def parse(cell: str) -> Any:
        if decimal == "." and PLAIN_NUMBER.fullmatch(cell):
            return float(cell)
        whole, mark, fraction = _bare(cell).partition(decimal)
        if _GROUPED[thousands].fullmatch(whole):
            whole = whole.replace(thousands, "")
        bare = f"{whole}.{fraction}" if mark else whole
        return float(bare) if PLAIN_NUMBER.fullmatch(bare) and thousands not in whole else cell

    return parse
