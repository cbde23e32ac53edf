"""Gives names to the numbers in a printed table, so that each of its rows reads like any other printed row.

A table has a header above rows of bare numbers, or it is a box with a name and a number on each line.
"""

from __future__ import annotations

import re
from collections.abc import Collection

from bridge.formats.console.fields import CELL_ENDS, NAME_ENDS
from bridge.formats.console.grammar import NUMBER
from bridge.parsing import hints
from bridge.parsing.console_text import UNFINISHED, label_and_text, without_logger

_BARE_NUMBER = re.compile(rb"[0|\x82\x83][ \t,]+[-+]?0+\.0|\| +[-+]?0[\d.e+-]* *\|$|^\| \w+/ +\|")
_RULE_OUTLINE = re.compile(rb"-{9}$")
_BAR_AT_THE_END = re.compile(r":? +(\d{1,3})%[| ].*")
_CELL = re.compile(rf"{NUMBER}(?:/\d+|%|[A-Za-z]{{1,2}})?|\d+(?::\d\d){{1,2}}")
_BOX_LINE = re.compile(r"\| ( *)([^|\s][^|]{0,60}?) *\| *([^|]{0,40}?) *\|")
_DELIMITERS = {"|": re.compile("[|│┃]"), ",": re.compile(","), "  ": re.compile(r"\s{2,}|\t"), " ": re.compile(r"\s+")}
_LONGEST_LINE, _LINES_TO_THE_HEADER, _MOST_HEADERS = 1000, 4, 8

_Layout = tuple[str, int]
"""A table's delimiter, and the number of its columns."""


class PrintedTables:
    def __init__(self) -> None:
        self._headers: dict[_Layout, list[str]] = {}
        self._last_lines: list[str] = []
        """Of the block before."""
        self._box: list[str] = []
        self._section = ""
        self._unclear: dict[_Layout, int] = {}
        """Headers with more words than the row below has numbers, and how many it has."""

    def why_unread(self) -> str | None:
        """Where single spaces part both the columns and the words of a name, nothing says which is which."""
        for (delimiter, words), numbers in self._unclear.items():
            if (delimiter, words) not in self._headers:
                return f"a table's header has {words} words for {numbers} columns; put two spaces between its names"
        return None

    def named(self, lines: list[str], outlines: list[bytes], distinct: Collection[bytes]) -> list[str] | None:
        """A block's lines, with names in the rows of its tables. None where it has none."""
        before = self._last_lines
        self._last_lines = (before + lines[-_LINES_TO_THE_HEADER:])[-_LINES_TO_THE_HEADER:]
        with_numbers = {one for one in distinct if len(one) < _LONGEST_LINE and _BARE_NUMBER.search(one)}
        if not with_numbers and not self._box:
            return None
        every, named, after_a_row = before + lines, lines.copy(), 0
        for at, outline in enumerate(outlines):
            if outline in with_numbers and not lines[at].endswith(UNFINISHED):
                end = len(before) + at
                named[at] = self._with_names(lines[at], every[max(end - _LINES_TO_THE_HEADER, after_a_row) : end])
                after_a_row = end + 1 if named[at] is not lines[at] else after_a_row
            elif self._box and _RULE_OUTLINE.search(outline.rstrip()):
                named[at], self._box, self._section = label_and_text(lines[at])[0] + "".join(self._box), [], ""
        return None if named == lines else named

    def _with_names(self, line: str, above: list[str]) -> str:
        label, text, share_done = _parts(line)
        if (row := self._row(text, above)) is not None:
            return label + row if share_done in (None, "100") else ""
        if boxed := _BOX_LINE.fullmatch(text.strip()):
            indent, name, cell = boxed.groups()
            if not cell and name.endswith("/"):
                self._section = name
            elif _CELL.fullmatch(cell) and len(self._box) < _LONGEST_LINE:
                self._box.append(f"{self._section if indent else ''}{name}{NAME_ENDS}{cell}{CELL_ENDS}")
            return ""
        if above and all(map(_CELL.fullmatch, cells := text.split())):
            self._note_if_unclear(_parts(above[-1])[1].lstrip("# ").strip(), len(cells))
        return line

    def _note_if_unclear(self, header: str, numbers: int) -> None:
        words = header.split(" ")
        if 1 < numbers < len(words) and (" ", len(words)) in _headers_in(header) and any(map(hints.is_measure, words)):
            self._unclear[" ", len(words)] = numbers

    def _row(self, text: str, above: list[str]) -> str | None:
        """A header just above it goes before those of earlier tables."""
        words = re.findall(r"[^\s|│┃,]+", text)
        if 2 * sum(map(bool, map(_CELL.fullmatch, words))) < len(words):
            return None
        new = (pair for line in reversed(above) for pair in _headers_in(_parts(line)[1]).items())
        for (delimiter, width), names in (*new, *reversed(self._headers.items())):
            cells = _cells(text, delimiter)
            if len(cells) == width + 1 and cells[0].isdigit() and delimiter == " ":  # pandas has no name for its index
                cells = cells[1:]
            if len(cells) == width and 2 * sum(map(bool, map(_CELL.fullmatch, cells))) > width:
                if len(self._headers) < _MOST_HEADERS or (delimiter, width) in self._headers:
                    self._headers[delimiter, width] = names
                return "".join(f"{name}{NAME_ENDS}{cell}{CELL_ENDS}" for name, cell in zip(names, cells, strict=True))
        return None


def _parts(line: str) -> tuple[str, str, str | None]:
    """The launcher's label, the table's text, and the per cent of a progress bar behind it."""
    label, text = label_and_text(line[-_LONGEST_LINE:])
    text = without_logger(text)
    bar = _BAR_AT_THE_END.search(text) if "%|" in text or "% ━" in text else None
    return (label, text[: bar.start()], bar[1]) if bar else (label, text, None)


def _cells(text: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in _DELIMITERS[delimiter].split(text.strip().strip("|│┃").strip())]


def _headers_in(text: str) -> dict[_Layout, list[str]]:
    """Names may hold spaces or not, so the first row decides how the header is split."""
    found: dict[_Layout, list[str]] = {}
    for delimiter in _DELIMITERS if ":" not in text and "=" not in text else ():
        names = _cells(text.lstrip("# "), delimiter)
        is_plain = len(names) > 1 and all(len(name) < 40 and not _CELL.fullmatch(name) for name in names)
        has_a_counter = is_plain and any(hints.counter_rank(name) is not None for name in names[:3])
        if has_a_counter or (is_plain and 6 * sum(map(hints.is_measure, names)) >= len(names)):
            names = [
                name if name.count("(") == name.count(")") else " ".join(re.split("[()]", name)).strip()
                for name in names
            ]
            found.setdefault((" " if delimiter == "  " else delimiter, len(names)), names)
            found.setdefault((delimiter, len(names)), names)
    return found
