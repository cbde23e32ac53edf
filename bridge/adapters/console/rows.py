"""The rows that one job printed, kept as columns."""

from __future__ import annotations

import math
from array import array
from bisect import bisect_left
from collections.abc import Iterator
from enum import Enum, auto

import numpy as np

from bridge.model import Series
from bridge.parsing import hints

_LAG_ROWS = 3


class Fit(Enum):
    """How a row relates to the earlier rows with the same keys."""

    GOES_ON = auto()
    REPEATS = auto()
    OF_ANOTHER_RANK = auto()
    GOES_BACK = auto()


class Track:
    """The rows that have the same keys. Their steps rise."""

    def __init__(self, keys: tuple[str, ...], axis: str, label: str) -> None:
        self.keys, self.axis = keys, axis
        self.steps = array("q")
        self._columns = [array("d") for _ in keys]
        """A column that has been constant so far, such as a batch size, stores its value only once."""
        # Timings differ between ranks that have the same loss.
        self._compared_column = next((at for at, key in enumerate(keys) if hints.is_loss(key)), 0)
        self._label, self._other_ranks = label, set[str]()
        self.ranks_differ = False

    def fit(self, step: int, values: list[float], label: str) -> Fit:
        steps = self.steps
        if label != self._label and (label in self._other_ranks or step <= steps[0]):
            self._other_ranks.add(label)
            self.ranks_differ |= step <= steps[-1] and not self._has(step, values)
            return Fit.OF_ANOTHER_RANK
        if step > steps[-1]:
            return Fit.GOES_ON
        if self._has(step, values):
            return Fit.REPEATS
        # Without labels, other values at the same step show that several ranks print. Then one of them may lag.
        if step == steps[-1] or (self.ranks_differ and not self._other_ranks and step >= steps[-_LAG_ROWS:][0]):
            self.ranks_differ = True
            return Fit.REPEATS
        return Fit.GOES_BACK

    def _has(self, step: int, values: list[float]) -> bool:
        at = bisect_left(self.steps, step)
        if at == len(self.steps) or self.steps[at] != step:
            return False
        column = self._columns[self._compared_column]
        mine, theirs = column[min(at, len(column) - 1)], values[self._compared_column]
        return mine == theirs or (math.isnan(mine) and math.isnan(theirs))

    def add(self, step: int, values: list[float]) -> None:
        for column, value in zip(self._columns, values, strict=True):
            if len(column) != 1:
                column.append(value)
            elif value != column[0]:
                column *= len(self.steps)
                column.append(value)
        self.steps.append(step)

    def series(self) -> Iterator[Series]:
        """The series are views of the columns, so nothing is copied."""
        steps, times = np.frombuffer(self.steps, dtype=np.int64), np.broadcast_to(np.nan, len(self.steps))
        for key, column in zip(self.keys, self._columns, strict=True):
            yield Series.of(key, steps, np.broadcast_to(np.frombuffer(column), len(steps)), times, step_key=self.axis)
