"""What a sync did: a line for each run, and a summary."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from rich.style import Style
from rich.text import Text

from bridge.commands.results import Report, SyncResult
from bridge.commands.widgets import plain
from bridge.support.words import counted

_ACTION_STYLES = {"created": "green", "updated": "cyan", "unchanged": "dim", "skipped": "yellow", "failed": "red"}
_CHANGES = ("created", "updated")
_MOST_UNCHANGED = 20
_MOST_LINKS = 3
"""Of more runs, each name is a link, in a terminal that has those."""
_WIDEST_COLUMN = 44


def sync_view(report: Report[SyncResult], dry_run: bool) -> Iterator[list[Text]]:
    """Yields the cells of each line."""
    actions = Counter[str](run.action for run in report)
    names_tracker = len({run.to for run in report}) > 1
    prints_links = sum(actions[action] for action in _CHANGES) <= _MOST_LINKS
    shown = [run for run in report if run.action != "unchanged" or actions["unchanged"] <= _MOST_UNCHANGED]
    for run, cells in zip(shown, _aligned([_cells(run, names_tracker, dry_run) for run in shown]), strict=True):
        yield cells
        if prints_links and run.url and run.action in _CHANGES:
            yield [Text(" " * len(cells[0])), plain(run.url, "dim")]
    done = ", ".join(f"{actions[action]:,} {action}" for action in _ACTION_STYLES if actions[action]) or "No runs"
    points = counted(sum(run.points_sent for run in report), "point")
    yield [Text(f"Dry run: {done}; {points} to send." if dry_run else f"{done}; {points} sent.", "bold")]


def _cells(run: SyncResult, names_tracker: bool, names_experiment: bool) -> list[Text]:
    return [
        Text(run.action, _ACTION_STYLES[run.action]),
        plain(run.name, Style(link=plain(run.url).plain) if run.url else ""),
        *([plain(run.to, "dim")] if names_tracker else []),
        *([plain(f"in {run.experiment}" if run.experiment else "", "dim")] if names_experiment else []),
        Text(run.status or "unreadable", "dim"),
        Text(counted(run.points_sent, "point") if run.points_sent else "", "dim"),
    ]


def _aligned(rows: list[list[Text]]) -> list[list[Text]]:
    """The last column is a number. A cell that is very long pushes on its own row only, and is never cut."""
    widths = [min(max(cell.cell_len for cell in column), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    for *cells, amount in rows:
        for cell, width in zip(cells if amount else cells[:-1], widths, strict=False):
            cell.pad_right(max(width - cell.cell_len, 0))
        amount.pad_left((widths[-1] - amount.cell_len) * bool(amount))
    return [[cell for cell in row if cell] for row in rows]
