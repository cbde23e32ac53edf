"""Acts on the verdicts for one folder's runs, on one tracker."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from bridge.commands.options import Options
from bridge.commands.results import Action
from bridge.errors import KeyDeletedError, TerminalError
from bridge.identity import recorded
from bridge.identity.aligning import aligned
from bridge.identity.disk_run import DiskRun
from bridge.identity.listing import Listing
from bridge.identity.moves import Moves
from bridge.identity.resolve import Continues, Deleted, LoggedLive, New, Request, Verdict, Wait, resolve
from bridge.identity.state import seal_of
from bridge.identity.tracker_run import TrackerRun
from bridge.model.redaction import Secrets
from bridge.sinks import RemoteRun
from bridge.syncing import send, verify
from bridge.syncing.connection import Connection
from bridge.syncing.diff import Diff
from bridge.syncing.groups import is_recorded
from bridge.syncing.plan import Plan, make_plan

_log = logging.getLogger("runbridge")
_DELETED = "the run was deleted on the tracker; --force sends it again"


def _second_copy(live: RemoteRun) -> str:
    return (
        f"this is a second copy: the framework's own logger sent the run to {live.collection!r} ({live.url}). "
        "Name that as the experiment or project, and such a run is skipped"
    )


def _logged_live(disk: DiskRun, live: RemoteRun) -> str:
    if disk.run.recording and live.id in (one.id for one in disk.run.recording.every):
        how = "the tracker has this run under its own id"
    else:
        how = "the framework's own logger already sent this run"
    return f"{how} ({live.url}); --run-id {live.id} fills its gaps"


@dataclass
class Outcome:
    """What came of one run on one tracker."""

    action: Action = "failed"
    run_id: str | None = None
    url: str | None = None
    seal: str | None = None
    collection: str | None = None
    asked_for: str | None = None
    """The collection that the options gave. A run may be in another: its own, or the tracker's place for new runs."""
    points: int = 0
    warnings: list[str] = field(default_factory=list)
    news: list[str] = field(default_factory=list)
    """Warnings that hold for this sync only."""
    losses: list[str] = field(default_factory=list)
    """Warnings about what the tracker could not take. The next sync tries again."""
    notes: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    error: str | None = None

    def point_to(self, run: RemoteRun) -> None:
        self.run_id, self.url, self.seal = run.id, run.url, seal_of(run)

    def redacted(self, secrets: Secrets) -> Outcome:
        """A message may quote the tracker, which an earlier release may have sent a secret."""
        for messages in (self.warnings, self.news, self.losses, self.notes, self.differences):
            messages[:] = map(secrets.text, messages)
        self.error = self.error and secrets.text(self.error)
        return self

    def skip(self, why: str) -> None:
        self.action, self.points, self.warnings = "skipped", 0, [why]


