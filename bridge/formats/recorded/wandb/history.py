"""Gives the rows of a run's starts their steps. An axis is a key that the script declared as another's step."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from bridge.formats.recorded.wandb.start import OWN_KEYS, STEP, TIME, Column, Start
from bridge.link.cut import cut_off, resume_cut
from bridge.model import Series
from bridge.model.points import by_key, distinct
from bridge.model.series import Steps
from bridge.parsing import limits

Floats = NDArray[np.float64]


def _are_whole(values: Floats) -> bool:
    return bool((np.abs(values) <= limits.STEP).all() and (values == np.round(values)).all())


def _last_known(column: Column, rows: Steps) -> Floats:
    """The column's value at or before each row; NaN before its first."""
    at = np.searchsorted(np.asarray(column.rows), rows, side="right")
    return np.append(np.nan, column.values)[at]


class History:
    def __init__(self, starts: Sequence[Start]) -> None:
        self._starts = starts
        self._declared = {name: axis for start in starts for name, axis in start.axes.items()}
        self._globs = sorted((name for name in self._declared if name.endswith("*")), key=len, reverse=True)
        self.keys = sorted({key for start in starts for key in start.rows.columns} - OWN_KEYS)
        self._row_steps = self._steps_of_rows()
        self._values_of = cache(self._values_by_row)
        self._axes = {key: self._axis_for(key, self._rows_of(key)) for key in self.keys}
        self.axes = frozenset(filter(None, self._axes.values()))
        on_row_counter = [key for key in self.keys if self._axes[key] is None and key not in self.axes]
        self.main_axis = self._declared.get("*") if self._declared.get("*") in self.axes else None
        """The axis of results and media. It must not change as the run grows."""
        self._step_name = "step" if "step" not in self.keys else "wandb_step"
        if not on_row_counter:  # then `_step` only counts the calls, so the axes are not sent as curves
            self.keys = [key for key in self.keys if self._axes[key] or key not in self.axes]

    def _steps_of_rows(self) -> list[Steps]:
        """Offline, each start counts from 0. The rows of a run with several writers have no step."""
        found, reached = [], -1
        for start in self._starts:
            rows = np.arange(start.rows.count)
            steps = _last_known(start.rows.columns.get(STEP, Column.empty()), rows)
            whole_steps = steps.astype(np.int64) if _are_whole(steps) else rows
            found.append(whole_steps + (reached + 1 if len(rows) and whole_steps[0] == 0 else 0))
            reached = int(found[-1].max()) if len(rows) else reached
        return found

    def _values_by_row(self, key: str, start_number: int) -> Floats:
        rows = self._starts[start_number].rows
        return _last_known(rows.columns.get(key, Column.empty()), np.arange(rows.count))

    def _rows_of(self, key: str) -> list[Steps]:
        return [np.asarray(start.rows.columns.get(key, Column.empty()).rows) for start in self._starts]

    def _axis_for(self, key: str, rows: list[Steps]) -> str | None:
        """The key's declared axis, if that gives each of these rows a whole step."""
        glob = next((glob for glob in self._globs if key.startswith(glob[:-1]) and self._declared[glob]), "")
        axis = self._declared.get(key, self._declared.get(glob))
        if not axis or axis == key or axis in OWN_KEYS:
            return None
        is_usable = all(
            _are_whole(self._values_of(axis, start_number)[at]) for start_number, at in enumerate(rows) if len(at)
        )
        return axis if is_usable else None

    def _steps(self, axis: str | None, start_number: int, rows: Steps) -> Steps:
        return (
            self._values_of(axis, start_number)[rows].astype(np.int64) if axis else self._row_steps[start_number][rows]
        )

    def step_key(self, axis: str | None) -> str:
        return axis or self._step_name

    def step_and_time(self, start_number: int, row: int) -> tuple[int, float]:
        """A row's step on the main axis, and its time. Row -1 stands for the last row of the starts before."""
        while row < 0 and start_number > 0:
            start_number -= 1
            row = self._starts[start_number].rows.count - 1
        if row < 0:
            return self._starts[-1].summary_step, np.nan
        if self.main_axis:
            on_axis = self._values_of(self.main_axis, start_number)[row : row + 1]
            step = on_axis[0] if _are_whole(on_axis) else 0
        else:
            step = self._row_steps[start_number][row]
        return int(step), float(self._values_of(TIME, start_number)[row])

    def curves(self) -> tuple[dict[str, Series], dict[str, Series]]:
        """The curves, and the points that a resume trained over."""
        curves: dict[str, Series] = {}
        abandoned = []
        parts = {key: self._parts(key) for key in self.keys}
        for number in range(len(self._starts)):
            later = by_key(found[number] for found in parts.values())
            abandoned += cut_off(curves, resume_cut(curves, later))
            curves = by_key([*curves.values(), *later.values()])
        return {key: distinct(curves[key]) for key in self.keys if key in curves}, by_key(abandoned)

    def _parts(self, key: str) -> list[Series]:
        axis = self._axes[key]
        return [
            Series.of(
                key,
                self._steps(axis, start_number, rows),
                self._starts[start_number].rows.columns[key].values,
                self._values_of(TIME, start_number)[rows],
                step_key=self.step_key(axis),
            )
            for start_number, rows in enumerate(self._rows_of(key))
        ]
