"""The one decision: which run on the tracker does each run in a folder continue?"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import product

from bridge.errors import SinkError, TerminalError
from bridge.identity import recorded, rules
from bridge.identity.disk_run import DiskRun
from bridge.identity.listing import Listing
from bridge.identity.matching import Match, Merit, match, merit_of, one_to_one
from bridge.identity.moves import Folders, Moves, stays
from bridge.identity.state import Reader
from bridge.identity.tracker_run import TrackerRun
from bridge.model.own_tags import PATH_TAG, RETRACTED_TAG, SUPERSEDED_TAG, location_of
from bridge.model.points import overlap


@dataclass(frozen=True)
class New:
    """The tracker does not have this training."""

    supersedes: Sequence[TrackerRun] = ()
    logged_elsewhere: TrackerRun | None = None
    """The framework's own logger sent it to another experiment or project."""


@dataclass(frozen=True)
class Continues:
    run: TrackerRun
    """It may lie in another experiment or project."""
    moved: bool = False
    """It was last sent from another folder."""
    supersedes: Sequence[TrackerRun] = ()
    twins: Sequence[TrackerRun] = ()
    """Other runs of this folder with the same history, which should not exist."""
    is_a_copy: bool = False
    """The run's own folder is another, which still has it."""


@dataclass(frozen=True)
class ReadOtherwise:
    """The run was sent from these very files, in which today's reader finds other values. One of the two is wrong."""

    run: TrackerRun


@dataclass(frozen=True)
class Deleted:
    run: TrackerRun


@dataclass(frozen=True)
class LoggedLive:
    """The framework's own logger sent it, or the tracker has it under its recorded id."""

    run: TrackerRun


@dataclass(frozen=True)
class Wait:
    """Runs may have moved here or away, which only the whole tree shows. Ask again with `Request.moves`."""

    candidates: frozenset[str]


Verdict = New | Continues | ReadOtherwise | Deleted | LoggedLive | Wait


@dataclass(frozen=True)
class Request:
    began: float
    """When this sync began."""
    folders: Folders
    """All the roots in the tree."""
    moves: Moves | None = None
    """None until the whole tree has been seen."""
    force: bool = False
    """Send a run again that was deleted or logged live."""
    run_id: str | None = None
    resends: bool = False
    """Pass over every deleted run, even a retracted one."""
    others: Callable[[DiskRun], Iterable[Listing]] | None = None
    """Gives the other collections that may have a run. None where the user asks for a copy in this one."""


def resolve(disks: Sequence[DiskRun], listing: Listing, request: Request) -> list[Verdict]:
    """A verdict for each run of one folder, the oldest first. Where one has to wait, all do."""
    if request.run_id:
        return [_named_by_user(disks[0], request.run_id, listing, request.force)]
    if disks[0].is_only_recorded:
        return [_of_recorded(disk, listing, request) for disk in disks]
    folder = _Folder(disks, listing, request)
    if request.moves is None and (wait := folder.reason_to_wait()):
        return [wait] * len(disks)
    return [folder.verdict(disk) for disk in disks]


def _named_by_user(disk: DiskRun, run_id: str, listing: Listing, force: bool) -> Continues:
    tracker = listing.current(run_id)
    if tracker is None or tracker.deleted:
        raise TerminalError(f"there is no run {run_id}, or it is deleted")
    conflicts = overlap(disk.identifying, tracker.points(disk, disk.identifying), disk.run.abandoned).conflicts
    if len(conflicts) and not force:
        raise TerminalError(
            f"the run {run_id} has other values at step {conflicts[0]}, so it is another training; "
            "--force adds the points all the same"
        )
    return Continues(tracker, moved=True)


