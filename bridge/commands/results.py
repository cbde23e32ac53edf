"""What a call returns. The fields of the results are those of `--json`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, Field

from bridge.model import Ignored, Run, Status

Action = Literal["created", "updated", "unchanged", "skipped", "retracted", "failed"]
CHANGES = ("created", "updated")
"""The actions of a sync that has something to send."""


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
    points_taken_back: int = 0
    replaces: str | None = None
    """The id of the run that was retired for this one."""
    remarks: list[str] = Field(default=[], exclude=True)
    """Those of `notes` that are about this sync."""
    is_due: bool = Field(default=False, exclude=True)
    """Wrong points wait for a mend."""
    status_before: Status | None = Field(default=None, exclude=True)
    diverged_at: int | None = Field(default=None, exclude=True)
    is_newly_diverged: bool = Field(default=False, exclude=True)


class VerifyResult(Result):
    differences: list[str] = []


class Failure(BaseModel):
    name: str
    path: str
    to: str
    error: str
    since: str | None = None
    """When the first of the syncs began that have failed for it. None where none has yet."""


class Orphan(BaseModel):
    """A run on the tracker whose folder is gone."""

    name: str
    path: str
    status: Status
    to: str
    run_id: str
    url: str | None
    is_newly_dead: bool = Field(default=False, exclude=True)
    """The tracker had it as running, though it is stale."""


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
    needs_yes: str | None = None
    """Why `resend` or `retract` would not go ahead unasked."""
    orphans: list[Orphan] = field(default_factory=list)
    last_sync: str | None = None
    failures: list[Failure] = field(default_factory=list)
    """For `status`: those of earlier syncs."""

    def add_warning(self, warning: str) -> None:
        """One that concerns no folder of the tree, and that even `--quiet` prints."""
        self.warnings.append(warning)
        self.losses.append(warning)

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


class Standing(BaseModel):
    """What `status` returns."""

    last_sync: str | None
    """When this machine last synced PATH, if its cache knows."""
    runs: int
    pending: list[SyncResult]
    """What a sync would create, update or mend."""
    failing: list[Failure]
    dead: list[SyncResult | Orphan]
    """They have failed or were killed, and the tracker does not know yet."""
    diverged: list[SyncResult]
    """The tracker does not know that yet either."""
    orphans: list[Orphan]

    @classmethod
    def of(cls, report: Report[SyncResult]) -> Standing:
        """From a pass that has written nothing."""
        pending = [run for run in report if run.action in CHANGES or run.is_due]
        sharing = Counter((run.path, run.to) for run in report)

        def place(one: Failure | SyncResult) -> tuple[str, str, str]:
            """An unreadable run may have had another name, so that counts only where a path has several runs."""
            return one.path, one.to, one.name if sharing[one.path, one.to] > 1 else ""

        earlier = {place(one): one for one in report.failures}
        failing = []
        for run in report:
            before = earlier.get(place(run))
            # A failure to write does not show in a pass that only reads. It stands until the run has arrived.
            if error := run.error or (before and run.action in CHANGES and before.error):
                failing.append(
                    Failure(
                        name=run.name, path=run.path, to=run.to, error=error, since=before.since if before else None
                    )
                )
        dead = [run for run in pending if run.status in ("killed", "failed") and run.status_before in (None, "running")]
        return cls(
            last_sync=report.last_sync,
            runs=len(report),
            pending=pending,
            failing=failing,
            dead=[*dead, *(one for one in report.orphans if one.is_newly_dead)],
            diverged=[run for run in pending if run.is_newly_diverged],
            orphans=report.orphans,
        )

    @property
    def ok(self) -> bool:
        """Whether the command would exit with status 0."""
        return not (self.pending or self.failing)


class Progress:
    """Told what happens, from several threads."""

    def begin(self, folders: int) -> None: ...

    def folder_done(self) -> None: ...

    def points_sent(self, points: int) -> None: ...
