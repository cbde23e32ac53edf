"""The runs on a tracker that a recorded run may be. Its recorded id comes before all other evidence."""

from __future__ import annotations

from collections.abc import Container

from bridge.identity import rules
from bridge.identity.disk_run import DiskRun
from bridge.identity.listing import Listing
from bridge.identity.matching import merit_of
from bridge.identity.tracker_run import TrackerRun
from bridge.model.own_tags import SUPERSEDED_TAG


def sent_under_its_id(disk: DiskRun, listing: Listing, at_hand: list[TrackerRun]) -> list[TrackerRun]:
    """The runs that were sent from this recorded run. The one to continue comes first."""
    ids = {run_id for key in disk.recorded_keys for run_id in listing.ids_recorded_as(key)}
    known = {run.id: run for run in at_hand}
    ids |= {run.id for run in at_hand if not set(run.state.recorded).isdisjoint(disk.recorded)}
    found = (known.get(run_id) or listing.current(run_id) for run_id in sorted(ids))
    runs = {run.id: run for run in found if run and run.stored_state}.values()
    return sorted(runs, key=lambda run: (run.deleted, SUPERSEDED_TAG in run.listed.tags, run.state.created))


def sent_from_its_output(disk: DiskRun, listing: Listing, roots: Container[str]) -> TrackerRun | None:
    """A run that was sent from the training's output folder. Folders in this pass have been compared already."""
    if disk.run.recording and disk.run.recording.copied_from:
        location, key = disk.run.recording.copied_from
        there = listing.at(location) + listing.newly_at(location)
        if same := next((run for run in there if run.state.key == key), None):
            return same
    offers = []
    for run in map(listing.listed, sorted(listing.resembling(disk) if disk.history else ())):
        is_free = not run.state.recorded and run.state.locations[-1] not in roots and rules.can_be_superseded(run)
        if is_free and (merit := merit_of(disk, run, is_here=False)):
            offers.append((merit, run.id))
    taken = (run_id for _, run_id in sorted(offers, reverse=True) if listing.claim(run_id, disk.location))
    return next(map(listing.current, taken), None)


def there_under_its_own_id(disk: DiskRun, listing: Listing) -> TrackerRun | None:
    """The run with the recorded id: it was logged online, or sent by the tracker's own tool."""
    return next(filter(None, map(listing.current, own_ids(disk, listing.sink.name))), None)


def own_ids(disk: DiskRun, tracker: str | None) -> list[str]:
    """The ids that such a tracker, or any, has given the run: where it was read from, and where that had it from."""
    recordings = disk.run.recording.every if disk.run.recording else []
    pairs = (pair for one in recordings for pair in ((one.tracker, one.id), one.original) if pair)
    return [run_id for name, run_id in pairs if tracker in (name, None)]


def parent_there(disk: DiskRun, listing: Listing) -> str | None:
    """The id that its parent run has on this tracker."""
    recording = disk.run.recording
    if recording is None or recording.parent is None:
        return None
    ids = [*sorted(listing.ids_recorded_as(recording.parent.key)), *({recording.parent.id} & listing.by_id.keys())]
    return next((one for one in ids if one not in listing.by_id or not listing.by_id[one].deleted), None)


def has_sent(disk: DiskRun, listing: Listing) -> bool:
    """Whether this experiment or project has a run of these files."""
    by_id = any(map(listing.ids_recorded_as, disk.recorded_keys))
    return by_id or bool(listing.ids_at(disk.location)) or listing.has_run_from(disk.run.path)
