"""What a call returns. The fields of the results are those of `--json`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel

from bridge.model import Ignored, Run, Status

Action = Literal["created", "updated", "unchanged", "skipped", "failed"]


class Result(BaseModel):
    """One run on one tracker."""

    name: str
    path: str
    status: Status | None = None
    warnings: list[str] = []
    notes: list[str] = []
    error: str | None = None
    to: str
    run_id: str | None = None


class SyncResult(Result):
    action: Action = "failed"
    url: str | None = None
    experiment: str | None = None
    """Or the project: where the run lives."""
    points_sent: int = 0


class VerifyResult(Result):
    differences: list[str] = []


R = TypeVar("R", Run, SyncResult, VerifyResult)


@dataclass
class Report(Generic[R]):
    """The results, ordered by path. It can be iterated and indexed like `runs`."""

    runs: list[R] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """Those that concern no single run, such as a folder that cannot be listed."""
    announcements: list[str] = field(default_factory=list)
    directions: list[str] = field(default_factory=list)
    """Closing lines, such as where to see the runs."""
    strict: bool = False
    ignored: list[Ignored] = field(default_factory=list)
    """What looked like part of a run, and was not used."""
    passed_over: list[Ignored] = field(default_factory=list)
    """With `explain`: every other file that no run uses."""
    losses: list[str] = field(default_factory=list)
    """The warnings about data on disk that reaches no tracker, which even `--quiet` prints."""
    said_today: set[str] = field(default_factory=set)
    """The errors that `--quiet` has printed within a day, and does not print again."""

    def add_losses(self, name: str, warnings: list[str]) -> None:
        self.losses += [f"{name}: {warning}" for warning in warnings]

    @property
    def ok(self) -> bool:
        """Whether the command would exit with status 0."""
        failed = any(run.error or getattr(run, "differences", None) for run in self.runs)
        return not failed and not (self.strict and (self.warnings or any(run.warnings for run in self.runs)))

    def __iter__(self) -> Iterator[R]:
        return iter(self.runs)

    def __len__(self) -> int:
        return len(self.runs)

    def __getitem__(self, index: int) -> R:
        return self.runs[index]


class Progress:
    """Told what happens, from several threads."""

    def begin(self, folders: int) -> None: ...

    def folder_done(self) -> None: ...

    def points_sent(self, points: int) -> None: ...
