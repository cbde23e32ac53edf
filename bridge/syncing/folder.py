"""Acts on the verdicts for one folder's runs, on one tracker."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from bridge.commands.options import Options
from bridge.errors import FileStoreError, KeyDeletedError, TerminalError
from bridge.identity import recorded
from bridge.identity.aligning import aligned
from bridge.identity.disk_run import DiskRun
from bridge.identity.listing import Listing
from bridge.identity.moves import Moves
from bridge.identity.resolve import Continues, Deleted, LoggedLive, New, ReadOtherwise, Request, Verdict, Wait, resolve
from bridge.identity.state import Reader
from bridge.identity.tracker_run import TrackerRun
from bridge.model.findings import HEALTH_TAG
from bridge.model.own_tags import PATH_TAG, RESENDING_TAG, RETRACTED_TAG, UNFINISHED_TAG
from bridge.sinks import RemoteRun
from bridge.syncing import replacement, send, verify
from bridge.syncing.connection import Connection
from bridge.syncing.diff import Diff
from bridge.syncing.groups import is_recorded
from bridge.syncing.ledger import is_surely_deleted
from bridge.syncing.mend import Mend, Way
from bridge.syncing.outcome import Outcome
from bridge.syncing.plan import Plan, make_plan

_log = logging.getLogger("runbridge")
_DELETED = "the run was deleted on the tracker; `runbridge resend` sends it again"
_RETRACTED = "the run was retracted; `runbridge resend` sends it again"
_READ_OTHERWISE = (
    "this runbridge finds other values in the very files that the run was sent from, so it leaves the run as it is. "
    "If `runbridge inspect` shows the right ones, use `runbridge resend`"
)


def _second_copy(live: RemoteRun) -> str:
    return (
        f"this is a second copy: the framework's own logger sent the run to {live.collection!r} ({live.url}). "
        "Leave out --experiment or --project, and such a run is skipped"
    )


def _logged_live(disk: DiskRun, live: RemoteRun) -> str:
    if disk.run.recording and live.id in recorded.own_ids(disk, None):
        how = "the tracker has this run under its own id"
    else:
        how = "the framework's own logger already sent this run"
    return f"{how} ({live.url}); --run-id {live.id} fills its gaps"


@dataclass
class FolderSync:
    """Each call of `settle` is one attempt, which starts from what the tracker holds now."""

    connection: Connection
    listing: Listing
    disks: list[DiskRun]
    options: Options
    request: Request
    on_points: Callable[[int], None]
    new_reader_may_mend: bool | None = True
    """None until it is known how many runs a change of reader would mend."""

    done: dict[DiskRun, Outcome] = field(default_factory=dict)
    begun: dict[DiskRun, Outcome] = field(default_factory=dict)
    """An attempt that follows a failure sees the earlier one's writes, which are part of this sync's result."""
    superseded: dict[str, tuple[RemoteRun, str]] = field(default_factory=dict)
    """For an older run's id, that run and the id of the one that took its place."""
    mends_by_a_new_reader: int = 0
    """So many of the folder's runs wait for `new_reader_may_mend`. Then nothing has been done."""
    _lacking: dict[DiskRun, int] = field(default_factory=dict)
    _points_copied: int = 0
    _nearby: list[DiskRun] | None = None

    def progress(self) -> object:
        """Changes when an attempt gets further than the last, which earns it more retries."""
        return len(self.done), sum(self._lacking.values()), self._points_copied

    def settle(self) -> Wait | None:
        request = replace(self.request, moves=self.request.moves or Moves()) if self.begun else self.request
        moving = request.moves is not None and self.disks[0].location in request.moves.into
        with self.connection.guard(self.disks, moving):
            verdicts = dict(zip(self.disks, resolve(self.disks, self.listing, request), strict=True))
            if self.new_reader_may_mend is None and not self.begun and self._waits_for_the_count(verdicts):
                return None
            for disk, verdict in verdicts.items():
                _log.debug("%s on %s: %s", disk.run.path, self.listing.sink.name, type(verdict).__name__)
                if isinstance(verdict, Wait):
                    return verdict
                if disk not in self.done:
                    outcome = self.begun.setdefault(disk, Outcome(collection=self.listing.collection))
                    try:
                        self._act(disk, verdict, outcome)
                    except TerminalError as error:
                        outcome.action, outcome.error = "failed", self.connection.message(error)
                    self.done[disk] = outcome
        return None

    def _waits_for_the_count(self, verdicts: Mapping[DiskRun, Verdict]) -> bool:
        trackers = {disk: one.run for disk, one in verdicts.items() if isinstance(one, Continues)}
        read_anew = {disk: tracker for disk, tracker in trackers.items() if tracker.reader is Reader.EARLIER}
        self.mends_by_a_new_reader = sum(self._examine(*pair)[1].is_by_a_new_reader for pair in read_anew.items())
        if self.mends_by_a_new_reader:  # so that no other folder takes these runs meanwhile
            self.begun = {disk: Outcome(run_id=tracker.id) for disk, tracker in trackers.items()}
        return bool(self.mends_by_a_new_reader)

    def _act(self, disk: DiskRun, verdict: Verdict, outcome: Outcome) -> None:
        absent = TrackerRun.absent(self.listing.sink)
        match verdict:
            case Continues():
                self._continue(disk, verdict, outcome)
            case New(supersedes, elsewhere):
                self._update(disk, absent, outcome, supersedes=supersedes)
                outcome.losses += [_second_copy(elsewhere.listed)] if elsewhere else []
            case Deleted(tracker) if tracker.remembered and not is_surely_deleted(tracker.listed):
                self._update(disk, absent, outcome, key=tracker.id)  # the tracker confirms it by refusing the id
            case Deleted(tracker):
                self._discard_unfinished(tracker.listed)
                outcome.point_to(tracker.listed)
                outcome.skip(_RETRACTED if RETRACTED_TAG in tracker.listed.tags else _DELETED)
            case LoggedLive(tracker):
                outcome.point_to(tracker.listed)
                outcome.skip(_logged_live(disk, tracker.listed))
            case ReadOtherwise(tracker):
                outcome.point_to(tracker.listed)
                outcome.hold(_READ_OTHERWISE)

    def _listing_of(self, tracker: TrackerRun) -> Listing:
        return self.connection.listing(tracker.listed.collection) if tracker.id else self.listing

    def _neighbours(self, disk: DiskRun, nearby_too: bool) -> list[DiskRun]:
        if nearby_too and self._nearby is None:
            self._nearby = self.request.folders.runs_near(disk)
        return [one for one in self.disks if one is not disk] + ((self._nearby or []) if nearby_too else [])

    def _examine(self, disk: DiskRun, tracker: TrackerRun, thorough: bool = False) -> tuple[Diff, Mend]:
        thorough |= self.options.force
        parent_id = recorded.parent_there(disk, self._listing_of(tracker))
        edited = aligned(tracker.with_its_edits(disk), tracker)
        diff = Diff(edited, tracker, not thorough, self.options.tags, parent_id, partial(self._neighbours, disk))
        return diff, Mend(diff, self.options, thorough, self.new_reader_may_mend is not False)

    def _continue(self, disk: DiskRun, verdict: Continues, outcome: Outcome) -> None:
        tracker = self._whole(verdict.run, outcome)
        if self._has_yielded_to_its_own_id(disk, tracker, outcome):
            return
        if (home := tracker.listed.collection) != self.listing.collection:
            self.connection.note_home(disk, home)
            outcome.remarks = [f"the run lives in {home!r}, and goes on there"]
        self._update(disk, tracker, outcome, verdict.moved, verdict.supersedes, is_a_copy=verdict.is_a_copy)

    def _whole(self, tracker: TrackerRun, outcome: Outcome) -> TrackerRun:
        """Completes a replacement that was killed after it had retired the old run."""
        if UNFINISHED_TAG not in tracker.listed.tags or not self.connection.writes:
            return tracker
        listing = self._listing_of(tracker)
        old = listing.predecessor(tracker.listed)
        outcome.action, outcome.replaces = "updated", old.id if old else None
        listing.outdate(tracker.state.locations[-1])
        return TrackerRun(listing.sink, replacement.take_over(listing.sink, old, tracker.run), whole=True)

    def _discard_unfinished(self, run: RemoteRun, search: bool = False) -> None:
        """Deletes what a killed replacement or `resend` has begun."""
        if not self.connection.writes:
            return
        place = run.tags.get(RESENDING_TAG)
        listing = self.connection.look_into(str(place or run.collection))
        for unfinished in listing.unfinished_successors(run, search or bool(place)):
            listing.sink.delete(unfinished)
        if place and not run.deleted:
            listing.sink.set_tags(run, {RESENDING_TAG: None})

    def _has_yielded_to_its_own_id(self, disk: DiskRun, ours: TrackerRun, outcome: Outcome) -> bool:
        """`wandb sync` sends a run under its recorded id, even if it was sent from here. Then ours is retired."""
        listing = self._listing_of(ours)
        ids = (one for one in recorded.own_ids(disk, listing.sink.name) if one != ours.id and one in listing.by_id)
        theirs = next(map(listing.current, ids), None)
        if theirs is None or theirs.deleted or theirs.stored_state or ours.foreign:
            return False
        is_replaceable = listing.sink.limits.replaces_runs and not self.options.keep_ids
        if (is_short := self._examine(disk, theirs)[0].missing) or not is_replaceable:
            but = ", but not all of it" if is_short else ""
            outcome.news.append(f"the tracker also has this run under its own id ({theirs.listed.url}){but}")
            outcome.own_ids = [theirs.id]  # so that the next sync looks again
            return False
        if self.connection.writes:
            listing.outdate(ours.state.locations[-1])
            replacement.retire(listing.sink, ours.run, theirs.run)
        outcome.point_to(theirs.listed)
        outcome.action, outcome.replaces, outcome.seal = "updated", ours.id, None
        outcome.remarks = [f"the tracker now has this run under its own id, which replaces {ours.id}"]
        return True

    def _update(
        self,
        disk: DiskRun,
        tracker: TrackerRun,
        outcome: Outcome,
        moved: bool = False,
        supersedes: Sequence[TrackerRun] = (),
        is_a_copy: bool = False,
        key: str | None = None,
    ) -> None:
        listing, writes = self._listing_of(tracker), self.connection.writes
        diff, mend = self._examine(disk, tracker)
        outcome.own_ids += [one for one in recorded.own_ids(disk, listing.sink.name) if one not in listing.by_id]
        if tracker.id:
            outcome.point_to(tracker.listed)
            outcome.status_before = diff.state.status if diff.state else None
        if mend.leaves_the_run_alone:
            outcome.hold(f"the run is left as it is: {mend.trouble()}")
            return
        plan = make_plan(diff, mend, self.request.began, moved, disk.run.name if self.options.name else None)
        if is_a_copy:
            outcome.notes = [f"it is a copy of {tracker.listed.tags.get(PATH_TAG) or 'another folder'}"]
        # A copy only adds what was logged. Otherwise its name and tags would take turns with the original's.
        if is_a_copy and not plan.points and not any(one.kind in ("image", "histogram") for one in plan.attachments):
            outcome.found_nothing_to_do()
            return
        self._announce(disk, diff, plan, outcome)
        try:
            left_pending = diff.state and diff.state.pending and not diff.says_less
            if writes and (plan.update or plan.marks or left_pending or mend.changes_the_state):
                self._write(listing, diff, plan, outcome, key)
        except KeyDeletedError:
            outcome.skip(_DELETED)
        finally:
            if run_id := outcome.run_id or (plan.after.key if outcome.action == "skipped" else None):
                self.connection.sent.remember(listing.collection, run_id, disk, plan.after)
        outcome.losses = plan.losses
        if outcome.run_id:
            listing.note_sent(disk, outcome.run_id)
        if writes and diff.lacks_its_parent:
            outcome.notes.append("its parent run is not on the tracker")
            outcome.seal = None
        self._conclude_mend(disk, tracker, mend, outcome)
        for old in supersedes if outcome.run_id and writes else ():
            self.superseded.setdefault(old.id, (old.listed, str(outcome.run_id)))

    def _announce(self, disk: DiskRun, diff: Diff, plan: Plan, outcome: Outcome) -> None:
        self._lacking[disk] = plan.points + len(plan.attachments)
        outcome.is_newly_diverged |= bool(disk.run.divergence) and HEALTH_TAG not in diff.tracker.run.tags
        outcome.points = max(outcome.points, plan.points)
        outcome.warnings, outcome.news = plan.warnings, list(dict.fromkeys(outcome.news + plan.news))
        outcome.notes = list(dict.fromkeys(outcome.notes + diff.notes()))
        if outcome.action != "created" and (plan.update or plan.marks):
            outcome.action = "updated" if diff.tracker.id else "created"
        else:
            outcome.found_nothing_to_do()

    def _count_points(self, points: int) -> None:
        self.on_points(points)
        self.connection.check_stop()

    def _write(
        self, listing: Listing, diff: Diff, plan: Plan, outcome: Outcome, key: str | None, beside: str = ""
    ) -> None:
        """`beside` is the id of a run of the same training that this one is to replace."""
        disk, tracker = diff.disk, diff.tracker
        sink, run = listing.sink, tracker.run
        groups, update = self.connection.groups(listing), plan.update
        if update and plan.group and plan.group.recorded_as and sink.limits.groups == "parent":
            update.group = diff.parent_id
        elif update and plan.group:
            search_has_moved = plan.group.folder and tracker.stored_state and is_recorded(tracker.state.group)
            update.group = groups.reference(plan.group, update, run.group if search_has_moved else None)
        for location in {disk.location, *plan.before.locations[-1:]}:
            listing.outdate(location)
        with self.connection.writing_one_run():
            if not tracker.id:
                known = listing.ids_at(disk.location) | {str(other.run_id) for other in self.begun.values()} | {beside}
                free = (one for one in disk.possible_keys() if one not in known and one not in listing.by_id)
                run = send.create(
                    listing, disk, plan, [key] if key else free, known, self.request.force or self.request.resends
                )
                outcome.point_to(run)
            written = send.write(sink, run, plan, self._count_points, is_new=not tracker.id)
        outcome.point_to(written)
        sent = plan.marks | (update.tags if update else {}) | written.tags
        self.connection.note_written(run, update.name if update else None, sent)
        if update and (group := update.group or run.group):
            groups.member_reached(group, update.ended)

    def _conclude_mend(self, disk: DiskRun, tracker: TrackerRun, mend: Mend, outcome: Outcome) -> None:
        listing, successor = self._listing_of(tracker), None
        if mend.way is Way.REPLACE and self.connection.writes:
            listing.outdate(tracker.state.locations[-1])
            try:
                successor = replacement.Replacement(listing, disk, mend, self._count_copied).carry_out(tracker.id)
            except FileStoreError as error:
                mend.give_up(f"its files cannot be copied to a new run, as {error}")
                self._discard_unfinished(tracker.listed, search=True)
        elif tracker.id:
            self._discard_unfinished(tracker.listed)
        if mend.way in (Way.IN_PLACE, Way.REPLACE):
            outcome.action, outcome.points_taken_back = "updated", mend.points
            outcome.replaces = tracker.id if mend.way is Way.REPLACE else outcome.replaces
            outcome.remarks.append(mend.done_text(is_dry=not self.connection.writes))
        elif trouble := mend.trouble():
            (outcome.losses if mend.way is Way.NEVER else outcome.news).append(trouble)
            outcome.is_due, outcome.seal = True, None
        if successor:
            self.connection.note_replaced(tracker.listed)
            self.connection.note_written(successor, None, {})
            self._update(disk, TrackerRun(listing.sink, successor, whole=True), outcome)

    def _count_copied(self, points: int) -> None:
        self._points_copied += points
        self.connection.check_stop()


