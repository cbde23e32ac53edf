"""One run at a glance."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from bridge.model import Run, Series
from bridge.model.ending import EXIT_TAGS
from bridge.model.points import by_training_step, count, first_step, last_step
from bridge.model.run import SYSTEM_PREFIX
from bridge.pages.summary import summary_line, worked_out_text
from bridge.support.words import counted

_CONTROL = re.compile("[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_BARS = "▁▂▃▄▅▆▇█"
_ASCII_BARS = "_.-~=+*#"
_SPARK_WIDTH = 24
_MOST_METRICS = 16
_STATUS_STYLES = {"finished": "green", "running": "cyan", "killed": "yellow", "failed": "red"}


def plain(text: object, style: str = "") -> Text:
    """Text from files stays text: neither markup nor escape sequences take effect."""
    return Text(_CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text)), style)


def sparkline(series: Series, bars: str = _BARS) -> str:
    if len(series) < 2:
        return ""
    parts = np.array_split(series.values, min(_SPARK_WIDTH, len(series)))
    with np.errstate(all="ignore"):
        means = np.array([part.mean() for part in parts])
        finite = means[np.isfinite(means)]
        low, high = (finite.min(), finite.max()) if len(finite) else (0, 0)
        flat = high - low <= 1e-12 * abs(high)
        levels = np.nan_to_num((means - low) / (high - low) * (len(bars) - 1)) * (not flat)
    return "".join(bars[round(level)] if np.isfinite(mean) else "!" for mean, level in zip(means, levels, strict=True))


def run_view(run: Run, unicode: bool) -> Iterator[RenderableType]:
    status = plain(run.status or "unreadable", _STATUS_STYLES.get(run.status or "", "red"))
    yield Text("  ").join([plain(run.name, "bold"), status, plain(", ".join(run.formats), "dim")])
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="dim")
    facts.add_column(overflow="fold")
    for label, text in _facts(run, unicode):
        if text:
            facts.add_row(label, plain(text))
    yield Padding(facts, (0, 2), expand=False)
    if run.metrics:
        yield Padding(_metrics(run, _BARS if unicode else _ASCII_BARS), (0, 2), expand=False)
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
    yield "exit", ": ".join(str(run.tags[tag]) for tag in EXIT_TAGS if tag in run.tags)
    yield "group", run.group.name if run.group else None
    kinds = Counter(one.kind for one in run.attachments)
    yield "attached", ", ".join(counted(number, kind) for kind, number in kinds.items())
    yield "checkpoint", run.checkpoint
    yield "params", str(len(run.params) or "")
    for label, tag in (("model", "base_model"), ("dataset", "dataset")):
        yield label, str(run.tags.get(tag, ""))[:200]
    yield "summary", summary_line(run) if unicode else summary_line(run, "; ")
    yield "sharding", _arrays(run)
    yield "worked out", worked_out_text(run)
    for note in run.notes:
        yield "note", note


def _arrays(run: Run) -> str:
    if run.sharding is None:
        return ""
    arrays, sharded = len(run.sharding.arrays), run.tags.get("sharding.arrays_sharded")
    mesh = ",".join(f"{axis}={size}" for axis, size in run.sharding.mesh.items() if size > 1)
    parts = [mesh and f"mesh {mesh}", arrays and counted(arrays, "array"), sharded is not None and f"{sharded} sharded"]
    return ", ".join(str(part) for part in parts if part)


def _metrics(run: Run, bars: str) -> Table:
    table = Table("metric", box=None, padding=(0, 2, 0, 0), header_style="dim")
    table.columns[0].overflow = "fold"
    for heading in ("points", "last"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("", style="cyan", no_wrap=True, overflow="crop")
    ordered = sorted(
        run.metrics.values(),
        key=lambda one: (
            one.key.startswith(SYSTEM_PREFIX),
            one.summary,
            "loss" not in one.key.lower(),
            -len(one),
            one.key,
        ),
    )
    for series in ordered[:_MOST_METRICS]:
        table.add_row(plain(series.key), f"{len(series):,}", f"{series.values[-1]:.5g}", Text(sparkline(series, bars)))
    if len(ordered) > _MOST_METRICS:
        table.add_row(Text(f"and {len(ordered) - _MOST_METRICS} more (see --json)", "dim"))
    return table
