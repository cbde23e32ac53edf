"""Decides, for the whole tree at once, which runs were sent from somewhere else and have moved to a waiting folder."""

from __future__ import annotations

import bisect
import contextlib
import glob
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from bridge.compose.assembly import read_root
from bridge.errors import UsageError
from bridge.identity import rules
from bridge.identity.disk_run import DiskRun
from bridge.identity.listing import Listing
from bridge.identity.matching import Match, Merit, match, merit_of, one_to_one
from bridge.identity.state import former_paths
from bridge.identity.tracker_run import TrackerRun
from bridge.model.own_tags import PATH_TAG, location_of
from bridge.model.redaction import MASK, redacted_path
from bridge.parsing.files import is_url, parent_of, upwards
from bridge.scan.discovery import discover
from bridge.scan.roots import Root
from bridge.scan.walk import resolved

Offer = tuple[Merit, tuple[str, int], str]
"""Its merit, a location with the number of a run there, and the id of a run on the tracker."""
_MANY_CANDIDATES = 3
_NEAREST = 5


class _Holder(NamedTuple):
    """A run on disk that still has a tracker run's history, in the folder that it was sent from."""

    first_step: int
    reach: int
    marks: set[object]
    inner_paths: set[str]

    @classmethod
    def of(cls, disk: DiskRun) -> _Holder:
        return cls(disk.first_step or 0, disk.reach, disk.marks, disk.root.inner_paths)


class Folders:
    """Looks into the folder that a run was last sent from, which may lie outside the paths of this pass."""

    def __init__(self, roots: Sequence[Root]) -> None:
        self._roots = {location_of(root.path): root for root in roots if root.entries}
        self._recorded = {redacted_path(resolved(run.path)) for root in roots for run in root.recorded}
        self._buckets = {_bucket(root.path) for root in roots}
        self._holders: dict[str, list[_Holder]] = {}
        self._lock = threading.Lock()

    def __contains__(self, location: object) -> bool:
        return location in self._roots

    def runs_near(self, disk: DiskRun) -> list[DiskRun]:
        """The runs of the tree's folders that lie beside or within this one's, of a few that are nearest by name."""
        own = disk.root.path
        near = sorted(root.path for root in self._roots.values() if root.path.startswith(f"{parent_of(own)}/"))
        at = bisect.bisect_left(near, own)
        roots = [self._roots[location_of(path)] for path in near[max(at - _NEAREST, 0) : at + _NEAREST] if path != own]
        return [DiskRun(run, root) for root in roots for run in read_root(root).runs if not run.error]

    def has_recorded(self, tracker: TrackerRun) -> bool:
        """Whether the run was sent from a store in this tree. Then the tree has shown which folder is its output."""
        return tracker.listed.tags.get(PATH_TAG) in self._recorded

    def holders_of(self, tracker: TrackerRun) -> list[_Holder]:
        """Empty where its folder is gone, cannot be seen, or holds another training now."""
        key = f"{tracker.sink.address} {tracker.listed.collection} {tracker.id}"
        with self._lock:
            if key not in self._holders:
                root = self._root_of(tracker)
                runs = [DiskRun(run, root) for run in read_root(root).runs] if root else []
                self._holders[key] = [_Holder.of(disk) for disk in runs if match(disk, tracker) >= Match.AGREES]
        return self._holders[key]

    def _root_of(self, tracker: TrackerRun) -> Root | None:
        location, path = tracker.state.locations[-1], str(tracker.listed.tags.get(PATH_TAG, ""))
        if location in self._roots:
            return self._roots[location]
        if wider := _root_with_the_part(path, (self._roots.get(location_of(above)) for above in upwards(path))):
            return wider
        if is_url(path):  # a tag never makes runbridge contact a host that the user did not name
            paths = [path] if _bucket(path) in self._buckets else []
        else:  # the tag is redacted
            paths = glob.glob("*".join(map(glob.escape, re.split(f"{re.escape(MASK)}|\ufffd", path))))
        with contextlib.suppress(UsageError):
            roots = discover(paths, with_stores=False).roots
            return next(
                (root for root in roots if location_of(root.path) == location), _root_with_the_part(path, roots)
            )
        return None


def _root_with_the_part(path: str, roots: Iterable[Root | None]) -> Root | None:
    """What was a run of its own may now be a part of a larger one. It has not moved."""
    return next((root for root in roots if root and path in root.inner_paths), None)


def _bucket(path: str) -> str | None:
    found = re.match(r"\w+://[^/]*", path)
    return found[0] if found else None


def offers(disks: Sequence[DiskRun], candidates: Iterable[str], listing: Listing, folders: Folders) -> Iterator[Offer]:
    """The ways in which one folder's runs could continue runs that have left their own."""
    trackers = list(map(listing.listed, sorted(candidates)))
    if len(trackers) > _MANY_CANDIDATES:  # cheaper than comparing each, and cached for the other folders
        trackers = [tracker for tracker in trackers if not all(stays(tracker, disk, folders) for disk in disks)]
    for tracker in trackers:
        paths = [str(tracker.listed.tags.get(PATH_TAG, "")), *former_paths(tracker.listed)]
        for number, disk in enumerate(disks):
            merit = merit_of(disk, tracker, is_here=False)
            if merit and not stays(tracker, disk, folders):
                alike = max(rules.likeness(disk.run.path, path) for path in paths)
                yield (not tracker.deleted, alike, merit), (disk.location, number), tracker.id


def stays(tracker: TrackerRun, disk: DiskRun, folders: Folders) -> bool:
    """Two folders that both hold a history are two trainings, unless they are one folder or parts of one run."""
    return folders.has_recorded(tracker) or any(
        holder.marks.isdisjoint(disk.marks) and not _is_part(disk, holder, tracker)
        for holder in folders.holders_of(tracker)
    )


def _is_part(disk: DiskRun, holder: _Holder, tracker: TrackerRun) -> bool:
    """PATH may name just one of a run's files, or just the folder that a resume wrote."""
    later = holder.first_step < (disk.first_step or 0) and holder.reach < disk.reach <= tracker.state.reach
    return later or disk.root.path in holder.inner_paths


class Moves:
    """The best offers, one to one."""

    def __init__(self, every_offer: Iterable[Offer] = ()) -> None:
        chosen = one_to_one(sorted(every_offer, key=lambda offer: offer[1:]))
        self.run_ids = set(chosen.values())
        self.into: dict[str, list[str]] = defaultdict(list)
        """For a location, the runs that have moved there."""
        for (location, _), run_id in chosen.items():
            self.into[location].append(run_id)
