"""`inspect --table`: one row for each run."""

from __future__ import annotations

import math
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from bridge.commands import highlights
from bridge.commands.widgets import plain, status_text
from bridge.errors import UsageError
from bridge.model import Run, Series
from bridge.model.findings import DEVICE_HOURS_TAG, LOST_TAG
from bridge.model.points import by_training_step, last_step
from bridge.model.settings import canonical, settings_of
from bridge.pages.best import best_of, common_metrics
from bridge.pages.summary import hours_text
from bridge.parsing import hints
from bridge.parsing.cells import number
from bridge.support.words import counted, duration_text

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
    def __init__(self, runs: list[Run], sort: str | None, shown: Sequence[str] = ()) -> None:
        """`shown` are tags and params that get a column."""
        self._sort = sort
        self._is_by_metric = any(sort in run.metrics for run in runs)
        self.runs = _sorted(runs, self._sort_value(sort, runs)) if sort else runs
        for key in shown:
            _check_known("--column", key, {name for run in runs for name in _fields_of(run)}, "a param or a tag")
        is_a_field = not self._is_by_metric and any(sort in _fields_of(run) for run in runs)
        self._asked_for = [*([str(sort)] * (is_a_field and sort != DEVICE_HOURS_TAG)), *shown]

    def _sort_value(self, key: str, runs: list[Run]) -> Callable[[Run], Any]:
        if self._is_by_metric:
            return lambda run: _badness(run.metrics[key], run) if key in run.metrics else None
        known = {name for run in runs for name in (*run.metrics, *_fields_of(run), *_OWN_COLUMNS)}
        _check_known("--sort", key, known, "a metric, a param or a tag")
        return _OWN_COLUMNS.get(key, lambda run: _fields_of(run).get(key))

    def total(self) -> str:
        """The sums of the durations, device hours and lost time, over the runs whose files give them."""
        hours, lost = ([number(run.tags.get(tag)) for run in self.runs] for tag in (DEVICE_HOURS_TAG, LOST_TAG))
        known, seconds = [one for one in hours if one], sum(filter(None, (run.duration for run in self.runs)))
        for_some = f" in {len(known):,} of them" * (len(known) < len(self.runs))
        parts = [
            seconds and duration_text(seconds),
            known and f"{hours_text(sum(known))} device hours{for_some}",
            any(lost) and f"{duration_text(sum(filter(None, lost)))} lost",
        ]
        return ", ".join(str(part) for part in parts if part)

    def view(self, width: int) -> Iterator[RenderableType]:
        """The columns that do not fit go into a further table below."""
        names = _Column("run", [plain(run.name, "bold") for run in self.runs], holds_numbers=False)
        figures, differing = self._figures(), self._differing_params()
        params = [self._param(key) for key in differing[: _MOST_PARAMS + len(self._asked_for)]]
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
        bests = [series and best_of(series, run) for series, run in zip(metrics, self.runs, strict=True)]
        hours = [number(run.tags.get(DEVICE_HOURS_TAG)) for run in self.runs]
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
            _Column("device h", [Text(hours_text(one) if one else "") for one in hours]),
        ]
        groups = columns[:3], columns[3:-1], columns[-1:]
        return [[column for column in group if any(column.cells)] for group in groups]

    def _metrics(self) -> list[Series | None]:
        return (
            [run.metrics.get(str(self._sort)) for run in self.runs] if self._is_by_metric else common_metrics(self.runs)
        )

    def _differing_params(self) -> list[str]:
        """Among the runs that have them. Where a run was written to is no difference."""
        values = defaultdict(set)
        for run in self.runs:
            for key, value in settings_of(run.params).items():
                values[key].add(canonical(value))
        differing = highlights.most_telling_params(key for key, seen in values.items() if len(seen) > 1)
        return list(dict.fromkeys(self._asked_for + differing))

    def _param(self, key: str) -> _Column:
        fields = list(map(_fields_of, self.runs))
        cells = [plain(highlights.value_text(one[key]) if key in one else "") for one in fields]
        return _Column(key, cells, all(number(one.get(key, 0)) is not None for one in fields))


def _fields_of(run: Run) -> Mapping[str, Any]:
    return ChainMap(run.params, run.tags)


def _check_known(option: str, key: str, known: set[str], kinds: str) -> None:
    if key not in known:
        hint = "".join(f"; did you mean {name}?" for name in get_close_matches(key, known, n=1))
        raise UsageError(f"{option}: no run has {kinds} {key!r}{hint}")


def _badness(series: Series, run: Run) -> float | None:
    """A sort key: the best first, or by the last value where a metric has no best. A diverged run comes last."""
    best = best_of(series, run)
    return None if run.divergence else -hints.direction(series.key) * best.value if best else float(series.values[-1])


def _sorted(runs: list[Run], value_of: Callable[[Run], Any]) -> list[Run]:
    """Numbers, then texts, then the runs that lack a value."""

    def place(run: Run) -> tuple[int, float, str]:
        value = value_of(run)
        if (amount := number(value)) is not None and not math.isnan(amount):
            return 0, amount, ""
        return 1 + (value is None), value is None and bool(run.divergence), str(value)

    return sorted(runs, key=place)


def _table(names: _Column, name_width: int, columns: list[_Column]) -> Table:
    table = Table(box=None, padding=(0, 0, 0, _GAP), pad_edge=False, header_style="dim")
    table.add_column(names.heading, max_width=name_width, overflow="fold")
    for column in columns:
        table.add_column(plain(column.heading), justify="right" if column.holds_numbers else "left", overflow="fold")
    for row in zip(names.cells, *(column.cells for column in columns), strict=True):
        table.add_row(*row)
    return table
