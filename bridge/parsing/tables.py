"""Reads CSV and TSV as programs write them and as spreadsheets save them."""

from __future__ import annotations

import contextlib
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import cycle, pairwise

import numpy as np

from bridge.errors import FormatError
from bridge.model.points import Mask
from bridge.parsing.decimals import Cell, DecimalMark, cell_parser
from bridge.parsing.frames import Column, Frame, GrowingFrame, Indexes
from bridge.parsing.rows import Rows
from bridge.parsing.table_lines import BLANK, Grid, Header, Line, Splitter
from bridge.parsing.text import END_PADDING, with_unix_breaks

_NO_STEP = -1
"""For a line whose first cell is no whole number."""


class OtherDecimalMark(Exception):
    """Later rows have shown that the first were read with the wrong one."""

    def __init__(self, mark: str) -> None:
        self.mark = mark


def rows(text: str, header: Header) -> Rows:
    """The rows below the header, with numbers parsed and blank cells absent. A column needs a name."""
    return TableReader(header).finish(with_unix_breaks(text))


class TableReader:
    """Takes a text a few whole lines at a time. Which lines are faulty is decided at the end, from their shapes."""

    def __init__(self, header: Header, decimal: str | None = None) -> None:
        self.header, self._splitter = header, Splitter(header)
        self._decimal, self._given_decimal = DecimalMark(header.delimiter, header.is_counter), decimal
        self._decimals_used: set[str] = set()
        self._cells = GrowingFrame()
        """A column is named by its place in the line."""
        self._headers = {tuple(header.names): 0}
        """Numbers the different headers, in the order in which they appear."""
        # These five have an entry for each line. A line overflows if it has content beyond the last name.
        self._line_numbers, self._header_above, self._steps = array("q"), array("q"), array("q")
        self._widths, self._overflows = array("q"), array("b")
        self._shapes = Counter[tuple[int, int]]()
        """Counts the lines by their shape: the number of names above them, and the number of their cells."""
        self._first_too_long: Line | None = None
        self._last: Line | None = None
        self._last_cells_rise = True

    def add(self, text: str) -> None:
        texts = text.split("\n")[:-1]
        if grid := self._splitter.grid(texts):
            self._add_grid(grid)
        else:
            lines = list(self._splitter.lines(texts, is_the_end=False))
            self._note_shapes(lines)
            self._parse(lines)

    def _add_grid(self, grid: Grid) -> None:
        """As `_note_shapes` and `_parse` would, but a column at a time."""
        length, width = len(grid.numbers), len(grid.names)
        self._shapes[width, width] += length
        self._note_ends(grid.column(width - 1), Line(grid.numbers[-1], grid.names, grid.cells[-width:]))
        self._line_numbers.extend(grid.numbers)
        self._header_above.extend([self._number_of(grid.names)] * length)
        self._widths.extend([width] * length)
        self._overflows.extend([False] * length)
        self._steps.extend(map(_step_in, grid.column(0)))
        numbers = (number for number in grid.numbers for _ in grid.names)
        mark = self._mark_after(zip(numbers, cycle(grid.names), grid.cells))
        columns = ((str(place), _column(grid.column(place), mark)) for place in range(width))
        self._cells.add(Frame.assembled(length, columns))

    def finish(self, text: str) -> Rows:
        """`text` is the rest of the table. Raises OtherDecimalMark only if `add` was called before."""
        found = self._add_last_lines(text.rstrip(END_PADDING))
        faults = self._faults()
        found.warnings = [f"left out {len(at)} row(s) {what}, the first at line {at[0]}" for what, at in faults.items()]
        faulty = [number for numbers in faults.values() for number in numbers]
        found.ends_open &= self._splitter.lines_read not in faulty
        if self._decimals_used - {mark := self._decimal.decided()}:
            raise OtherDecimalMark(mark)

        cells, above, headers = self._cells.whole(), np.array(self._header_above), list(self._headers)
        named = cells.renamed_by_group(above, lambda header, place: _name_at(headers[header], place))
        found.frame = named.where(~np.isin(np.array(self._line_numbers), faulty))
        return found

    def _add_last_lines(self, text: str) -> Rows:
        """Leaves out a last line that is cut. The result says only how the table ends."""
        lines = list(self._splitter.lines(text.split("\n"), is_the_end=True))
        ends_open = bool(lines) and lines[-1].number == self._splitter.lines_read
        # The last line is judged by the shapes of the others, so its own is not counted.
        self._note_shapes(lines[:-1] if ends_open else lines)
        if not ends_open and self._last:
            self._shapes[_shape(self._last)] -= 1
        is_cut = ends_open and self._is_cut(lines[-1])
        self._parse(lines[:-1] if is_cut else lines)
        return Rows(ends_short=is_cut, ends_open=ends_open and not is_cut)

    def _faults(self) -> dict[str, list[int]]:
        """For each fault that occurs, the numbers of the lines that have it."""
        faults = {
            "with more cells than the header": np.array(self._line_numbers)[self._too_long()].tolist(),
            "with a quote that never closes": self._splitter.unclosed,
            "that run into the cut row before them": list(self._glued_lines()),
        }
        return {what: numbers for what, numbers in faults.items() if numbers}

    def _note_shapes(self, lines: list[Line]) -> None:
        self._shapes.update(map(_shape, lines))
        if lines:
            self._note_ends([line.cells[-1] for line in lines], lines[-1])

    def _note_ends(self, last_cells: list[str], last: Line) -> None:
        if self._last_cells_rise:
            ends = [self._last.cells[-1], *last_cells] if self._last else last_cells
            sizes = [(len(cell), cell) for cell in ends]
            self._last_cells_rise = all(map(str.isdecimal, ends)) and sizes == sorted(sizes)
        self._last = last

    def _number_of(self, names: list[str]) -> int:
        return self._headers.setdefault(tuple(names), len(self._headers))

    def _mark_after(self, cells: Iterable[Cell]) -> str:
        self._decimal.add(cells)
        mark = self._given_decimal or self._decimal.likely()
        if self._decimal.matters:
            self._decimals_used.add(mark)
        return mark

    def _parse(self, lines: list[Line]) -> None:
        unclosed = set(self._splitter.unclosed)
        for line in lines:
            number, names, cells = line
            self._line_numbers.append(number)
            self._header_above.append(self._number_of(names))
            self._widths.append(len(cells))
            self._overflows.append(any(cells[len(names) :]))
            self._steps.append(_step_in(cells[0]))
            if self._first_too_long is None and len(cells) > len(names):
                self._first_too_long = line
        sound = (line for line in lines if line.number not in unclosed and not any(line.cells[len(line.names) :]))
        placed = ((number, *cell) for number, names, cells in sound for cell in zip(names, cells, strict=False))
        parse = cell_parser(self._mark_after(placed))
        places = list(map(str, range(max(map(len, self._headers)))))
        pairs = (zip(places, line.cells, strict=False) for line in lines)
        self._cells.add(Frame.of([{at: parse(cell) for at, cell in row if cell.lower() not in BLANK} for row in pairs]))

    def _is_cut(self, line: Line) -> bool:
        """For a last line without a line break."""
        if len(line.cells) < len(line.names) and _shape(line) not in self._shapes:
            return True
        # Where the step is a row's last cell, `120` cut to `12` would look like a restart.
        if self._last is None or not all(self.header.is_counter(one.names[-1]) for one in (self._last, line)):
            return False
        before, last = self._last.cells[-1], line.cells[-1]
        if before.isdecimal() and last.isdecimal() and len(last) < len(before):
            return True
        # A step that is missing, or lower with as many digits, is suspect only where none was before.
        return self._last_cells_rise and (not last or (last.isdecimal() and (len(last), last) < (len(before), before)))

    def _too_long(self) -> Mask:
        """Which lines have too many cells. Raises FormatError where most do.

        Empty cells at the end count only if a line of that shape is rare, as spreadsheets add some to every row.
        """
        found: Mask = np.array(self._overflows, dtype=bool)
        widths = np.array(self._widths)
        names = np.array(list(map(len, self._headers)))[np.array(self._header_above)]
        longer = np.flatnonzero(widths > names)
        shapes = zip(names[longer].tolist(), widths[longer].tolist(), strict=True)
        found[longer] |= np.array([self._shapes[shape] < self._shapes[shape[0], shape[0]] for shape in shapes], bool)
        if 2 * found.sum() > len(found):
            assert self._first_too_long
            is_all_digits = all(cell.lstrip("-").isdigit() for cell in self._first_too_long.cells)
            has_decimal_commas = is_all_digits and self.header.delimiter == ","
            hint = "; decimal commas need quotes or another delimiter" if has_decimal_commas else ""
            first = self._line_numbers[int(found.argmax())]
            raise FormatError(
                f"found {found.sum()} row(s) with more cells than the header, the first at line {first}{hint}"
            )
        return found

    def _glued_lines(self) -> Iterator[int]:
        """The numbers of the lines where a resumed job wrote on after a row that was cut."""
        if not self.header.is_counter(self.header.names[0]):
            return
        counted = np.flatnonzero(np.array(self._steps) != _NO_STEP)
        steps = np.array(self._steps)[counted]
        is_last_or_before_a_drop = np.append(steps[1:] < steps[:-1], True)[: len(steps)]
        for index in np.flatnonzero(is_last_or_before_a_drop).tolist():
            if index and _is_glued(steps, index):
                yield self._line_numbers[counted[index]]


