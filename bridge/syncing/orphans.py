"""The runs on a tracker whose folders are gone."""

from __future__ import annotations

import os
import posixpath
import time
from collections.abc import Container, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from bridge.commands.results import Orphan
from bridge.identity.listing import Listing
from bridge.identity.state import State
from bridge.model.own_tags import PATH_TAG, RETIRED_TAG, STATUS_TAG, SUPERSEDED_TAG, location_of
from bridge.parsing.files import filesystem, is_url, parent_of, upwards
from bridge.scan.discovery import Discovery
from bridge.sinks import RemoteRun, Update
from bridge.support.digests import digest
from bridge.syncing import turns

_FOLDERS_MARKED, _DIGITS = 4, 5


def _mark_of(folder: str) -> str:
    return digest(os.stat(folder).st_ino, length=_DIGITS)


def mark_of_folders_above(path: str) -> str:
    """Digests of their inodes, for those on the same disk. One that still matches later shows the disk is mounted."""
    try:
        device = os.stat(path).st_dev
        above = islice(upwards(parent_of(path)), _FOLDERS_MARKED)
        return "".join(_mark_of(folder) for folder in above if os.stat(folder).st_dev == device)
    except (OSError, ValueError):
        return ""


class ListedOrphan(NamedTuple):
    run: RemoteRun
    state: State
    path: str

    def shown(self, tracker: str) -> Orphan:
        run, name = self.run, self.run.name or posixpath.basename(self.path)
        return Orphan(name=name, path=self.path, status=self.state.status, to=tracker, run_id=run.id, url=run.url)

    def is_dead(self, stale_after: float) -> bool:
        """Whether it is still called running, though it is stale, and its folder is surely not just out of sight."""
        last_sign = max(self.state.ended or 0, *(moment for _, moment in self.state.anchor), 0)
        return self.state.status == "running" and time.time() - last_sign > stale_after and self._was_removed()

    def _was_removed(self) -> bool:
        if is_url(self.path):
            return True
        try:
            level, folder = next(pair for pair in enumerate(upwards(parent_of(self.path))) if os.path.lexists(pair[1]))
            if self.state.above:
                return self.state.above[level * _DIGITS :][:_DIGITS] == _mark_of(folder)
            return level == 0 and bool(os.listdir(folder))  # the place of a disk that is not mounted is empty
        except OSError:
            return False


def orphans_in(
    listing: Listing, tops: Iterable[str], seen: Container[str | None], only_running: bool
) -> Iterator[ListedOrphan]:
    """Those that were sent from below `tops`. `seen` are the ids of the runs that this pass has found a folder for."""
    below = tuple(f"{top.rstrip('/')}/" for top in tops)
    for run in list(listing.by_id.values()):
        path, status = str(run.tags.get(PATH_TAG, "")), run.tags.get(STATUS_TAG, "running")
        if run.id in seen or run.deleted or (only_running and status != "running") or not path.startswith(below):
            continue
        state = listing.states.get(run.id)
        # The path of a recorded run is not its place, and neither is one that was redacted.
        is_its_place = state and not state.adopted and state.locations[-1] == location_of(path)
        if state and is_its_place and run.tags.keys().isdisjoint((SUPERSEDED_TAG, RETIRED_TAG)) and _is_gone(path):
            yield ListedOrphan(run, state, path)


def vanished_from(listing: Listing, found: Discovery, seen: Container[str | None]) -> Iterator[ListedOrphan]:
    """Those that were copied from a tracker which no longer lists them."""
    below, ids = tuple(f"{top}/" for top in found.live.covers), {run.id for run in found.live.runs}
    for run in list(listing.by_id.values()) if below else ():
        path, state = str(run.tags.get(PATH_TAG, "")), listing.states.get(run.id)
        is_current = not run.deleted and run.tags.keys().isdisjoint((SUPERSEDED_TAG, RETIRED_TAG))
        if (
            state
            and is_current
            and path.startswith(below)
            and run.id not in seen
            and posixpath.basename(path) not in ids
        ):
            yield ListedOrphan(run, state, path)


def _is_gone(path: str) -> bool:
    try:
        if is_url(path):
            system, inner = filesystem(path)
            system.info(inner)
        else:
            os.lstat(path)
    except FileNotFoundError:
        return True
    except OSError:
        return False
    return False


def mark_as_killed(listing: Listing, orphan: ListedOrphan) -> RemoteRun | None:
    """Returns the run, unless another sync has found its folder meanwhile."""
    sink, tracker = listing.sink, listing.current(orphan.run.id)
    if tracker is None or tracker.deleted or tracker.id != orphan.run.id or tracker.state != orphan.state:
        return None
    run, state = tracker.run, tracker.state
    # A tracker that draws charts by their steps' names must be told those with each write.
    curves = (
        sink.read_points(run, {name: "" for name in run.metric_keys if name[:1] != "_"})
        if sink.limits.chart_names
        else {}
    )
    ended, step_keys = max(state.anchor[-1][1], state.ended or 0), {name: one.step_key for name, one in curves.items()}
    turns.take_turn(sink, run, {})
    update = Update("killed", state.anchor[0][1], ended, step_keys=step_keys, tags={STATUS_TAG: "killed"})
    sink.append(run, update, lambda points: None)
    sink.set_tags(run, turns.mark(sink, is_writing=False) | state.model_copy(update={"status": "killed"}).as_tags())
    return run
