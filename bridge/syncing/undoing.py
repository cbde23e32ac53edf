"""`resend` and `retract`, for one folder's runs on one tracker."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from bridge.errors import TerminalError, TransientError
from bridge.identity.disk_run import DiskRun
from bridge.identity.resolve import Continues, Deleted, LoggedLive, New, ReadOtherwise, Verdict
from bridge.identity.state import is_among
from bridge.identity.tracker_run import TrackerRun
from bridge.model import Series, taken_back
from bridge.model.edited import to_send
from bridge.model.edits import Edits
from bridge.model.own_tags import OWN_PREFIX, RESENDING_TAG, RETRACTED_TAG
from bridge.model.points import count
from bridge.model.taken_back import TakenBack
from bridge.sinks import Handover, RemoteRun, Update
from bridge.support.digests import short
from bridge.support.words import counted, listed
from bridge.syncing import replacement, turns
from bridge.syncing.diff import Diff
from bridge.syncing.folder import FolderSync
from bridge.syncing.mend import Mend
from bridge.syncing.outcome import Outcome
from bridge.syncing.plan import make_plan
from bridge.syncing.updates import description_digest

_NOT_IN_THE_FILES = "not in the files when the run was sent again"
_TELLING_DIGITS = 4


class _Undoing(FolderSync):
    def _own_run(self, verdict: Verdict, outcome: Outcome) -> TrackerRun | None:
        """The run that is to go. Raises for one that is not runbridge's to take."""
        if isinstance(verdict, LoggedLive) or (isinstance(verdict, Continues) and verdict.run.foreign):
            outcome.point_to(verdict.run.listed)
            raise TerminalError(
                f"the run {verdict.run.id} was logged live, so `{self.options.command}` leaves it alone"
            )
        return self._whole(verdict.run, outcome) if isinstance(verdict, Continues | ReadOtherwise) else None

    def _only_on_the_tracker(self, mend: Mend, outcome: Outcome) -> list[Series]:
        """The points that would go, though the files neither have them nor show them as wrong."""
        review = mend.review
        found = [*review.unexplained.values(), *(series for _, series in review.doubtful)] if review else []
        if found:
            names = listed(sorted({series.key for series in found}), 3)
            outcome.needs_yes = True
            outcome.news = [f"{counted(count(found), 'point')} of {names} that the files lack will go with the run"]
        return found


class FolderRetract(_Undoing):
    def _act(self, disk: DiskRun, verdict: Verdict, outcome: Outcome) -> None:
        tracker = verdict.run if isinstance(verdict, Deleted) else self._own_run(verdict, outcome)
        if tracker is None or tracker.stored_state is None:
            outcome.skip("the run is not on the tracker; --exclude keeps it away")
            return
        outcome.point_to(tracker.listed)
        if tracker.deleted and RETRACTED_TAG in tracker.listed.tags:
            outcome.found_nothing_to_do()
            return
        if not tracker.deleted:
            self._only_on_the_tracker(self._examine(disk, tracker, thorough=True)[1], outcome)
        outcome.action = "retracted"
        if self.connection.writes:
            self._retract(disk, tracker)

    def _retract(self, disk: DiskRun, tracker: TrackerRun) -> None:
        listing, state = self._listing_of(tracker), tracker.state
        listing.outdate(state.locations[-1])
        self._discard_unfinished(tracker.listed)
        if not tracker.remembered:
            listing.sink.set_tags(tracker.listed, {RETRACTED_TAG: "yes"})
        if not tracker.deleted:
            listing.sink.delete(tracker.listed)
        self.connection.sent.remember(listing.collection, tracker.id, disk, state, is_retracted=True)


