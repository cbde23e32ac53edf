"""What a reader of CSV or JSON Lines gives."""

from __future__ import annotations

from dataclasses import dataclass, field

from bridge.parsing.frames import Frame


@dataclass
class Rows:
    frame: Frame = field(default_factory=Frame)
    warnings: list[str] = field(default_factory=list)
    ends_short: bool = False
    """The last line is not a whole row, and was left out."""
    ends_open: bool = False
    """The last row has no line break, so its last number may lack digits."""