@dataclass
class FolderSync:
    """Each call of `settle` is one attempt, which starts from what the tracker holds now."""

    connection: Connection
    listing: Listing
    disks: list[DiskRun]
    options: Options
    request: Request
    on_points: Callable[[int], None]

    done: dict[DiskRun, Outcome] = field(default_factory=dict)
    begun: dict[DiskRun, Outcome] = field(default_factory=dict)
    """An attempt that follows a failure sees the earlier one's writes, which are part of this sync's result."""
    superseded: dict[str, tuple[RemoteRun, str]] = field(default_factory=dict)
    """For an older run's id, that run and the id of the one that took its place."""
    _lacking: dict[DiskRun, int] = field(default_factory=dict)

    def progress(self) -> object:
        """Changes when an attempt gets further than the last, which earns it more retries."""
        return len(self.done), sum(self._lacking.values())

    def settle(self) -> Wait | None:
        request = replace(self.request, moves=self.request.moves or Moves()) if self.begun else self.request
        moving = request.moves is not None and self.disks[0].location in request.moves.into
        with self.connection.guard(self.disks[0], moving):
            for disk, verdict in zip(self.disks, resolve(self.disks, self.listing, request), strict=True):
                _log.debug("%s on %s: %s", disk.run.path, self.listing.sink.name, type(verdict).__name__)
                if isinstance(verdict, Wait):
                    return verdict
                if disk not in self.done:
                    outcome = self.begun.setdefault(disk, Outcome(collection=self.listing.collection))
                    try:
                        (self._verify if self.options.command == "verify" else self._sync)(disk, verdict, outcome)
                    except TerminalError as error:
                        outcome.action, outcome.error = "failed", self.connection.message(error)
                    self.done[disk] = outcome
        return None

    def _sync(self, disk: DiskRun, verdict: Verdict, outcome: Outcome) -> None:
        absent = TrackerRun.absent(self.listing.sink)
        match verdict:
            case Continues(tracker, moved, supersedes):
                self._update(disk, tracker, moved, supersedes, outcome)
            case New(supersedes, elsewhere):
                self._update(disk, absent, False, supersedes, outcome)
                outcome.losses += [_second_copy(elsewhere.listed)] if elsewhere else []
            case Deleted(tracker) if tracker.remembered:  # the tracker confirms that by refusing the id
                self._update(disk, absent, False, (), outcome, key=tracker.id)
            case Deleted(tracker):
                outcome.point_to(tracker.listed)
                outcome.skip(_DELETED)
            case LoggedLive(tracker):
                outcome.point_to(tracker.listed)
                outcome.skip(_logged_live(disk, tracker.listed))

    def _diff(self, disk: DiskRun, tracker: TrackerRun, trust_digests: bool) -> Diff:
        parent_id = recorded.parent_there(disk, self.listing)
        return Diff(
            aligned(tracker.with_its_edits(disk), tracker), tracker, trust_digests, self.options.tags, parent_id
        )

    def _update(
        self,
        disk: DiskRun,
        tracker: TrackerRun,
        moved: bool,
        supersedes: Sequence[TrackerRun],
        outcome: Outcome,
        key: str | None = None,
    ) -> None:
        options, diff = self.options, self._diff(disk, tracker, trust_digests=not self.options.force)
        plan = make_plan(diff, self.request.began, moved, disk.run.name if options.name else None)
        self._lacking[disk] = plan.points + len(plan.attachments)
        outcome.points = max(outcome.points, plan.points)
        outcome.warnings, outcome.news = plan.warnings, list(dict.fromkeys(outcome.news + plan.news))
        outcome.notes = diff.notes()
        if outcome.action != "created" and (plan.update or plan.marks):
            outcome.action = "updated" if tracker.id else "created"
        elif outcome.action == "failed":
            outcome.action = "unchanged"
        if tracker.id:
            outcome.point_to(tracker.listed)
        try:
            left_pending = diff.state and diff.state.pending and not diff.says_less
            if self.connection.writes and (plan.update or plan.marks or left_pending):
                self._write(diff, plan, outcome, key)
        except KeyDeletedError:
            outcome.skip(_DELETED)
        finally:
            if run_id := outcome.run_id or (plan.after.key if outcome.action == "skipped" else None):
                self.connection.sent.remember(self.listing.collection, run_id, disk, plan.after)
        outcome.losses = plan.losses
        if outcome.run_id:
            self.listing.expect_recorded(disk.recorded, outcome.run_id)
        if self.connection.writes and diff.lacks_its_parent:
            outcome.notes.append("its parent run is not on the tracker")
            outcome.seal = None  # so that the next sync looks again
        for old in supersedes if outcome.run_id and self.connection.writes else ():
            self.superseded.setdefault(old.id, (old.listed, str(outcome.run_id)))

    def _write(self, diff: Diff, plan: Plan, outcome: Outcome, key: str | None) -> None:
        def progress(points: int) -> None:
            self.on_points(points)
            self.connection.check_stop()

        disk, tracker = diff.disk, diff.tracker
        sink, listing, run = self.listing.sink, self.listing, tracker.run
        groups, update = self.connection.groups(listing), plan.update
        if update and plan.group and plan.group.recorded_as and sink.limits.groups == "parent":
            update.group = diff.parent_id
        elif update and plan.group:
            search_has_moved = plan.group.folder and tracker.stored_state and is_recorded(tracker.state.group)
            update.group = groups.reference(plan.group, update, run.group if search_has_moved else None)
        listing.outdate(disk.location)
        with self.connection.writing_one_run():
            if not tracker.id:
                known = listing.ids_at(disk.location) | {str(other.run_id) for other in self.begun.values()}
                free = (one for one in disk.possible_keys() if one not in known and one not in listing.by_id)
                run = send.create(listing, disk, plan, [key] if key else free, known, self.options.force)
                outcome.point_to(run)
            written = send.write(sink, run, plan, progress, is_new=not tracker.id)
        outcome.point_to(written)
        if update and (group := update.group or run.group):
            groups.member_reached(group, update.ended)

    def _verify(self, disk: DiskRun, verdict: Verdict, outcome: Outcome) -> None:
        outcome.action = "unchanged"
        if not isinstance(verdict, Continues | LoggedLive):
            deleted = " (it was deleted)" if isinstance(verdict, Deleted) else ""
            outcome.differences = [f"the run is missing from the tracker{deleted}"]
            return
        diff = self._diff(disk, verdict.run, trust_digests=False)
        outcome.point_to(verdict.run.listed)
        outcome.differences, outcome.warnings = verify.differences(diff), verify.extras(diff)
        outcome.notes = verify.not_compared(diff) + diff.notes()
        for twin in verdict.twins if isinstance(verdict, Continues) else ():
            outcome.differences.append(f"the run is doubled: {twin.id} has the same history")
