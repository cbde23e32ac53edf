"""`runbridge diff` in the terminal."""

from __future__ import annotations

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from bridge.commands.widgets import plain
from bridge.pages.differences import Differences

_MOST_ROWS, _MOST_CHARS = 20, 120


def difference_view(differences: Differences) -> Iterator[RenderableType]:
    sections = differences.rows()
    table = Table(box=None, padding=(0, 2, 0, 0), pad_edge=False)
    for heading in ("", *differences.names):
        table.add_column(plain(heading), overflow="fold")
    for name, rows in sections.items():
        table.add_row(Text("arrays, per device" if name == "arrays" else name, "dim"))
        for key, *cells in rows[:_MOST_ROWS]:
            table.add_row(plain(f"  {key}"), *(plain(_shortened(cell)) for cell in cells))
        if len(rows) > _MOST_ROWS:
            table.add_row(Text(f"  and {len(rows) - _MOST_ROWS:,} more (see --json)", "dim"))
    yield table if sections else plain(f"Nothing differs between {' and '.join(differences.names)}.")


def _shortened(text: str) -> str:
    return text if len(text) <= _MOST_CHARS else f"{text[: _MOST_CHARS - 3]}..."
