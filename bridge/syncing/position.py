"""How far the copy of a run on disk has got, compared with what was sent before."""

from enum import Enum


class Position(Enum):
    OLDER = "an older copy"
    PARTIAL = "a copy that has lost files"
    LEVEL = "as far as before"
    AHEAD = "further on"

    @property
    def says_less(self) -> bool:
        """Such a copy may add to the run on the tracker, but must not change or remove anything."""
        return self in (Position.OLDER, Position.PARTIAL)
