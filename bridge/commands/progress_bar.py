"""The bar that shows how far a sync is."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from rich.console import Console

from bridge.commands.results import Progress
from bridge.support.words import counted


@contextlib.contextmanager
def progress_bar(console: Console) -> Iterator[Progress]:
    from rich import progress as bars  # slow to load, and cron has no use for it

    columns = (
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as display:
        yield _Bar(display)


class _Bar(Progress):
    def __init__(self, display: Any) -> None:
        self._display, self._points = display, 0
        self._task = display.add_task("looking for runs", total=None)

    def begin(self, folders: int) -> None:
        self._display.update(self._task, total=folders, description="folders")

    def folder_done(self) -> None:
        self._display.advance(self._task)

    def points_sent(self, points: int) -> None:
        self._points += points
        self._display.update(self._task, description=f"{counted(self._points, 'point')} sent; folders")
