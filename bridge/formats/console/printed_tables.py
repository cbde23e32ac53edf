"""Gives names to the numbers in a printed table, so that each of its rows reads like any other printed row.

A table has a header above rows of bare numbers, or it is a box with a name and a number on each line.
"""

from __future__ import annotations

import re
from collections.abc import Collection

from bridge.formats.console.fields import CELL_ENDS, NAME_ENDS
from bridge.formats.console.grammar import NUMBER
from bridge.parsing import hints
from bridge.parsing.console_text import UNFINISHED, label_and_text

_MAY_BEGIN_ONE = re.compile(
    rb"^(?![^\n]*0\.0)[^\n]*(?:epoch|step|iter|episode|loss|acc|map0)|^\| \w+[/ ]", re.MULTILINE
)
_BAR_AT_THE_END = re.compile(r":? +(\d{1,3})%[| ].*")
_CELL = re.compile(rf"{NUMBER}(?:/\d+|%|[A-Za-z]{{1,2}})?|\d+(?::\d\d){{1,2}}")
_BOX_LINE = re.compile(r"\| ( *)([^|\s][^|]{0,60}?) *\| *([^|]{0,40}?) *\|")
_RULE = re.compile(r"[\s|+=:─━┃│┌┐└┘├┤┬┴┼-]*")
_LONGEST_LINE, _LINES_TO_THE_FIRST_ROW = 1000, 3


class PrintedTables:
    def __init__(self) -> None:
        self._headers: dict[tuple[str, int], list[str]] = {}
        """By the delimiter and the number of cells, for those that have had a row."""
        self._new: dict[tuple[str, int], list[str]] = {}
        self._lines_since_new = 0
        self._box: list[str] = []
        self._section = ""

    def may_concern(self, outlines: Collection[bytes]) -> bool:
        short = b"\n".join(one for one in outlines if len(one) < _LONGEST_LINE)
        return bool(self._headers or self._new or self._box or _MAY_BEGIN_ONE.search(short))

    def named(self, line: str) -> str:
        """The line as it is, unless it is a table's row or ends a box."""
        if len(line) > _LONGEST_LINE or line.endswith(UNFINISHED):
            return line
        label, text = label_and_text(line)
        bar = _BAR_AT_THE_END.search(text) if "%" in text else None
        text = text[: bar.start()] if bar else text
        if _RULE.fullmatch(text):
            box, self._box, self._section = self._box, [], ""
            return label + "".join(box) if box else line
        if (row := self._row(text)) is not None:
            return "" if bar and bar[1] != "100" else label + row
        if boxed := _BOX_LINE.fullmatch(text.strip()):
            self._add_to_the_box(*boxed.groups())
        self._lines_since_new += 1
        if headers := _headers_in(text):
            self._new, self._lines_since_new = headers, 0
        elif self._lines_since_new > _LINES_TO_THE_FIRST_ROW:
            self._new = {}
        return "" if boxed and self._box else line

    def _row(self, text: str) -> str | None:
        for (delimiter, width), names in (self._new | self._headers | self._new).items():
            cells = _cells(text, delimiter)
            if len(cells) == width + 1 and cells[0].isdigit() and delimiter == " ":  # pandas has no name for its index
                cells = cells[1:]
            numbers = [cell for cell in cells if _CELL.fullmatch(cell)] if len(cells) == width else []
            if 2 * len(numbers) > width and any("." in cell for cell in numbers):
                self._headers[delimiter, width], self._new = names, {}
                return "".join(f"{name}{NAME_ENDS}{cell}{CELL_ENDS}" for name, cell in zip(names, cells, strict=True))
        return None

    def _add_to_the_box(self, indent: str, name: str, cell: str) -> None:
        if not cell and name.endswith("/"):
            self._section = name
        elif _CELL.fullmatch(cell) and len(self._box) < _LONGEST_LINE:
            self._box.append(f"{self._section if indent else ''}{name}{NAME_ENDS}{cell}{CELL_ENDS}")


def _cells(text: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return text.split()
    pattern = {"|": "[|│┃]", "  ": r"\s{2,}|\t", ",": ","}[delimiter]
    return [cell.strip() for cell in re.split(pattern, text.strip().strip("|│┃").strip())]


def _headers_in(text: str) -> dict[tuple[str, int], list[str]]:
    """Names may hold spaces or not, so the first row decides how the header is split."""
    if ":" in text or "=" in text or not any(hints.is_measure(word) or _counts(word) for word in hints.words(text)):
        return {}
    found = {}
    for delimiter in ("|", ",", "  ", " "):
        names = _cells(text.lstrip("# "), delimiter)
        is_plain = len(names) > 1 and all(len(name) < 40 and not _CELL.fullmatch(name) for name in names)
        if is_plain and (any(map(_counts, names)) or 3 * sum(map(hints.is_measure, names)) >= len(names) / 2):
            names = [
                name if name.count("(") == name.count(")") else re.sub("[()]", " ", name).strip() for name in names
            ]
            found[" " if delimiter == "  " else delimiter, len(names)] = names
            found[delimiter, len(names)] = names
    return found


def _counts(name: str) -> bool:
    return hints.counter_rank(name) is not None
