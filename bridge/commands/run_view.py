"""One run at a glance."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np
from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from bridge.commands import highlights
from bridge.commands.widgets import file_table, plain, status_text
from bridge.model import Run, Series
from bridge.model.ending import EXIT_TAGS
from bridge.model.points import by_training_step, count, first_step, last_step
from bridge.pages.best import best_of, most_telling_metrics
from bridge.pages.summary import cost_text, summary_line, worked_out_text
from bridge.support.words import counted

_BARS = "▁▂▃▄▅▆▇█"
_ASCII_BARS = "_.-~=+*#"
_SPARK_WIDTH, _LEAST_SPARK_WIDTH = 24, 8
_MOST_METRICS = 12
_METRIC_HEADINGS = ("metric", "points", "last", "best", "at step")
_FEW_PARAMS = 5


def _sparkline(series: Series, bars: str, width: int) -> str:
    if len(series) < 2:
        return ""
    parts = np.array_split(series.values, min(width, len(series)))
    with np.errstate(all="ignore"):
        means = np.array([part.mean() for part in parts])
        finite = means[np.isfinite(means)]
        low, high = (finite.min(), finite.max()) if len(finite) else (0, 0)
        flat = high - low <= 1e-12 * abs(high)
        levels = np.nan_to_num((means - low) / (high - low) * (len(bars) - 1)) * (not flat)
    return "".join(bars[round(level)] if np.isfinite(mean) else "!" for mean, level in zip(means, levels, strict=True))


def run_view(run: Run, unicode: bool, width: int) -> Iterator[RenderableType]:
    yield Text("  ").join([plain(run.name, "bold"), status_text(run), plain(", ".join(run.formats), "dim")])
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="dim")
    facts.add_column(overflow="fold")
    for label, text in _facts(run, unicode):
        if text:
            facts.add_row(label, plain(text))
    yield Padding(facts, (0, 2), expand=False)
    if run.metrics:
        yield Padding(_metrics(run, _BARS if unicode else _ASCII_BARS, width - 2), (0, 0, 0, 2), expand=False)
    if (rest := len(run.metrics) - _MOST_METRICS) > 0:
        yield Text(f"  and {rest} more (see --json)", "dim")
    if run.files:
        files = sorted(run.files.items())
        rows = ((path.removeprefix(f"{run.path}/"), gave, run.joined_because.get(path, "")) for path, gave in files)
        yield file_table(("file", "gave", "why"), rows)
    yield Text()


def _facts(run: Run, unicode: bool) -> Iterator[tuple[str, str | None]]:
    history, points = by_training_step(run.history), count(run.history.values())
    yield "path", run.path
    if history:
        yield "steps", f"{first_step(history):,} to {last_step(history):,}, {counted(points, 'point')}"
    yield "duration", highlights.duration_of(run)
    yield "cost", cost_text(run)
    if found := run.divergence:
        good = f"; the last good checkpoint is {found.checkpoint}" if found.checkpoint else ""
        yield "diverged", f"at step {found.step:,}, where {found.key} stopped being finite{good}"
    if parent := run.ancestor:
        yield "parent", parent.path + ("" if parent.step is None else f" at step {parent.step:,}")
    yield "exit", ": ".join(str(run.tags[tag]) for tag in EXIT_TAGS if tag in run.tags)
    yield "group", run.group.name if run.group else None
    kinds = Counter(one.kind for one in run.attachments)
    yield "attached", ", ".join(counted(number, kind) for kind, number in kinds.items())
    yield "checkpoint", run.checkpoint
    yield "params", _params(run)
    for label, tag in (("model", "base_model"), ("dataset", "dataset")):
        yield label, str(run.tags.get(tag, ""))[:200]
    yield "summary", summary_line(run) if unicode else summary_line(run, "; ")
    yield "sharding", _arrays(run)
    yield "worked out", worked_out_text(run)
    for note in run.notes:
        yield "note", note


def _params(run: Run) -> str:
    shown = run.params if len(run.params) <= _FEW_PARAMS else highlights.main_params(run)
    text = " ".join(f"{key}={highlights.value_text(value)}" for key, value in shown.items())
    rest = len(run.params) - len(shown)
    return f"{text} and {rest} more" if text and rest else text or str(rest or "")


def _arrays(run: Run) -> str:
    if run.sharding is None:
        return ""
    arrays, sharded = len(run.sharding.arrays), run.tags.get("sharding.arrays_sharded")
    mesh = ",".join(f"{axis}={size}" for axis, size in run.sharding.mesh.items() if size > 1)
    parts = [mesh and f"mesh {mesh}", arrays and counted(arrays, "array"), sharded is not None and f"{sharded} sharded"]
    return ", ".join(str(part) for part in parts if part)


def _metrics(run: Run, bars: str, width: int) -> Table:
    """A column that is empty is left out. The curves get the room that the names and numbers leave."""
    shown = most_telling_metrics(run)[:_MOST_METRICS]
    rows = [list(map(plain, _figures(series, run))) for series in shown]
    columns = {
        heading: cells for heading, cells in zip(_METRIC_HEADINGS, zip(*rows, strict=True), strict=True) if any(cells)
    }
    taken = sum(max(len(heading), *(cell.cell_len for cell in cells)) + 2 for heading, cells in columns.items())
    room = min(max(width - taken, _LEAST_SPARK_WIDTH), _SPARK_WIDTH)
    curves = [Text(_sparkline(series, bars, room)) for series in shown]

    table = Table(box=None, padding=(0, 2, 0, 0), pad_edge=False, header_style="dim")
    for heading in columns:
        is_name = heading == _METRIC_HEADINGS[0]
        table.add_column(heading, justify="left" if is_name else "right", no_wrap=not is_name, overflow="fold")
    if any(curves):
        table.add_column("", style="cyan", no_wrap=True, overflow="crop")
    for *figures, curve in zip(*columns.values(), curves, strict=True):
        table.add_row(*figures, *([curve] if any(curves) else []))
    return table


def _figures(series: Series, run: Run) -> tuple[str, ...]:
    best = best_of(series, run) if len(series) > 1 else None
    at_its_best = (f"{best.value:.5g}", f"{best.step:,}") if best else ("", "")
    return series.key, f"{len(series):,}", f"{series.values[-1]:.5g}", *at_its_best
