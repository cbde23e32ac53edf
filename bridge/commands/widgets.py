"""The small pieces of terminal output that several views share."""

from __future__ import annotations

import re
from collections.abc import Iterable

from rich.console import RenderableType
from rich.padding import Padding
from rich.style import Style
from rich.table import Table
from rich.text import Text

from bridge.model import Run
from bridge.model.findings import DIVERGED

_CONTROL = re.compile("[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_STATUS_STYLES = {"finished": "green", "running": "cyan", "killed": "yellow", "failed": "red"}


def plain(text: object, style: str | Style = "") -> Text:
    """Text from files stays text: neither markup nor escape sequences take effect."""
    return Text(_CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text)), style)


def status_text(run: Run) -> Text:
    if run.divergence:
        return plain(DIVERGED, "red")
    return plain(run.status or "unreadable", _STATUS_STYLES.get(run.status or "", "red"))


def file_table(headings: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> RenderableType:
    table = Table(box=None, padding=(0, 2, 0, 0), header_style="dim")
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    return Padding(table, (0, 2), expand=False)
