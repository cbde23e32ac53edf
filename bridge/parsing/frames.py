"""A log's rows, held by column, so that a million of them are cached and rearranged in milliseconds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, pairwise
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bridge.model.points import Mask
from bridge.parsing import limits
from bridge.parsing.cells import NUMBER_TYPES, Row, number

Indexes = NDArray[np.int64]
Numbers = NDArray[np.float64]
Label = str | int | float | None

SAMPLE_ROWS = 1000


@dataclass(frozen=True, slots=True)
class Column:
    """The cells of the rows that have one key."""

    rows: Indexes
    """The numbers of those rows, in rising order."""
    numbers: Numbers
    is_number: Mask
    """Tells a logged NaN from a cell that is no number, which is also NaN in `numbers`."""
    others: NDArray[Any] | None = None
    """All the cells as they came; None where each is a float. An object is `{}` here, with its content in `inner`."""
    inner: Frame | None = None
    """The objects' contents, with a row for each cell."""

    @classmethod
    def of_floats(cls, rows: Indexes, numbers: Numbers) -> Column:
        return cls(rows, numbers, np.ones(len(rows), dtype=bool))

    @classmethod
    def of(cls, rows: Indexes, cells: list[Any], depth: int = 0) -> Column:
        types, inner = set(map(type, cells)), None
        if types == {float}:
            return cls.of_floats(rows, np.array(cells))
        found = list(map(number, cells))
        if dict in types:
            inner = Frame.of([cell if type(cell) is dict else {} for cell in cells], depth + 1)
        if not types <= NUMBER_TYPES:  # equal texts become one object, which keeps the frame small
            shared: dict[str, str] = {}
            empty: Row = {}
            cells = [shared.setdefault(c, c) if type(c) is str else empty if type(c) is dict else c for c in cells]
        is_number = np.array([one is not None for one in found], dtype=bool)
        return cls(rows, np.array(found, dtype=np.float64), is_number, np.fromiter(cells, object, len(cells)), inner)

    @classmethod
    def merged(cls, parts: Sequence[Column]) -> Column:
        """Where two parts have a cell in the same row, the later part's wins."""
        if len(parts) == 1:
            return parts[0]
        has_others, has_inner = any(one.others is not None for one in parts), any(one.inner for one in parts)
        whole = cls(
            np.concatenate([one.rows for one in parts]),
            np.concatenate([one.numbers for one in parts]),
            np.concatenate([one.is_number for one in parts]),
            np.concatenate([one.cells.astype(object, copy=False) for one in parts]) if has_others else None,
            Frame.joined([one.inner or Frame(len(one.rows)) for one in parts]) if has_inner else None,
        )
        if (whole.rows[1:] > whole.rows[:-1]).all():
            return whole
        order = np.argsort(whole.rows, kind="stable")
        return whole.take(order[np.append(np.diff(whole.rows[order]) > 0, True)])

    @property
    def cells(self) -> NDArray[Any]:
        return self.numbers if self.others is None else self.others

    def take(self, which: Indexes | slice) -> Column:
        """The cells at these places in the column. They keep their row numbers."""
        others = None if self.others is None else self.others[which]
        inner = self.inner and self.inner.take(which)
        return Column(self.rows[which], self.numbers[which], self.is_number[which], others, inner)

    def by_group(self, groups: Indexes) -> Iterator[tuple[int, Column]]:
        """`groups` has a number for each row of the frame."""
        own = groups[self.rows]
        order = np.argsort(own, kind="stable")
        for start, end in pairwise([0, *(np.flatnonzero(np.diff(own[order])) + 1).tolist(), len(order)]):
            yield int(own[order[start]]), self.take(order[start:end])