class FolderResend(_Undoing):
    def _act(self, disk: DiskRun, verdict: Verdict, outcome: Outcome) -> None:
        old = self._own_run(verdict, outcome)
        if old and old.id == outcome.run_id:  # an earlier attempt has made it
            self._update(disk, old, outcome)
        elif old is None:
            supersedes = verdict.supersedes if isinstance(verdict, New) else ()
            self._update(disk, TrackerRun.absent(self.listing.sink), outcome, supersedes=supersedes)
        else:
            self._replace(disk, old, outcome)

    def _replace(self, disk: DiskRun, old: TrackerRun, outcome: Outcome) -> None:
        sink, home = self.listing.sink, self._listing_of(old)
        if not sink.limits.replaces_runs:
            raise TerminalError("this tracker cannot replace a run; use `runbridge retract` first")
        if cause := sink.why_irreplaceable(old.run):
            raise TerminalError(f"the run {old.id} cannot be replaced: {cause}")
        old_diff, old_mend = self._examine(disk, old, thorough=True)
        gone = self._only_on_the_tracker(old_mend, outcome)
        entries = old_mend.entries + [TakenBack.now(_NOT_IN_THE_FILES, series, "") for series in gone]

        diff, mend = self._examine(disk, TrackerRun.absent(sink))
        plan = make_plan(diff, mend, self.request.began, False, disk.run.name if self.options.name else None)
        assert plan.update
        plan.marks |= replacement.successor_tags(old.run)
        plan.after.taken_back = len(entries)
        self._announce(disk, diff, plan, outcome)
        outcome.action, outcome.replaces = "updated", old.id
        outcome.points_taken_back = count(old_mend.going) + count(gone)
        # It stays where it lives, unless this call names a place.
        listing = self.listing if self.options.experiment or self.options.project else home
        outcome.collection = listing.collection
        outcome.remarks = [f"{'replaces' if self.connection.writes else 'would replace'} the run {old.id}"]
        if not self.connection.writes:
            return

        home.outdate(old.state.locations[-1])
        turns.take_turn(sink, old.run, {})
        self._discard_unfinished(old.run, search=True)
        sink.set_tags(old.run, {RESENDING_TAG: listing.collection})
        self._write(listing, diff, plan, outcome, None, beside=old.id)
        new, still_old = (
            sink.get_run(*place) for place in ((listing.collection, str(outcome.run_id)), (home.collection, old.id))
        )
        if new is None or still_old is None:
            raise TransientError("a run was deleted while it was being replaced")
        update = _edits_of_people(old_diff, diff, still_old, new, plan.update, bool(self.options.name))
        update.files = {taken_back.FILE_NAME: taken_back.as_file(entries)} if entries else {}
        sink.append(new, update, self._count_copied)
        curves = {name: series.step_key for name, series in old.every_curve(old_diff.disk).items()}
        sink.carry_over(Handover(still_old, new, curves, with_own=False))
        outcome.point_to(replacement.take_over(sink, still_old, new))
        outcome.losses = plan.losses
        listing.note_sent(disk, new.id)
        self.connection.note_replaced(still_old)
        self.connection.sent.remember(listing.collection, new.id, disk, plan.after)


def _edits_of_people(before: Diff, now: Diff, old: RemoteRun, new: RemoteRun, sent: Update, is_named: bool) -> Update:
    """`before` compares the files with the old run, and `now` with an empty one."""
    state, run = before.tracker.state, now.disk.run
    update = Update(sent.status, sent.started, sent.ended, step_keys=sent.step_keys)
    if not is_named and old.name != new.name and short(old.name) != state.name:
        update.name = old.name
    if old.description and description_digest(old.description) not in state.described:
        update.description = old.description
    if not state.group and not new.group and (old.collection == new.collection or now.limits.groups == "label"):
        update.group = old.group

    under_live_names = run.model_copy(update={"edits": Edits(live_names=True)})
    of_the_files = {
        *run.params,
        *before.fields.param_names.of.values(),
        *before.tracker.param_names(run.params).of.values(),
        *before.tracker.param_names(to_send(under_live_names, now.limits.typed_values).params).of.values(),
    }
    # Of a run with very many such params, the digests are too short to tell.
    chosen = [digest for digest in state.derived if len(digest) >= _TELLING_DIGITS]

    def of_people(stored: Mapping[str, Any]) -> dict[str, Any]:
        others = (key for key in stored if key not in of_the_files and not run.edits.drops(key))
        others = (key for key in others if not is_among(short(key), chosen))
        return {key: stored[key] for key in others if not key.startswith(OWN_PREFIX.rstrip("."))}

    fields = (old.description, old.group)  # a tracker may keep these as tags
    for key, value in of_people(old.tags).items():
        is_edited = key in now.fields.tags and key not in now.fields.given_tags
        if (
            (key not in new.tags or is_edited)
            and not is_among(short(key, value), state.tags)
            and (is_edited or value not in fields)
        ):
            update.tags[key] = value
    if not now.limits.tags_are_params:
        update.params = {key: value for key, value in of_people(old.params).items() if key not in new.params}
    return update
