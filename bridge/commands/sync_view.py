"""What a sync did, or has yet to do: a line for each run, and a summary."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from rich.style import Style
from rich.text import Text

from bridge.commands.results import CHANGES, Failure, Orphan, Report, Standing, SyncResult
from bridge.commands.widgets import plain
from bridge.model.findings import DIVERGED
from bridge.support.words import counted

_ACTION_STYLES = {
    "created": "green",
    "updated": "cyan",
    "unchanged": "dim",
    "skipped": "yellow",
    "retracted": "magenta",
    "failed": "red",
}
_MOST_UNCHANGED = 20
_MOST_LINKS = 3
"""Up to so many changed runs get a line with their URL. Each name is a link too, in a terminal that has those."""
_WIDEST_COLUMN = 44


def sync_view(report: Report[SyncResult], dry_run: bool) -> Iterator[list[Text]]:
    """Yields the cells of each line."""
    actions = Counter[str](run.action for run in report)
    names_tracker = len({run.to for run in report}) > 1
    prints_links = sum(actions[action] for action in CHANGES) <= _MOST_LINKS
    shown = [run for run in report if run.action != "unchanged" or actions["unchanged"] <= _MOST_UNCHANGED]
    for run, cells in zip(shown, _aligned([_cells(run, names_tracker, dry_run) for run in shown]), strict=True):
        yield cells
        for remark in run.remarks:
            yield [Text(" " * len(cells[0])), plain(remark)]
        if prints_links and run.url and run.action in CHANGES:
            yield [Text(" " * len(cells[0])), plain(run.url, "dim")]
    done = ", ".join(f"{actions[action]:,} {action}" for action in _ACTION_STYLES if actions[action]) or "No runs"
    points = counted(sum(run.points_sent for run in report), "point")
    sent = f"{points} to send" if dry_run else f"{points} sent"
    if taken_back := sum(run.points_taken_back for run in report):
        sent += f", {taken_back:,} to take back" if dry_run else f", {taken_back:,} taken back"
    summary = done if actions["retracted"] else f"{done}; {sent}"
    yield [Text(f"Dry run: {summary}." if dry_run else f"{summary}.", "bold")]
    if report.needs_yes and dry_run:
        yield [plain(f"That takes --yes, as {report.needs_yes}.")]


def status_view(standing: Standing) -> Iterator[list[Text]]:
    """Yields the cells of each line."""
    failing = {(one.path, one.to) for one in standing.failing}
    pending = [run for run in standing.pending if (run.path, run.to) not in failing]
    lines: list[tuple[str, str, Failure | SyncResult | Orphan, str]] = [
        *(("failing", "red", one, f"since {one.since}: " * bool(one.since) + one.error) for one in standing.failing),
        *(("pending", "cyan", run, _what_is_pending(run)) for run in pending),
        *(("dead", "yellow", run, str(run.status)) for run in standing.dead),
        *(("diverged", "red", run, f"at step {run.diverged_at:,}") for run in standing.diverged),
        *(("orphan", "yellow", one, f"{one.status}; {one.path} is gone") for one in standing.orphans),
    ]
    names_tracker = len({run.to for _, _, run, _ in lines}) > 1
    word_width = max([len("pending"), *(len(line[0]) for line in lines)])
    width = min(max((len(run.name) for _, _, run, _ in lines), default=0), _WIDEST_COLUMN)
    for word, style, run, detail in lines:
        yield [
            Text(word.ljust(word_width), style),
            plain(run.name.ljust(width)),
            *[plain(run.to, "dim")] * names_tracker,
            plain(detail, "dim"),
        ]
    orphans = counted(len(standing.orphans), "orphan")
    counts = f"{len(standing.pending):,} pending, {len(standing.failing):,} failing, {orphans}"
    last = f"Last sync: {standing.last_sync}." if standing.last_sync else "This machine knows of no sync."
    yield [Text(f"{counted(standing.runs, 'run')}: {counts}. {last}", "bold")]


def _what_is_pending(run: SyncResult) -> str:
    parts = {
        "a new run": run.action == "created",
        f"{counted(run.points_sent, 'point')} to send": run.points_sent,
        f"{counted(run.points_taken_back, 'point')} to take back": run.points_taken_back,
        "a mend is due": run.is_due,
    }
    return ", ".join(text for text, holds in parts.items() if holds) or "its status, params, tags or files"


def _cells(run: SyncResult, names_tracker: bool, names_experiment: bool) -> list[Text]:
    return [
        Text(run.action, _ACTION_STYLES[run.action]),
        plain(run.name, Style(link=plain(run.url).plain) if run.url else ""),
        *([plain(run.to, "dim")] if names_tracker else []),
        *([plain(f"in {run.experiment}" if run.experiment else "", "dim")] if names_experiment else []),
        Text(run.status or "unreadable", "dim") if run.diverged_at is None else Text(DIVERGED, "red"),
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
