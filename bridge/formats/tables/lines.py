"""Reads the rows of a log that grows by lines: CSV, TSV or JSON Lines."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial

from bridge.errors import CutShortError, FormatError
from bridge.formats.tables.steps import is_counter
from bridge.parsing import hints, jsons, limits
from bridge.parsing.decimals import is_numeric
from bridge.parsing.files import File, check_present
from bridge.parsing.json_lines import JsonLinesReader
from bridge.parsing.resuming import fed
from bridge.parsing.rows import Rows
from bridge.parsing.table_lines import TITLE_LINES, Header, find_header
from bridge.parsing.tables import OtherDecimalMark, TableReader
from bridge.parsing.text import WholeLines

HeaderFinder = Callable[[str], Header | None]


def rows_in(file: File, header_of: HeaderFinder, kind: str = "rows") -> tuple[Rows, Header | None]:
    """`kind` tells one `header_of` from another in the cache."""
    limits.check(file.size, limits.LOG_BYTES, "file size")
    try:
        return fed(file, partial(_Reader, header_of), kind).finish()
    except OtherDecimalMark as found:
        return fed(file, partial(_Reader, header_of, found.mark), kind, variant=found.mark).finish()


def header_in(text: str) -> Header | None:
    def names_measures(names: list[str]) -> bool:
        plain = all(len(name) < 60 and not re.search(r"[:=]| \d+\.\d", name) and not is_numeric(name) for name in names)
        return plain and any(map(hints.is_measure, names)) and (len(names) > 1 or " " not in names[0])

    def has_a_counter(names: list[str]) -> bool:
        return len(names) > 1 and any(map(is_counter, names))

    def is_surely_a_header(names: list[str]) -> bool:
        """Below a title, it must not be a sentence."""
        return len(names) > 1 and all(map(str.isidentifier, names)) and names_measures(names)

    return (
        find_header(text, is_counter, has_a_counter)
        or find_header(text.partition("\n")[0], is_counter, names_measures)
        or find_header(text, is_counter, is_surely_a_header)
    )


class _Reader:
    """Gathers text until it shows the format, and then passes all text to the reader for that format."""

    def __init__(self, header_of: HeaderFinder, decimal: str | None = None) -> None:
        self._header_of, self._decimal = header_of, decimal
        self._lines, self._opening, self._has_begun = WholeLines(), "", False
        self._reader: JsonLinesReader | TableReader | None = None

    def feed(self, block: bytes) -> None:
        if not self._has_begun:
            check_present(block)
        self._has_begun = True
        text = self._lines.completed_by(block)
        if self._reader is None:
            text = self._opening = self._opening + text
            if len(text) >= limits.LINE_BYTES or (len(text) >= limits.HEAD_BYTES and text.count("\n") > TITLE_LINES):
                self._reader, self._opening = self._reader_for(text), ""
        if self._reader:
            self._reader.add(text)

    def finish(self) -> tuple[Rows, Header | None]:
        if not self._has_begun:
            check_present(b"")
        text = self._opening + self._lines.rest()
        reader = self._reader or self._reader_for(text)
        return reader.finish(text), reader.header if isinstance(reader, TableReader) else None

    def _reader_for(self, text: str) -> JsonLinesReader | TableReader:
        if jsons.holds_objects(jsons.unwrapped(text[: limits.HEAD_BYTES])):
            return JsonLinesReader()
        if header := self._header_of(text):
            return TableReader(header, self._decimal)
        raise (FormatError if "\n" in text else CutShortError)("found no header with a step or epoch column")