def _of_recorded(disk: DiskRun, listing: Listing, request: Request) -> Verdict:
    """A recorded run without an output folder is known by its id, so it never moves and never waits."""
    found = recorded.sent_under_its_id(disk, listing, listing.at(disk.location))
    if not found or found[0].deleted:
        found = recorded.sent_under_its_id(disk, listing, found + listing.newly_at(disk.location))
    found = found or list(listing.under_its_keys(disk))
    if found and not found[0].deleted:
        twins = [run for run in found[1:] if rules.can_be_superseded(run) and run.state.key == found[0].state.key]
        return Continues(found[0], twins=twins)
    if found and _stays_away(found[-1], request):
        return Deleted(found[-1])
    sent = recorded.sent_from_its_output(disk, listing, request.folders)
    if sent and (not sent.deleted or _stays_away(sent, request)):
        return Deleted(sent) if sent.deleted else Continues(sent)
    return _already_there(disk, listing, request) or _in_another_collection(disk, request) or New()


def _stays_away(deleted: TrackerRun, request: Request) -> bool:
    return not request.resends and (not request.force or RETRACTED_TAG in deleted.listed.tags)


def _already_there(disk: DiskRun, listing: Listing, request: Request) -> Deleted | LoggedLive | None:
    if request.force and not any(map(listing.has_replaced_a_run, recorded.own_ids(disk, listing.sink.name))):
        return None
    there = recorded.there_under_its_own_id(disk, listing)
    if there is None or (there.deleted and request.resends):
        return None
    return Deleted(there) if there.deleted else LoggedLive(there)


def _logged_live(disk: DiskRun, strangers: list[TrackerRun]) -> TrackerRun | None:
    return next((one for one in strangers if rules.was_logged_live(disk, one)), None)


def _as_a_copy(disk: DiskRun, listing: Listing, request: Request) -> Continues | Deleted | None:
    runs = [run for run in map(listing.current, sorted(listing.ids_begun_like(disk))) if run]
    for run in sorted(runs, key=lambda run: run.deleted):
        is_of_another_folder = run.state.locations[-1] != disk.location
        if is_of_another_folder and not rules.has_another_recorded_id(disk, run) and rules.is_a_copy(disk, run):
            if not run.deleted:
                return Continues(run, is_a_copy=True)
            if _stays_away(run, request):
                return Deleted(run)
    return None


def _in_another_collection(disk: DiskRun, request: Request, may_have_moved: bool = True) -> Continues | Deleted | None:
    """There only a recorded id or agreeing values count, never the path alone."""
    verdicts: list[Continues | Deleted] = []
    for listing in request.others(disk) if request.others else ():
        run = next(iter(recorded.sent_under_its_id(disk, listing, [])), None)
        if disk.is_only_recorded:
            run = run or recorded.sent_from_its_output(disk, listing, request.folders)
        else:
            run = run or _agreeing_in(listing, disk, request, may_have_moved)
        if run and not run.deleted:
            return Continues(run, moved=not disk.is_only_recorded)
        if verdict := Deleted(run) if run and _stays_away(run, request) else _as_a_copy(disk, listing, request):
            verdicts.append(verdict)
    return min(verdicts, key=lambda verdict: verdict.run.deleted, default=None)


def _agreeing_in(listing: Listing, disk: DiskRun, request: Request, may_have_moved: bool) -> TrackerRun | None:
    offers = []
    for run in map(
        listing.listed, sorted((listing.ids_at(disk.location) | listing.resembling(disk)) & listing.by_id.keys())
    ):
        is_from_here = run.state.locations[-1] == disk.location
        merit = merit_of(disk, run, is_here=False)
        if merit and (is_from_here or (may_have_moved and not stays(run, disk, request.folders))):
            alike = rules.likeness(disk.run.path, str(run.listed.tags.get(PATH_TAG, "")))
            offers.append(((not run.deleted, alike, merit), run.id))
    claimant = f"{disk.location} {disk.run.name}"
    taken = (run_id for _, run_id in sorted(offers, reverse=True) if listing.claim(run_id, claimant))
    return next(map(listing.current, taken), None)