class FolderVerify(FolderSync):
    def _act(self, disk: DiskRun, verdict: Verdict, outcome: Outcome) -> None:
        outcome.action = "unchanged"
        if isinstance(verdict, ReadOtherwise):
            outcome.differences = [_READ_OTHERWISE]
            return
        if isinstance(verdict, Deleted) and RETRACTED_TAG in verdict.run.listed.tags:
            outcome.notes = ["not compared, as it was retracted"]
            return
        if not isinstance(verdict, Continues | LoggedLive):
            deleted = " (it was deleted)" if isinstance(verdict, Deleted) else ""
            outcome.differences = [f"the run is missing from the tracker{deleted}"]
            return
        diff, mend = self._examine(disk, verdict.run, thorough=True)
        outcome.point_to(verdict.run.listed)
        outcome.differences, outcome.warnings = (
            verify.differences(diff),
            verify.extras(diff, mend.going) + mend.doubts(),
        )
        if mend.points:
            said = outcome.warnings if mend.way is Way.LATER else outcome.differences
            said.append(mend.trouble() or f"a mend is due for {mend.what_is_wrong()}; a sync does it")
        outcome.notes = verify.not_compared(diff) + diff.notes()
        for twin in verdict.twins if isinstance(verdict, Continues) else ():
            outcome.differences.append(f"the run is doubled: {twin.id} has the same history")
