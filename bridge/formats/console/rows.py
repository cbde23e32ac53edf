"""The rows that one job printed, kept as columns."""

from __future__ import annotations

import math
from array import array
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto

import numpy as np

from bridge.link.cut import epoch_length, is_next_epoch
from bridge.link.thresholds import LAG_ROWS, SHORTEST_EPOCH
from bridge.model import Series
from bridge.parsing import hints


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
        self._times = array("d")
        """It ends at the last row that has a time, so it may be shorter than `steps`."""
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
        if step == steps[-1] or (self.ranks_differ and not self._other_ranks and step >= steps[-LAG_ROWS:][0]):
            self.ranks_differ = True
            return Fit.REPEATS
        return Fit.GOES_BACK

    def ends_at(self, step: int | None, label: str) -> bool:
        return label == self._label and self.steps[-1] == step

    def _has(self, step: int, values: list[float]) -> bool:
        at = bisect_left(self.steps, step)
        if at == len(self.steps) or self.steps[at] != step:
            return False
        column = self._columns[self._compared_column]
        mine, theirs = column[min(at, len(column) - 1)], values[self._compared_column]
        return mine == theirs or (math.isnan(mine) and math.isnan(theirs))

    def add(self, step: int, values: list[float], time: float) -> None:
        if not math.isnan(time):
            self._times.extend([math.nan] * (len(self.steps) - len(self._times)) + [time])
        for column, value in zip(self._columns, values, strict=True):
            if len(column) != 1:
                column.append(value)
            elif value != column[0]:
                column *= len(self.steps)
                column.append(value)
        self.steps.append(step)

    def extend(self, steps: Sequence[int], columns: Iterable[list[float]], times: Sequence[float]) -> None:
        """Like `add` for each row."""
        if not all(map(math.isnan, times)):
            self._times.extend([*[math.nan] * (len(self.steps) - len(self._times)), *times])
        for column, values in zip(self._columns, columns, strict=True):
            if len(column) == 1 and all(map(column[0].__eq__, values)):
                continue
            column *= len(self.steps) if len(column) == 1 else 1
            column.extend(values)
        self.steps.extend(steps)

    def cut_off(self, length: int) -> list[tuple[int, list[float]]]:
        """Removes the rows after the first `length`, and returns them."""
        rows = [
            (self.steps[at], [column[min(at, len(column) - 1)] for column in self._columns])
            for at in range(length, len(self.steps))
        ]
        del self.steps[length:]
        for column in (*self._columns, self._times):
            del column[length:]
        return rows

    def series(self) -> Iterator[Series]:
        """The series are views of the columns, so nothing is copied."""
        steps, times = np.frombuffer(self.steps, dtype=np.int64), np.broadcast_to(np.nan, len(self.steps))
        if self._times:
            times = np.r_[self._times, times[len(self._times) :]]
        for key, column in zip(self.keys, self._columns, strict=True):
            yield Series.of(key, steps, np.broadcast_to(np.frombuffer(column), len(steps)), times, step_key=self.axis)


class StepCounter:
    """Counts a step on through the epochs, where it starts again with each."""

    def __init__(self) -> None:
        self.offset = self.rows = 0
        self._offsets: dict[int | None, int] = {}
        self._epoch: int | None = None
        self._first_step = self._last_step = self._pace = self._epochs_over = 0
        """The steps are as printed."""
        self._first_values: list[float] = []
        self._last_values = deque[float](maxlen=SHORTEST_EPOCH)

    def counted_on(self, step: int, total: int | None, epoch: int | None, measure: float, may_be_epoch: bool) -> int:
        starts_again = self.rows > 0 and step <= self._first_step and (step < self._last_step or epoch != self._epoch)
        # The first epoch may be named only when it is over.
        is_later = epoch is not None and (self.rows > 0 and epoch <= 1 if self._epoch is None else epoch > self._epoch)
        if is_later and step <= self._last_step:
            self._begin_epoch(step, total)
        elif epoch is not None and epoch != self._epoch:
            self.offset = self._offsets.get(epoch, 0) if self._epoch is None or epoch < self._epoch else self.offset
        elif starts_again and epoch is None and may_be_epoch and self._goes_on_with(measure):
            self._begin_epoch(step, total)
        elif starts_again and epoch is None:
            self.offset = self.rows = self._epochs_over = 0
        if not self.rows:
            self._first_step, self._first_values = step, []
            self._last_values.clear()
        (self._first_values if self.rows < SHORTEST_EPOCH else self._last_values).append(measure)
        self._pace = step - self._last_step
        self._epoch, self._last_step, self._offsets[epoch] = epoch, step, self.offset
        self.rows += 1
        return step + self.offset

    def go_on(self, last_step: int, pace: int, measures: list[float]) -> None:
        """Like `counted_on` for each of some rows whose steps rise within one epoch."""
        early = max(SHORTEST_EPOCH - self.rows, 0)
        self._first_values += measures[:early]
        self._last_values.extend(measures[early:])
        self._last_step, self._pace, self.rows = last_step, pace, self.rows + len(measures)

    def go_back_to(self, epoch: int) -> int:
        """The latest batches have turned out to be those that followed this epoch. Returns how far they move."""
        before, self._epoch = self.offset, epoch if epoch in self._offsets else None
        self.offset = self._offsets.get(self._epoch, 0)
        return self.offset - before

    def goes_back(self, step: int) -> bool:
        return self.rows > 0 and step <= self._last_step

    def unrounded(self, step: int, unit: float) -> int:
        """For a step that was rounded to `unit`, such as `2K`: the next at the log's pace, if that is rounded so."""
        expected = self._last_step + self._pace
        return expected if self._pace > 0 and abs(expected - step) <= unit / 2 else step

    def _goes_on_with(self, measure: float) -> bool:
        return is_next_epoch([*self._first_values, *self._last_values], measure, self._epochs_over)

    def _begin_epoch(self, step: int, total: int | None) -> None:
        self.offset += max(total or 0, epoch_length(self._last_step, step))
        self._epochs_over += 1