def _column(cells: list[str], mark: str) -> Column:
    """By one NumPy call where the cells are plain numbers or empty."""
    if mark == "." and "_" not in "".join(cells):  # Python would read `1_0` as ten
        with contextlib.suppress(ValueError):
            numbers = np.array(list(filter(None, cells)), dtype=np.float64)
            is_full = len(numbers) == len(cells)
            return Column.of_floats(
                np.arange(len(cells)) if is_full else np.flatnonzero(list(map(len, cells))), numbers
            )
    rows, parse = [row for row, cell in enumerate(cells) if cell.lower() not in BLANK], cell_parser(mark)
    return Column.of(np.array(rows, dtype=np.int64), [parse(cells[row]) for row in rows])


def _step_in(cell: str) -> int:
    return int(step[:18]) if (step := cell.removesuffix(".0")).isdecimal() else _NO_STEP


def _shape(line: Line) -> tuple[int, int]:
    return len(line.names), len(line.cells)


def _name_at(names: tuple[str, ...], place: str) -> str | None:
    return (names[int(place)] or None) if int(place) < len(names) else None


def _is_glued(steps: Indexes, index: int) -> bool:
    """A job killed after the `4` of a row, and resumed with `3,0.71`, leaves `43,0.71`."""
    first, step, before = int(steps[0]), int(steps[index]), steps[max(index - 10, 0) : index].tolist()
    strides = {later - earlier for earlier, later in pairwise(before) if later > earlier}
    stride, digits = max(strides, default=first or 1), str(step)
    expected = before[-1] + stride
    rests = [digits[cut:] for cut in range(1, len(digits)) if str(expected).startswith(digits[:cut])]
    resumes = [int(rest) for rest in rests if rest == str(int(rest)) and first <= int(rest) <= expected + stride]
    if index + 1 == len(steps):  # only a leap out of a steady pace shows it
        return len(strides) == 1 and any(resumes) and step > 2 * expected
    after = int(steps[index + 1])
    return step > expected and any(resume + (not strides) <= after <= resume + stride for resume in resumes)
