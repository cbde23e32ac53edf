"""`inspect --table`: one row for each run."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from typing import Any, NamedTuple

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from bridge.commands import highlights
from bridge.commands.widgets import plain, status_text
from bridge.errors import UsageError
from bridge.model import Run, Series
from bridge.model.points import by_training_step, last_step
from bridge.model.settings import canonical, settings_of
from bridge.parsing import hints
from bridge.parsing.cells import number
from bridge.support.words import counted

_GAP = 2
_MOST_PARAMS = 8
_LEAST_NAME_WIDTH = 32


class _Column(NamedTuple):
    heading: str
    cells: list[Text]
    holds_numbers: bool = True

    @property
    def width(self) -> int:
        return max(text.cell_len for text in (plain(self.heading), *self.cells))


def _steps(run: Run) -> int | None:
    return last_step(by_training_step(run.history))


_OWN_COLUMNS: dict[str, Callable[[Run], Any]] = {
    "name": lambda run: run.name,
    "status": lambda run: run.status,
    "steps": _steps,
    "duration": lambda run: run.duration,
}


class Comparison:
    def __init__(self, runs: list[Run], sort: str | None) -> None:
        self._sort = sort
        self._is_by_metric = any(sort in run.metrics for run in runs)
        self.runs = _sorted(runs, self._sort_value(sort, runs)) if sort else runs

    def _sort_value(self, key: str, runs: list[Run]) -> Callable[[Run], Any]:
        if self._is_by_metric:
            return lambda run: _badness(run.metrics[key]) if key in run.metrics else None
        if key in _OWN_COLUMNS:
            return _OWN_COLUMNS[key]
        if any(key in run.params for run in runs):
            return lambda run: run.params.get(key)
        known = {name for run in runs for name in (*run.metrics, *run.params, *_OWN_COLUMNS)}
        hint = "".join(f"; did you mean {name}?" for name in get_close_matches(key, known, n=1))
        raise UsageError(f"--sort: no run has a metric or a param {key!r}{hint}")

    def view(self, width: int) -> Iterator[RenderableType]:
        """The columns that do not fit go into a further table below."""
        names = _Column("run", [plain(run.name, "bold") for run in self.runs], holds_numbers=False)
        figures, differing = self._figures(), self._differing_params()
        params = [self._param(key) for key in differing[:_MOST_PARAMS]]
        room = width - sum(column.width + _GAP for group in figures for column in group)
        name_width = min(names.width, max(room, _LEAST_NAME_WIDTH))
        tables = [figures[0]]
        fit_together = name_width + sum(column.width + _GAP for column in params) <= width
        for group in (*figures[1:], *([params] if fit_together else ([column] for column in params))):
            if group and name_width + sum(one.width + _GAP for one in (*tables[-1], *group)) > width:
                tables.append([])
            tables[-1] += group
        for columns in tables:
            yield _table(names, name_width, columns)
            yield Text()
        if rest := len(differing) - len(params):
            yield Text(f"{counted(rest, 'more param')} differ; --json has them all.", "dim")

    def _figures(self) -> list[list[_Column]]:
        """In groups that stay together."""
        metrics = self._metrics()
        bests = [series and highlights.best_of(series) for series in metrics]
        keys = {series.key for series in metrics if series}
        shared = f" {next(iter(keys))}" if len(keys) == 1 else ""
        columns = [
            _Column("status", list(map(status_text, self.runs)), holds_numbers=False),
            _Column("steps", [Text("" if step is None else f"{step:,}") for step in map(_steps, self.runs)]),
            _Column("duration", [Text(highlights.duration_of(run)) for run in self.runs]),
            _Column("metric", [plain(series.key if series and not shared else "") for series in metrics], False),
            _Column(f"best{shared}", [Text(f"{best.value:.5g}" if best else "") for best in bests]),
            _Column(
                f"last{shared * (not any(bests))}", [Text(f"{one.values[-1]:.5g}" if one else "") for one in metrics]
            ),
        ]
        return [[column for column in group if any(column.cells)] for group in (columns[:3], columns[3:])]

    def _metrics(self) -> list[Series | None]:
        """For each run, the one that it is compared by: if it has it, the one that most runs would choose."""
        if self._is_by_metric:
            return [run.metrics.get(str(self._sort)) for run in self.runs]
        own = list(map(highlights.main_metric, self.runs))
        common = next((key for key, _ in Counter(series.key for series in own if series).most_common(1)), "")
        return [run.metrics.get(common, series) for run, series in zip(self.runs, own, strict=True)]

    def _differing_params(self) -> list[str]:
        """Among the runs that have them. Where a run was written to is no difference."""
        values = defaultdict(set)
        for run in self.runs:
            for key, value in settings_of(run.params).items():
                values[key].add(canonical(value))
        differing = highlights.most_telling_params(key for key, seen in values.items() if len(seen) > 1)
        sorted_by = [key for key in [self._sort] if key and any(key in run.params for run in self.runs)]
        return list(dict.fromkeys(sorted_by + differing))

    def _param(self, key: str) -> _Column:
        cells = [plain(highlights.value_text(run.params[key]) if key in run.params else "") for run in self.runs]
        return _Column(key, cells, all(number(run.params.get(key, 0)) is not None for run in self.runs))


def _badness(series: Series) -> float:
    """Without a better and a worse, the last value."""
    best = highlights.best_of(series)
    return -hints.direction(series.key) * best.value if best else float(series.values[-1])


def _sorted(runs: list[Run], value_of: Callable[[Run], Any]) -> list[Run]:
    """Numbers, then texts, then the runs that lack a value."""

    def place(run: Run) -> tuple[int, float, str]:
        value = value_of(run)
        if (amount := number(value)) is not None and not math.isnan(amount):
            return 0, amount, ""
        return 1 + (value is None), 0, str(value)

    return sorted(runs, key=place)


def _table(names: _Column, name_width: int, columns: list[_Column]) -> Table:
    table = Table(box=None, padding=(0, 0, 0, _GAP), pad_edge=False, header_style="dim")
    table.add_column(names.heading, max_width=name_width, overflow="fold")
    for column in columns:
        table.add_column(plain(column.heading), justify="right" if column.holds_numbers else "left", overflow="fold")
    for row in zip(names.cells, *(column.cells for column in columns), strict=True):
        table.add_row(*row)
    return table
