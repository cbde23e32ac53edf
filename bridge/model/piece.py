"""A piece is one process's unbroken stretch of history, whatever kind of file holds it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum
from typing import TypeVar

from bridge.model.job import Job
from bridge.model.run import Facts

P = TypeVar("P", bound="Piece")


class Trust(Enum):
    LOGGED = "a table, an event file or a checkpoint: its keys, steps and values count"
    PRINTED = "a console log: its values are rounded or means, and its keys are whatever stood beside them"
    RECORDED = "a tracker's own store: it has its own keys, and may count its calls as steps"


@dataclass(frozen=True, eq=False)
class Piece:
    facts: Facts
    path: str = ""
    """Of its file."""
    number: int = 0
    """Which of the file's pieces it is: 0 the last, -1 the one before."""
    written: float = 0.0
    """The file's date, which a copy may have changed."""
    trust: Trust = Trust.LOGGED

    @property
    def stream(self) -> str:
        """Pieces of one stream follow each other. All console logs of a root are one."""
        return "printed" if self.trust is Trust.PRINTED else self.facts.stream or self.path

    @property
    def session(self) -> str:
        return self.facts.session or self.stream

    @property
    def job(self) -> Job:
        return self.facts.job or Job()

    def with_facts(self: P, **changes: object) -> P:
        return replace(self, facts=self.facts.model_copy(update=changes))
