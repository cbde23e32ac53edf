"""One run at a glance."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from rich.console import RenderableType
from rich.padding import Padding
from rich.style import Style
from rich.table import Table
from rich.text import Text

from bridge.commands import highlights
from bridge.model import Run, Series
from bridge.model.ending import EXIT_TAGS
from bridge.model.points import by_training_step, count, first_step, last_step
from bridge.pages.summary import summary_line, worked_out_text
from bridge.support.words import counted

_CONTROL = re.compile("[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_BARS = "▁▂▃▄▅▆▇█"
_ASCII_BARS = "_.-~=+*#"
_SPARK_WIDTH, _LEAST_SPARK_WIDTH = 24, 8
_MOST_METRICS = 12
_FEW_PARAMS = 5
_STATUS_STYLES = {"finished": "green", "running": "cyan", "killed": "yellow", "failed": "red"}


def plain(text: object, style: str | Style = "") -> Text:
    """Text from files stays text: neither markup nor escape sequences take effect."""
    return Text(_CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text)), style)


def sparkline(series: Series, bars: str = _BARS, width: int = _SPARK_WIDTH) -> str:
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


def status_text(run: Run) -> Text:
    return plain(run.status or "unreadable", _STATUS_STYLES.get(run.status or "", "red"))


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
        files = {path.removeprefix(f"{run.path}/"): gave for path, gave in sorted(run.files.items())}
        yield file_table(("file", "gave"), files.items())
    yield Text()


def file_table(headings: tuple[str, str], rows: Iterable[tuple[str, str]]) -> RenderableType:
    table = Table(box=None, padding=(0, 2, 0, 0), header_style="dim")
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    return Padding(table, (0, 2), expand=False)


def _facts(run: Run, unicode: bool) -> Iterator[tuple[str, str | None]]:
    history, points = by_training_step(run.history), count(run.history.values())
    yield "path", run.path
    if history:
        yield "steps", f"{first_step(history):,} to {last_step(history):,}, {counted(points, 'point')}"
    yield "duration", highlights.duration_of(run)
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
    text, rest = (
        " ".join(f"{key}={highlights.value_text(value)}" for key, value in shown.items()),
        len(run.params) - len(shown),
    )
    return f"{text} and {rest} more" if text and rest else text or str(rest or "")


def _arrays(run: Run) -> str:
    if run.sharding is None:
        return ""
    arrays, sharded = len(run.sharding.arrays), run.tags.get("sharding.arrays_sharded")
    mesh = ",".join(f"{axis}={size}" for axis, size in run.sharding.mesh.items() if size > 1)
    parts = [mesh and f"mesh {mesh}", arrays and counted(arrays, "array"), sharded is not None and f"{sharded} sharded"]
    return ", ".join(str(part) for part in parts if part)


def _metrics(run: Run, bars: str, width: int) -> Table:
    """The curves get the room that the names and numbers leave."""
    shown, headings = (
        highlights.most_telling_metrics(run)[:_MOST_METRICS],
        ("metric", "points", "last", "best", "at step"),
    )
    rows = list(map(_figures, shown))
    taken = sum(max(map(len, column)) + 2 for column in zip(headings, *rows, strict=True))
    room = min(max(width - taken, _LEAST_SPARK_WIDTH), _SPARK_WIDTH)
    table = Table(headings[0], box=None, padding=(0, 2, 0, 0), pad_edge=False, header_style="dim")
    table.columns[0].overflow = "fold"
    for heading in headings[1:]:
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("", style="cyan", no_wrap=True, overflow="crop")
    for series, row in zip(shown, rows, strict=True):
        table.add_row(*map(plain, row), Text(sparkline(series, bars, room)))
    return table


def _figures(series: Series) -> tuple[str, ...]:
    best = highlights.best_of(series) if len(series) > 1 else None
    at_its_best = (f"{best.value:.5g}", f"{best.step:,}") if best else ("", "")
    return series.key, f"{len(series):,}", f"{series.values[-1]:.5g}", *at_its_best
