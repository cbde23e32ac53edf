"""Decides, for the whole tree at once, which folders continue runs that were sent from somewhere else."""

from __future__ import annotations

import re
from typing import Any

from bridge.errors import UsageError
from bridge.parsing.files import is_url
from bridge.reading.assembly import read_root
from bridge.reading.discovery import Root, discover
from bridge.syncing.counterpart import Counterpart
from bridge.syncing.elsewhere import likeness
from bridge.syncing.local import Local
from bridge.syncing.matching import Match, match
from bridge.syncing.pairing import pair_up
from bridge.syncing.plan import former_paths
from bridge.syncing.state import PATH_TAG, location_of
from bridge.syncing.target import Target

Offer = tuple[tuple[Any, ...], tuple[str, int], str]
"""Its merit, a root's path with the number of a run there, and the id of a run on the tracker."""


class Folders:
    """Looks into other folders, to see whether a run is still there."""

    def __init__(self, roots: list[Root]) -> None:
        self._roots = {root.path: root for root in roots}
        self._buckets = {_bucket(root.path) for root in roots}

    def runs_in(self, path: str) -> list[Local]:
        root = self._roots.get(path)
        # A tag never makes runbridge contact a host that the user did not name.
        if root is None and path and (not is_url(path) or _bucket(path) in self._buckets):
            try:
                root = next((root for root in discover([path]).roots if root.path == path), None)
            except UsageError:
                root = None
        return [Local(run) for run in read_root(root).runs if not run.error] if root else []


def _bucket(path: str) -> str | None:
    found = re.match(r"\w+://[^/]*", path)
    return found[0] if found else None


class Moves:
    """For one tracker and one collection."""

    def __init__(self, target: Target, collection: str, folders: Folders) -> None:
        self._target, self._collection, self._folders = target, collection, folders
        self._stays: dict[tuple[str, str], bool] = {}

    def offers(self, locals_: list[Local], candidates: set[str]) -> list[Offer]:
        listing, found = self._target.listing(self._collection), []
        for run_id in sorted(candidates - self._target.claimed):
            self._target.check_stop()
            other = Counterpart(self._target.sink, listing.by_id[run_id])
            paths = [str(other.listed.tags.get(PATH_TAG, "")), *former_paths(other.listed.tags)]
            for number, local in enumerate(locals_):
                pair = pair_up(local, other)
                if pair and not any(self._holds(path, other) for path in paths if path != local.run.path):
                    alike = max(likeness(local.run.path, path) for path in paths)
                    found.append(((pair.merit[0], alike, *pair.merit[1:]), (local.run.path, number), run_id))
        return found

    def _holds(self, path: str, other: Counterpart) -> bool:
        if (path, other.id) not in self._stays:
            listing, state = self._target.listing(self._collection), other.state
            current = state is not None and state.locations[-1:] == [location_of(path)]
            # At a former location, a like history may by now have a run of its own.
            looked_at = current or not listing.by_location.get(location_of(path))
            runs = self._folders.runs_in(path) if looked_at else []
            self._stays[path, other.id] = any(match(local, other) >= Match.AGREES for local in runs)
        return self._stays[path, other.id]