class _Folder:
    """The tracker's runs that one folder may continue, paired with the folder's runs."""

    def __init__(self, disks: Sequence[DiskRun], listing: Listing, request: Request) -> None:
        self.disks, self.listing, self.request = disks, listing, request
        self.location, moves = disks[0].location, request.moves or Moves()
        self.moved = moves.run_ids
        """The ids of the runs that have moved, anywhere in the tree."""
        self.own = listing.at(self.location)
        """Sent from this folder."""
        inner = {location_of(path) for path in disks[0].root.inner_paths}
        self.parts = self.fetch(
            {one for place in inner if place not in request.folders for one in listing.ids_at(place)}
        )
        """Sent from folders that now count as part of this one."""
        self.by_recorded_id: dict[DiskRun, list[TrackerRun]] = {}
        """Sent under the ids that a tracker gave this folder's runs."""
        self.pairs = self.paired(self.own + self.parts)
        if unsure := self.unsure():
            found = listing.newly_at(self.location) + [run for disk in unsure for run in listing.under_its_keys(disk)]
            unlisted = {run.id: run for run in found}
            self.own += [unlisted[run_id] for run_id in sorted(unlisted.keys() - {run.id for run in self.own})]
            self.own += self.fetch(listing.under_other_mounts(disks[0]))
            moved_here = self.fetch(set(moves.into.get(self.location, ())))
            self.pairs = self.paired(self.own + self.parts + moved_here)
        taken = set(self.pairs.values())
        self.spare = [run for run in self.own + self.parts if run not in taken]
        """Those that no run on disk continues."""

    def fetch(self, ids: set[str]) -> list[TrackerRun]:
        """Reads those runs anew, except the ones in `own`."""
        known = {run.id for run in self.own}
        return [run for run in map(self.listing.current, sorted(ids - known)) if run and run.id not in known]

    def paired(self, trackers: list[TrackerRun]) -> dict[DiskRun, TrackerRun]:
        """Digests settle most runs. Only the rest are read back."""
        self.by_recorded_id = {one: recorded.sent_under_its_id(one, self.listing, trackers) for one in self.disks}
        pairs = {disk: runs[0] for disk, runs in self.by_recorded_id.items() if self.is_known_by_id(disk)}
        for by_digest in (True, False):
            pairs |= one_to_one(
                (merit, disk, tracker)
                for disk, tracker in self.open_pairs(pairs, trackers)
                if not by_digest or (not tracker.deleted and rules.holds_all_that_was_sent(disk, tracker))
                if (merit := self.merit(disk, tracker)) and not self.has_given_way(disk, tracker, trackers)
            )
        return pairs

    def open_pairs(
        self, pairs: dict[DiskRun, TrackerRun], trackers: list[TrackerRun]
    ) -> Iterable[tuple[DiskRun, TrackerRun]]:
        taken = set(pairs.values())
        return product(
            (disk for disk in self.disks if disk not in pairs), (run for run in trackers if run not in taken)
        )

    def has_given_way(self, disk: DiskRun, tracker: TrackerRun, trackers: list[TrackerRun]) -> bool:
        """Whether `tracker` was superseded by a run that `disk` continues, even a deleted one."""
        successors = (one for one in trackers if one.id == tracker.listed.tags.get(SUPERSEDED_TAG))
        return any(disk.reach >= one.state.reach and match(disk, one) >= Match.AGREES for one in successors)

    def merit(self, disk: DiskRun, tracker: TrackerRun) -> Merit | None:
        # Deleting a part that had no curves does not delete the whole training.
        if tracker in self.parts and tracker.deleted and tracker.state.last_step is None:
            return None
        return merit_of(disk, tracker, is_here=tracker.id not in self.moved)

    def unsure(self) -> list[DiskRun]:
        """The runs that a moved run might suit better than what they have."""
        sure = [
            disk
            for disk, run in self.pairs.items()
            if self.is_known_by_id(disk) or (not run.deleted and match(disk, run) >= Match.AGREES)
        ]
        return [disk for disk in self.disks if disk not in sure]

    def is_known_by_id(self, disk: DiskRun) -> bool:
        return any(not run.deleted for run in self.by_recorded_id[disk])

    def reason_to_wait(self) -> Wait | None:
        unsure, known = self.unsure(), {run.id for run in self.own + self.parts}
        candidates = frozenset(one for disk in unsure for one in self.listing.resembling(disk)) - known
        # A run that merely fits here may turn out to have moved to another folder.
        fitting = any(match(disk, self.pairs[disk]) is Match.FITS for disk in unsure if disk in self.pairs)
        return Wait(candidates) if candidates or fitting else None

    def verdict(self, disk: DiskRun) -> Verdict:
        listing, request = self.listing, self.request
        if self.is_known_by_id(disk):
            had_no_folder = self.pairs[disk].state.locations[-1] in disk.recorded_keys
            return Continues(self.pairs[disk], had_no_folder, self.other_halves(disk))
        tracker = self.pairs.get(disk) or next(iter(self.by_recorded_id[disk]), None)
        if tracker and not tracker.deleted:
            superseded = self.superseded_by(disk, tracker.state.created)
            return Continues(tracker, tracker not in self.own, superseded, self.twins_of(disk))
        if tracker and _stays_away(tracker, request):
            return Deleted(tracker)
        found = self.from_the_same_files(disk) or _already_there(disk, listing, request)
        found = found or _as_a_copy(disk, listing, request)
        # A folder whose own run was deleted is not where another one has moved to.
        if found := found or _in_another_collection(disk, request, may_have_moved=tracker is None):
            return found
        elsewhere = None
        if (
            not request.force
            and listing.sink.name in disk.run.own_logger.logged_to
            and (params := tuple(disk.run.own_logger.logged_under))
        ):
            if live := _logged_live(disk, listing.strangers(params)):
                return LoggedLive(live)
            with contextlib.suppress(SinkError):  # other people's experiments may be closed to this login
                elsewhere = _logged_live(disk, listing.strangers_elsewhere(params))
        if elsewhere and request.others:
            return LoggedLive(elsewhere)
        return New(self.superseded_by(disk, request.began), elsewhere)

    def from_the_same_files(self, disk: DiskRun) -> Verdict | None:
        """For a folder's only run, which suits none on the tracker."""
        runs = [run for run in self.spare if len(self.disks) == 1 and rules.was_sent_from_these_very_files(disk, run)]
        run = max(runs, key=lambda run: (not run.deleted, run.state.points), default=None)
        if run is None or run.deleted:
            return Deleted(run) if run and _stays_away(run, self.request) else None
        only_settings_differ = not disk.history or not run.state.points or rules.has_its_values_elsewhere(disk, run)
        return Continues(run) if only_settings_differ else ReadOtherwise(run)

    def other_halves(self, disk: DiskRun) -> list[TrackerRun]:
        """Runs that were sent from the output folder or the recording alone, before the two were seen to be one."""
        halves = [*self.by_recorded_id[disk][1:], *(run for run in self.spare if self.merit(disk, run))]
        return [run for run in dict.fromkeys(halves) if rules.can_be_superseded(run)]

    def superseded_by(self, disk: DiskRun, created: float) -> list[TrackerRun]:
        """The runs that `disk` replaces: its own former parts, and earlier trainings, even if checkpoints remain."""
        position = self.disks.index(disk)
        staying = {
            run
            for number, one in enumerate(self.disks)
            if (run := self.pairs.get(one)) and (number >= position or not rules.was_overwritten(one, run))
        }
        overwritten = [
            run
            for run in self.own
            if run not in staying and rules.was_sent_from_this_machine(run) and rules.was_created_before(created, run)
            if not run.state.recorded  # its tracker's recording outlasts the folder
        ]
        pieces = self.spare if self.pairs.get(disk) in self.parts else self.parts
        spare = filter(rules.can_be_superseded, self.spare)
        parts = [run for run in spare if (run in pieces and match(disk, run)) or self.was_split_off(disk, run)]
        return [run for run in dict.fromkeys(overwritten + parts) if rules.can_be_superseded(run)]

    def was_split_off(self, disk: DiskRun, tracker: TrackerRun) -> bool:
        """Another reader made a run of some of this one's files."""
        if tracker.reader is Reader.SAME or tracker.id in self.moved:
            return False
        return match(disk, tracker) >= Match.AGREES or rules.holds_it_as_a_part(disk, tracker)

    def twins_of(self, disk: DiskRun) -> list[TrackerRun]:
        spare = (run for run in self.spare if run in self.own and rules.can_be_superseded(run))
        alike = (run for run in spare if rules.holds_all_that_was_sent(disk, run))
        return [run for run in alike if match(disk, run) and not rules.a_setting_differs(disk, run)]