@dataclass(frozen=True)
class Frame:
    length: int = 0
    columns: Mapping[str, Column] = field(default_factory=dict)
    """In the order in which they first appear. Each has at least one cell."""

    @classmethod
    def of(cls, rows: Sequence[Row], depth: int = 0) -> Frame:
        limits.check(depth, limits.NESTING, "nesting")
        # A log has few kinds of row, and the rows of one kind can be converted a column at a time.
        kinds: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for index, row in enumerate(rows):
            kinds[tuple(row)].append(index)
        holders: dict[str, list[Indexes]] = defaultdict(list)
        for keys, indexes in kinds.items():
            shared = np.array(indexes)
            for key in keys:
                holders[key].append(shared)
        _check_width(len(holders))
        columns = {}
        for key, parts in holders.items():
            at = parts[0] if len(parts) == 1 else np.sort(np.concatenate(parts))
            having = rows if len(at) == len(rows) else map(rows.__getitem__, at.tolist())
            columns[key] = Column.of(at, list(map(itemgetter(key), having)), depth)
        return cls(len(rows), columns)

    @classmethod
    def joined(cls, frames: Sequence[Frame]) -> Frame:
        """The rows of all the frames, in order."""
        if len(frames) == 1:
            return frames[0]
        parts, length = [], 0
        for frame in frames:
            parts += [
                (key, replace(one, rows=one.rows + length) if length else one) for key, one in frame.columns.items()
            ]
            length += len(frame)
        return cls.assembled(length, parts)

    @classmethod
    def assembled(cls, length: int, parts: Iterable[tuple[str | None, Column]]) -> Frame:
        """Parts with one key are merged. One without a key or a cell is left out."""
        named = defaultdict(list)
        for key, column in parts:
            if key is not None and len(column.rows):
                named[key].append(column)
        _check_width(len(named))
        columns = ((key, Column.merged(own)) for key, own in named.items())
        return cls(length, dict(sorted(columns, key=lambda pair: int(pair[1].rows[0]))))

    def __len__(self) -> int:
        return self.length

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    # As rows

    def as_rows(self) -> list[Row]:
        rows: list[Row] = [{} for _ in range(self.length)]
        for key, column in self.columns.items():
            cells = column.cells.tolist()
            if column.inner:
                cells = [within or cell for cell, within in zip(cells, column.inner.as_rows(), strict=True)]
            for index, cell in zip(column.rows.tolist(), cells, strict=True):
                rows[index][key] = cell
        return rows

    def head(self, rows: int) -> list[Row]:
        return self.take(slice(rows)).as_rows()

    @cached_property
    def sample(self) -> list[Row]:
        """The first rows, by which a log's columns are judged."""
        return self.head(SAMPLE_ROWS)

    def row(self, index: int) -> Row:
        return self.take(slice(index, index + 1 or None)).as_rows()[0]

    # One column, with an entry for each row

    def _spread(self, key: str | None, part: Callable[[Column], Any], absent: Any, dtype: type) -> NDArray[Any]:
        spread: NDArray[Any] = np.full(self.length, absent, dtype)
        if key is not None and key in self.columns:
            spread[self.columns[key].rows] = part(self.columns[key])
        return spread

    def has(self, *keys: str) -> Mask:
        """Which rows have any of these keys."""
        found = np.zeros(self.length, dtype=bool)
        for key in self.columns.keys() & set(keys):
            found[self.columns[key].rows] = True
        return found

    def is_given(self, key: str | None) -> Mask:
        """Which rows have a value other than null."""
        return self._spread(key, lambda one: one.others is None or np.not_equal(one.others, None), False, bool)  # type: ignore[call-overload]

    def is_number(self, key: str | None) -> Mask:
        return self._spread(key, lambda column: column.is_number, False, bool)

    def numbers(self, key: str | None) -> Numbers:
        """NaN where a row has none."""
        return self._spread(key, lambda column: column.numbers, np.nan, np.float64)

    def wholes(self, key: str | None) -> Numbers:
        """NaN where a row has nothing that could be a step or a count."""
        numbers = self.numbers(key)
        return np.where((np.abs(numbers) <= limits.STEP) & (numbers == np.trunc(numbers)), numbers, np.nan)

    def cells(self, key: str | None) -> list[Any]:
        """None where a row has none."""
        return self._spread(key, lambda column: column.cells, None, object).tolist()  # type: ignore[no-any-return]

    def groups(self, keys: Sequence[str]) -> tuple[list[tuple[Label, ...]], Indexes]:
        """The combinations of values under these keys, as they first appear, and which of them each row has."""
        columns = [self.cells(key) for key in keys]
        for cells in columns:
            if not {list, dict}.isdisjoint(map(type, cells)):
                cells[:] = [None if isinstance(cell, list | dict) else cell for cell in cells]
        numbering: dict[tuple[Label, ...], int] = defaultdict(count().__next__)
        groups = np.fromiter(map(numbering.__getitem__, zip(*columns, strict=True)), np.int64, self.length)
        return list(numbering), groups

    # Other frames

    def where(self, mask: Mask) -> Frame:
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def take(self, which: Indexes | slice) -> Frame:
        if isinstance(which, slice):
            start, end, _ = which.indices(self.length)
            spans = (
                (key, one.take(slice(*np.searchsorted(one.rows, [start, end])))) for key, one in self.columns.items()
            )
            moved = ((key, replace(one, rows=one.rows - start) if start else one) for key, one in spans)
            return self.assembled(max(end - start, 0), moved)
        places = np.full(self.length, -1)
        places[which] = np.arange(len(which))
        parts = []
        for key, column in self.columns.items():
            own = places[column.rows]
            kept = np.flatnonzero(own >= 0)
            kept = kept[np.argsort(own[kept], kind="stable")]
            parts.append((key, replace(column.take(kept), rows=own[kept])))
        return self.assembled(len(which), parts)

    def by_group(self, groups: Indexes) -> list[Frame]:
        ordered = self.take(np.argsort(groups, kind="stable"))
        return [ordered.take(slice(*span)) for span in pairwise([0, *np.cumsum(np.bincount(groups)).tolist()])]

    def renamed(self, name: Callable[[str], str | None]) -> Frame:
        """`name` gives each column's new name, or None to leave it out."""
        return self.assembled(self.length, ((name(key), column) for key, column in self.columns.items()))

    def renamed_by_group(self, groups: Indexes, name: Callable[[int, str], str | None]) -> Frame:
        """Like `renamed`, but `name` is also given the group of the cell's row."""
        parts: list[tuple[str | None, Column]] = []
        for key, column in self.columns.items():
            names = {group: name(group, key) for group in np.flatnonzero(np.bincount(groups[column.rows])).tolist()}
            is_alike = len(set(names.values())) == 1
            own = [(next(iter(names)), column)] if is_alike else column.by_group(groups)
            parts += [(names[group], part) for group, part in own]
        return self.assembled(self.length, parts)

    def with_numbers(self, key: str, numbers: Numbers) -> Frame:
        """With these numbers in place of the cells under `key`. Where one is NaN, the row stays as it is."""
        rows = np.flatnonzero(~np.isnan(numbers))
        return self.assembled(self.length, [*self.columns.items(), (key, Column.of_floats(rows, numbers[rows]))])


def _check_width(columns: int) -> None:
    if columns > 2 * limits.METRIC_KEYS:  # leaves room for columns that are not metrics
        limits.check(columns, limits.METRIC_KEYS, "metric keys")


class GrowingFrame:
    """Collects the frames that a parser makes of each block, and joins them when asked."""

    def __init__(self) -> None:
        self._parts: list[Frame] = []

    def add(self, frame: Frame) -> None:
        self._parts.append(frame)

    def whole(self) -> Frame:
        self._parts = [Frame.joined(self._parts)]
        return self._parts[0]

    def __getstate__(self) -> dict[str, Any]:
        """Few large arrays load quicker than many small ones."""
        return {"_parts": [self.whole()]}
