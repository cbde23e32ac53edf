"""Finds the header of a CSV or TSV table, and cuts the lines below it into cells."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from bridge.parsing import limits
from bridge.parsing.decimals import is_numeric
from bridge.parsing.text import with_unix_breaks

BLANK = frozenset({"", "-", "--", "na", "n/a", "#n/a", "null", "none", "\\n"})
TITLE_LINES = 20
_COMMENT = re.compile(r"```|#(?!N/A$|[A-Z/0]+[!?]$)")  # but not a spreadsheet's `#DIV/0!`
_DELIMITERS = ",;\t|"
_LINES_THAT_SHOW_A_TABLE = 1000

csv.field_size_limit(max(csv.field_size_limit(), limits.LOG_BYTES))  # by default one long cell fails the file


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]
    is_counter: Callable[[str], object]
    """Says whether a name is a step column's."""


class Line(NamedTuple):
    number: int
    names: list[str]
    """Of the header above it."""
    cells: list[str]


class Grid(NamedTuple):
    """Lines that each have a cell for each name."""

    numbers: range
    names: list[str]
    cells: list[str]
    """Line after line."""

    def column(self, place: int) -> list[str]:
        return self.cells[place :: len(self.names)]


def find_header(
    text: str, is_counter: Callable[[str], object], fits: Callable[[list[str]], object] | None = None
) -> Header | None:
    """The first line that names a counter, or with `fits` the first whose names it accepts. Titles are skipped."""
    for number, line in enumerate(with_unix_breaks(text[: limits.LINE_BYTES]).split("\n", TITLE_LINES)[:TITLE_LINES]):
        delimiter = max(_DELIMITERS, key=lambda mark: len(_split([line], mark)))
        names = _names(_split([line], delimiter))
        if fits(names) if fits else len(names) > 1 and any(map(is_counter, names)):
            return Header(number, delimiter, names, is_counter)
    return None


class Splitter:
    """Takes a table's text a few lines at a time. A later header, as a resumed job writes one, names the rows below."""

    def __init__(self, header: Header) -> None:
        self._header, self._names = header, _told_apart(header.names)
        self._waiting: list[str] = []
        """The lines from an unclosed quote onwards, which wait for it to close."""
        self.lines_read = 0
        self.unclosed: list[int] = []
        """The numbers of the lines whose quote never closes."""

    def grid(self, more: list[str]) -> Grid | None:
        """The quick way, for lines that are all rows with a cell for each name, and no quotes. Else it takes none."""
        delimiter, width, first = self._header.delimiter, len(self._names), self.lines_read + 1
        if self._waiting or self.lines_read <= self._header.line:
            return None
        if {text.count(delimiter) for text in more} != {width - 1} or '"' in (joined := delimiter.join(more)):
            return None
        cells = list(map(str.strip, joined.split(delimiter)))
        if not all(cell[:1].isdigit() for cell in cells[::width]):
            return None
        self.lines_read += len(more)
        return Grid(range(first, first + len(more)), self._names, cells)

    def lines(self, more: list[str], is_the_end: bool) -> Iterator[Line]:
        header, texts, before = self._header, self._waiting + more, self.lines_read
        at = max(header.line + 1 - before, 0)
        while at < len(texts):
            text = texts[at]
            record = _quoted(texts, at, header) if '"' in text else None
            if '"' in text and record is None:
                if not is_the_end and _may_yet_close(texts[at + 1 :], header):
                    break
                self.unclosed.append(before + at + 1)
            cells, used = record or (text.split(header.delimiter), 1)
            cells, at = [cell.strip() for cell in cells], at + used
            if not any(cells) or _COMMENT.match(cells[0]):
                continue
            if not cells[0][:1].isdigit() and _is_header(cells, header):
                self._names = _told_apart(_names(cells))
            else:
                yield Line(before + at, self._names, cells)
        self._waiting, self.lines_read = texts[at:], before + min(at, len(texts))


def _split(lines: list[str], delimiter: str, strict: bool = False) -> list[str]:
    """One record. Empty where it is malformed."""
    try:
        return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t", strict=strict), [])
    except csv.Error:
        return []


def _names(cells: list[str]) -> list[str]:
    return [" ".join(name.split()) for name in [cell.lstrip("# \ufeff") for cell in cells[:1]] + cells[1:]]


def _told_apart(names: list[str]) -> list[str]:
    """A second `loss` becomes `loss.1`, as in pandas."""
    seen, apart = Counter[str](), []
    for name in names:
        apart.append(f"{name}.{seen[name]}" if name and seen[name] else name)
        seen[name] += 1
    return apart


def _is_header(cells: list[str], header: Header) -> bool:
    if cells == header.names:
        return True
    if any(map(is_numeric, cells)):
        return False
    words = [name for name in _names(cells) if name.lower() not in (*BLANK, "nan")]
    return len(words) > 1 and any(map(header.is_counter, words))


def _quoted(texts: list[str], start: int, header: Header) -> tuple[list[str], int] | None:
    """A record's cells, and the lines that it takes. None where its quote never closes, or swallows a table."""
    cells = _split([f"{texts[start]}\n"], header.delimiter)
    if not cells or not cells[-1].endswith("\n"):
        return cells, 1
    end = next((number for number in range(start + 1, len(texts)) if texts[number].count('"') % 2), start)
    cells = _split([f"{text}\n" for text in texts[start : end + 1]], header.delimiter, strict=True)
    return (cells, end + 1 - start) if cells and not _are_rows(texts[start + 1 : end], header) else None


def _may_yet_close(following: list[str], header: Header) -> bool:
    is_a_table = len(following) >= _LINES_THAT_SHOW_A_TABLE and _are_rows(following[:_LINES_THAT_SHOW_A_TABLE], header)
    return not is_a_table and not any(text.count('"') % 2 for text in following)


def _are_rows(texts: list[str], header: Header) -> bool:
    split = (text.split(header.delimiter) for text in texts)
    like_rows = sum(len(pieces) <= len(header.names) and sum(map(is_numeric, pieces)) > 1 for pieces in split)
    return like_rows > max(2, len(texts) / 2)
