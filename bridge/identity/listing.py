"""The runs of one experiment or project, as they were when a pass began."""

from __future__ import annotations

import contextlib
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from bridge.errors import TerminalError
from bridge.identity.disk_run import DiskRun, beginnings_of
from bridge.identity.index import Index
from bridge.identity.state import State, state_of, this_machine
from bridge.identity.tracker_run import TrackerRun
from bridge.model.own_tags import (
    LOCATION_TAG,
    PATH_TAG,
    REPLACES_TAG,
    RETIRED_TAG,
    STATE_TAG,
    SUPERSEDED_TAG,
    UNFINISHED_TAG,
)
from bridge.parsing.files import marks_on_disk, upwards
from bridge.sinks import RemoteRun, Sink


class Listing:
    """A run that was replaced stands for its successor here, and one that is not yet whole does not count."""

    def __init__(
        self, sink: Sink, collection: str, runs: Iterable[RemoteRun], remembered: Iterable[RemoteRun], volatile: bool
    ) -> None:
        """`remembered` runs were sent earlier and are no longer listed. `volatile`: others may write meanwhile."""
        self.sink, self.collection, self._volatile = sink, collection, volatile
        self._remembered = {run.id: run for run in remembered}
        self.by_id = self._remembered | {run.id: run for run in runs}
        self._hidden = {run.id for run in self.by_id.values() if self._is_hidden(run)}
        self._by_location: dict[str, list[RemoteRun]] = defaultdict(list)
        for run in self.by_id.values():
            self._by_location[run.tags.get(LOCATION_TAG, "")].append(run)
        self._unlisted: dict[str, set[str]] = defaultdict(set)
        self._written: set[str] = set()
        self._id_of_recorded: dict[str, str] = {}
        self._begun_in_this_pass: dict[str, set[str]] = defaultdict(set)
        self._claimed: dict[str, str] = {}
        self._strangers: dict[tuple[str, ...], list[RemoteRun]] = {}
        self._elsewhere: dict[tuple[str, ...], list[RemoteRun]] = {}
        self._lock = threading.RLock()

    def _is_hidden(self, run: RemoteRun) -> bool:
        if RETIRED_TAG in run.tags:
            return run.tags[RETIRED_TAG] == self.collection and run.tags.get(SUPERSEDED_TAG) in self.by_id
        return UNFINISHED_TAG in run.tags and (run.deleted or not self._has_taken_over(run))

    def predecessor(self, unfinished: RemoteRun) -> RemoteRun | None:
        return self.sink.get_run(str(unfinished.tags[UNFINISHED_TAG]), str(unfinished.tags.get(REPLACES_TAG)))

    def _has_taken_over(self, unfinished: RemoteRun) -> bool:
        """The one write that decides it is the one that retires the old run."""
        old = self.predecessor(unfinished)
        return old is not None and RETIRED_TAG in old.tags and old.tags.get(SUPERSEDED_TAG) == unfinished.id

    def unfinished_successors(self, run: RemoteRun, search: bool) -> list[RemoteRun]:
        """The runs that were begun to replace this one, as they are now."""
        location = str(run.tags.get(LOCATION_TAG))
        seen = [*map(self.by_id.__getitem__, self._hidden), *(self.search(location) if search else ())]
        begun = (one for one in seen if UNFINISHED_TAG in one.tags and not one.deleted)
        ids = {one.id for one in begun if one.tags.get(REPLACES_TAG) == run.id}
        found = (self.sink.get_run(self.collection, run_id) for run_id in sorted(ids))
        return [one for one in found if one and not one.deleted and UNFINISHED_TAG in one.tags]

    def has_replaced_a_run(self, run_id: str) -> bool:
        return any(self.by_id[one].tags.get(SUPERSEDED_TAG) == run_id for one in self._hidden)

    def outdate(self, location: str) -> None:
        """Has `at` read that location anew. Call it before a write, whose effect is unknown if it fails."""
        self._written.add(location)

    def listed(self, run_id: str) -> TrackerRun:
        return TrackerRun(self.sink, self.by_id[run_id], remembered=run_id in self._remembered)

    def expect(self, location: str, run_id: str) -> None:
        """Notes that there is a run with this id, though a listing may not show it yet."""
        self._unlisted[location].add(run_id)

    def current(self, run_id: str) -> TrackerRun | None:
        if run := self.sink.get_run(self.collection, run_id):
            return self._standing_for(run)
        if run_id in self.by_id and self.sink.limits.key_is_id:  # deleted, even if a late listing still has it
            return TrackerRun(self.sink, replace(self.by_id[run_id], deleted=True), remembered=True)
        return None

    def _standing_for(self, run: RemoteRun) -> TrackerRun | None:
        if RETIRED_TAG not in run.tags:
            is_whole = UNFINISHED_TAG not in run.tags or self._has_taken_over(run)
            return TrackerRun(self.sink, run, whole=True) if is_whole else None
        successor = self.sink.get_run(str(run.tags[RETIRED_TAG]), str(run.tags.get(SUPERSEDED_TAG)))
        if successor is None:
            return TrackerRun(self.sink, replace(run, deleted=True), whole=True)
        return self._standing_for(successor) if STATE_TAG in successor.tags else None

    def listed_at(self, location: str) -> list[RemoteRun]:
        return self._by_location.get(location, [])

    def ids_at(self, location: str) -> set[str]:
        listed = {run.id for run in self.listed_at(location) if STATE_TAG in run.tags}
        return (listed - self._hidden) | self._unlisted.get(location, set())

    def search(self, location: str) -> list[RemoteRun]:
        """Some servers ignore a filter, so it is applied again here."""
        return [run for run in self.sink.find_runs(self.collection, location) if _is_at(run, location)]

    def at(self, location: str) -> list[TrackerRun]:
        """runbridge's runs at a location that are known of, as they are now."""
        is_outdated = self._volatile or location in self._written
        runs = (
            self.current(run_id) if is_outdated or self._needs_a_look(run_id) else self.listed(run_id)
            for run_id in sorted(self.ids_at(location))
        )
        return list({run.id: run for run in runs if run and _is_at(run.listed, location)}.values())

    def _needs_a_look(self, run_id: str) -> bool:
        return run_id in self._remembered or run_id not in self.by_id or RETIRED_TAG in self.by_id[run_id].tags

    def newly_at(self, location: str) -> list[TrackerRun]:
        """Those that were made or moved there since the listing."""
        if not self._volatile and location not in self._written:
            return []
        # A search may be minutes behind. It only gives ids, and each run is asked for by its own.
        found = {run.id for run in self.search(location) if not self._is_hidden(run)} - self.ids_at(location)
        self._unlisted[location] |= found
        return [run for run in map(self.current, sorted(found)) if run and _is_at(run.listed, location)]

    def under_its_keys(self, disk: DiskRun) -> Iterator[TrackerRun]:
        """Where a run's id follows from its files: the runs there that no listing shows yet."""
        for key in disk.possible_keys() if self.sink.limits.key_is_id else ():
            if key not in self.by_id:
                if (run := self.current(key)) is None:
                    return
                if _is_at(run.listed, disk.location):
                    self.expect(disk.location, run.id)
                    yield run

    def strangers(self, params: tuple[str, ...]) -> list[TrackerRun]:
        """The runs that are neither deleted nor runbridge's. Of their params, only these are read."""
        with self._lock:
            if params not in self._strangers:
                runs = self.sink.find_runs(self.collection, params=params)
                self._strangers[params] = list(filter(_is_a_stranger, runs))
        return [TrackerRun(self.sink, run) for run in self._strangers[params]]

    def strangers_elsewhere(self, params: tuple[str, ...]) -> list[TrackerRun]:
        """The same for other experiments or projects. It is asked once, even if that fails."""
        with self._lock:
            if params not in self._elsewhere:
                self._elsewhere[params] = []
                if hasattr(self.sink, "find_elsewhere"):
                    runs = self.sink.find_elsewhere(self.collection, params)
                    self._elsewhere[params] = list(filter(_is_a_stranger, runs))
        return [TrackerRun(self.sink, run) for run in self._elsewhere[params]]

    def resembling(self, disk: DiskRun) -> set[str]:
        with self._lock:
            index = self._index
        return set(index.candidates(disk))

    def ids_recorded_as(self, key: str) -> set[str]:
        """The runs that are known to have been sent from this recorded run, alone or with its output folder."""
        with self._lock:
            return {*self._by_recorded_key.get(key, ()), *filter(None, [self._id_of_recorded.get(key)])}

    def may_have(self, disk: DiskRun) -> bool:
        by_id = any(map(self.ids_recorded_as, disk.recorded_keys))
        copied_from = disk.run.recording and disk.run.recording.copied_from
        at_a_place = self.ids_at(disk.location) or (copied_from and self.ids_at(copied_from[0]))
        return by_id or bool(at_a_place or self.ids_begun_like(disk) or self.resembling(disk))

    def ids_begun_like(self, disk: DiskRun) -> set[str]:
        """The runs whose first point has the wall time that this one's has."""
        with self._lock:
            indexes = self._by_beginning, self._begun_in_this_pass
            return {run_id for index in indexes for mark in disk.beginnings for run_id in index.get(mark, ())}

    def note_sent(self, disk: DiskRun, run_id: str) -> None:
        with self._lock:
            self._id_of_recorded |= dict.fromkeys(disk.recorded, run_id)
            for mark in disk.beginnings:
                self._begun_in_this_pass[mark].add(run_id)

    def claim(self, run_id: str, location: str) -> bool:
        """Reserves the run for the recorded run at `location`. False where another has done so in this pass."""
        return self._claimed.setdefault(run_id, location) == location

    def has_run_from(self, path: str) -> bool:
        """Whether one was sent from that path, or from below it."""
        with self._lock:
            return path in self._folders

    @cached_property
    def _folders(self) -> set[str]:
        return {folder for run in self.by_id.values() for folder in upwards(str(run.tags.get(PATH_TAG, "")))}

    @cached_property
    def _by_recorded_key(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for run_id, state in self.states.items():
            for key in state.recorded:
                found[key].append(run_id)
        return found

    @cached_property
    def _by_beginning(self) -> dict[str, set[str]]:
        found = defaultdict(set)
        for run_id, state in self.states.items():
            for mark in beginnings_of(state.first_logged):
                found[mark].add(run_id)
        return found

    def under_other_mounts(self, disk: DiskRun) -> set[str]:
        """The runs that were sent from this very folder by another path."""
        with self._lock:
            by_mark = self._by_mark
        return {run_id for mark in disk.marks for run_id in by_mark.get(mark, ())}

    @cached_property
    def states(self) -> dict[str, State]:
        states = {}
        for run in (run for run in self.by_id.values() if run.id not in self._hidden):
            with contextlib.suppress(TerminalError):  # a damaged state fails its own folder, and no other
                states[run.id] = state_of(run)
        return {run_id: state for run_id, state in states.items() if state}

    @cached_property
    def _index(self) -> Index:
        return Index(self.states, self.listed)

    @cached_property
    def _by_mark(self) -> dict[object, list[str]]:
        by_mark, machine = defaultdict(list), this_machine()
        # Looking at another machine's paths could wake an automounter, or hang on a share that is down.
        for run_id in (run_id for run_id, state in self.states.items() if state.machine == machine):
            for mark in marks_on_disk(str(self.by_id[run_id].tags.get(PATH_TAG, ""))):
                by_mark[mark].append(run_id)
        return by_mark


def _is_a_stranger(run: RemoteRun) -> bool:
    return STATE_TAG not in run.tags and not run.deleted


def _is_at(run: RemoteRun, location: str) -> bool:
    return STATE_TAG in run.tags and run.tags.get(LOCATION_TAG) == location
