"""What came of one run on one tracker."""

from __future__ import annotations

from dataclasses import dataclass, field

from bridge.commands.results import Action
from bridge.identity.state import seal_of
from bridge.model import Status
from bridge.model.redaction import Secrets
from bridge.sinks import RemoteRun


@dataclass
class Outcome:
    action: Action = "failed"
    """It stays `failed` until something else is known."""
    run_id: str | None = None
    url: str | None = None
    seal: str | None = None
    """None makes the next sync look at the run again, even if no file has changed."""
    collection: str | None = None
    asked_for: str | None = None
    """The collection that the options gave. A run may be in another: its own, or the tracker's place for new runs."""
    own_ids: list[str] = field(default_factory=list)
    """Under one of these, the tracker's own tool may send the run too."""
    points: int = 0
    points_taken_back: int = 0
    replaces: str | None = None
    is_due: bool = False
    """Wrong points wait for a mend."""
    status_before: Status | None = None
    is_newly_diverged: bool = False
    needs_yes: bool = False
    warnings: list[str] = field(default_factory=list)
    news: list[str] = field(default_factory=list)
    """Warnings that hold for this sync only."""
    losses: list[str] = field(default_factory=list)
    """Warnings about what the tracker could not take. The next sync tries again."""
    notes: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    """Notes about this sync, which the terminal shows."""
    differences: list[str] = field(default_factory=list)
    error: str | None = None

    def point_to(self, run: RemoteRun) -> None:
        self.run_id, self.url, self.seal, self.collection = run.id, run.url, seal_of(run), run.collection

    def redacted(self, secrets: Secrets) -> Outcome:
        """A message may quote the tracker, to which an earlier version may have sent a secret."""
        for messages in (self.warnings, self.news, self.losses, self.notes, self.remarks, self.differences):
            messages[:] = map(secrets.text, messages)
        self.error = self.error and secrets.text(self.error)
        return self

    def found_nothing_to_do(self) -> None:
        """What an earlier attempt of this sync has done still counts."""
        if self.action == "failed":
            self.action = "unchanged"

    def skip(self, why: str) -> None:
        self.action, self.points, self.warnings = "skipped", 0, [why]

    def hold(self, why: str) -> None:
        """Leaves the run as it is, although the files say otherwise."""
        self.action, self.points, self.losses, self.is_due = "skipped", 0, [why], True

    def as_a_repeat(self) -> None:
        """Makes it that of a later sync, which has found nothing new."""
        self.action = "skipped" if self.action == "skipped" else "unchanged"
        self.points, self.points_taken_back, self.replaces, self.status_before = 0, 0, None, None
        self.news, self.remarks, self.is_newly_diverged = [], [], False
