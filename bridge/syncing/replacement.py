"""Lets a new run take an old one's place, in the order that makes a kill at any moment harmless.

1. The new run names the old one from its creation on, and is marked as unfinished. No sync takes it for the run.
2. It gets all that is to stay, and is read back.
3. One write retires the old run. From then on the new one is the run.
4. The old run is hidden, and the mark is removed.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from bridge.errors import KeyDeletedError, KeyTakenError, TransientError
from bridge.identity.disk_run import DiskRun
from bridge.identity.listing import Listing
from bridge.identity.state import State, state_of
from bridge.identity.tracker_run import TrackerRun
from bridge.model import Series
from bridge.model.own_tags import (
    FORMAT_TAG,
    LOCATION_TAG,
    PATH_TAG,
    REPLACES_TAG,
    RESENDING_TAG,
    RETIRED_TAG,
    SENT_TAG,
    STATE_TAG,
    SUPERSEDED_TAG,
    UNFINISHED_TAG,
    WRITER_PREFIX,
)
from bridge.model.points import by_key, count, exactly_in, lacking, surplus, to_remove
from bridge.model.recording import JOB_TYPE_TAG
from bridge.model.series import EXACT
from bridge.model.settings import canonical
from bridge.parsing.cells import number
from bridge.sinks import Handover, NewRun, RemoteRun, Sink, Update
from bridge.sinks.names import cut
from bridge.support.digests import digest
from bridge.syncing import turns
from bridge.syncing.mend import Mend

_OF_ONE_RUN = (STATE_TAG, SENT_TAG, FORMAT_TAG, REPLACES_TAG, RESENDING_TAG, UNFINISHED_TAG, WRITER_PREFIX)
"""The beginnings of the tags that are not copied."""
_MOST_ROUNDS = 4


def successor_tags(old: RemoteRun) -> dict[str, str]:
    return {REPLACES_TAG: old.id, UNFINISHED_TAG: old.collection}


def status_update(run: RemoteRun, state: State, curves: Mapping[str, Series]) -> Update:
    """An update that changes nothing."""
    ended = max(state.anchor[-1][1], state.ended or 0)
    step_keys = {name: series.step_key for name, series in curves.items()}
    return Update(run.status or state.status, state.anchor[0][1], ended, step_keys=step_keys)


class Replacement:
    """Copies a run without its wrong points."""

    def __init__(self, listing: Listing, disk: DiskRun, mend: Mend, progress: Callable[[int], None]) -> None:
        self._listing, self._sink, self._disk, self._progress = listing, listing.sink, disk, progress
        self._going, self._staying, self._entries = by_key(mend.going), mend.staying, len(mend.entries)

    def carry_out(self, run_id: str) -> RemoteRun:
        """Returns the successor. Its state is pending, so a sync reads it back against the files."""
        old = self._old(run_id)
        turns.take_turn(self._sink, old.run, {})
        new = next(iter(self._begun_for(old.run)), None) or self._create(old)
        self._listing.expect(str(new.tags[LOCATION_TAG]), new.id)
        # Each round reads both runs anew, so the last one shows that all has arrived, and that nobody has added more.
        for round in range(_MOST_ROUNDS):
            curves = old.every_curve(self._disk)
            update = self._what_it_lacks(new, old, curves)
            if has_sent := not round or _is_needed(update, new):
                self._sink.append(new, update, self._progress)
            self._sink.carry_over(Handover(old.run, new, {name: one.step_key for name, one in curves.items()}))
            if not has_sent:
                self._sink.set_tags(new, self._state_after(old.state).as_tags())
                return take_over(self._sink, old.run, new)
            old, new = self._old(run_id), self._read(new.id)
        raise TransientError(f"the run {run_id} keeps changing while it is copied")

    def _read(self, run_id: str) -> RemoteRun:
        run = self._sink.get_run(self._listing.collection, run_id)
        if run is None or run.deleted or RETIRED_TAG in run.tags:
            raise TransientError(f"the run {run_id} was deleted or replaced while it was being mended")
        return run

    def _old(self, run_id: str) -> TrackerRun:
        return TrackerRun(self._sink, self._read(run_id), whole=True)

    def _begun_for(self, old: RemoteRun) -> list[RemoteRun]:
        """A killed sync's copy is continued. A killed `resend`'s is deleted, as its options are not known."""
        begun = self._listing.unfinished_successors(old, search=True)
        copies = [run for run in begun if self._is_a_copy(run, old)][:1]
        for run in (run for run in begun if run not in copies):
            self._sink.delete(run)
        return copies

    def _is_a_copy(self, run: RemoteRun, old: RemoteRun) -> bool:
        mine, theirs = state_of(run), state_of(old)
        return bool(mine and theirs and mine.created == theirs.created)

    def _state_after(self, state: State) -> State:
        return state.model_copy(update={"due": 0, "taken_back": self._entries, "pending": True, "lineage": ""})

    def _create(self, old: TrackerRun) -> RemoteRun:
        sink, run, state = self._sink, old.run, old.state
        tags = {name: str(run.tags[name]) for name in (LOCATION_TAG, PATH_TAG)} | successor_tags(run)
        tags |= self._state_after(state).as_tags()
        job_type = str(run.tags.get(JOB_TYPE_TAG, "")) or None
        name, started, status = run.name or self._disk.run.name, state.anchor[0][1], run.status or state.status
        new = NewRun(
            "", name, started, tags, tags[PATH_TAG], self._disk.run.owner, status, state.points, run.group, job_type
        )
        for attempt in itertools.count():
            # Where the sender chooses the id, two machines choose the same.
            key = digest("successor", run.id, attempt, length=20)
            try:
                created = sink.create(run.collection, replace(new, key=key))
                break
            except KeyDeletedError:
                continue
            except KeyTakenError:
                return self._read(key)
        is_alone = sink.limits.key_is_id or sink.limits.lock_file
        if not is_alone and any(one.id != created.id for one in self._listing.unfinished_successors(run, search=True)):
            sink.delete(created)
            raise TransientError("another machine is replacing the same run")
        return created

    def _what_it_lacks(self, new: RemoteRun, old: TrackerRun, curves: dict[str, Series]) -> Update:
        going, staying, run = self._going, self._staying, old.run
        kept = by_key(
            series.take(~to_remove(series, going[name], staying.get(name))) if name in going else series
            for name, series in curves.items()
        )
        update = status_update(run, old.state, kept)
        asked = {name: series.step_key for name, series in curves.items() if name in new.metric_keys}
        there = self._sink.read_points(new, asked) if asked else {}
        for name, series in there.items():
            is_wrong = exactly_in(series, going.get(name)) & ~exactly_in(series, kept.get(name))
            if is_wrong.any() or (name in kept and surplus(series, kept[name].but(precision=EXACT)).any()):
                self._sink.delete(new)  # the training has resumed once more since, or two machines have copied
                raise TransientError("the run that was begun to replace this one is outdated", retry_after=0)
        missing = (series.take(lacking(series.but(precision=EXACT), there.get(name))) for name, series in kept.items())
        update.series = [series for series in missing if len(series)]
        update.tags = changed(
            {key: value for key, value in run.tags.items() if not key.startswith(_OF_ONE_RUN)}, new.tags
        )
        update.params = {} if old.limits.tags_are_params else changed(run.params, new.params)
        update.summary = changed(_summary(run, curves, kept), new.summary)
        update.name, update.description, update.group = (
            theirs if theirs != mine else None
            for theirs, mine in ((run.name, new.name), (run.description, new.description), (run.group, new.group))
        )
        return update


def changed(wanted: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value for key, value in wanted.items() if key not in stored or canonical(stored[key]) != canonical(value)
    }


def _is_needed(update: Update, new: RemoteRun) -> bool:
    fields = update.tags, update.params, update.summary, update.name, update.description, update.group
    return bool(count(update.series)) or any(fields) or update.status != new.status


def _summary(run: RemoteRun, curves: Mapping[str, Series], kept: Mapping[str, Series]) -> dict[str, float]:
    """A curve's entry is its last value, unless someone has set another."""
    axes = {series.step_key for series in curves.values()}
    summary = {}
    for name, stored in run.summary.items():
        if (value := number(stored)) is None or isinstance(stored, str | bool) or name in axes or name.startswith("_"):
            continue
        if name not in curves or value not in curves[name].values:
            summary[name] = value
        elif name in kept:
            summary[name] = float(kept[name].values[-1])
    return summary


def take_over(sink: Sink, old: RemoteRun | None, new: RemoteRun) -> RemoteRun:
    """Steps 3 and 4. It may be repeated, and returns the new run as it is then."""
    if old:
        retire(sink, old, new)
    sink.set_tags(new, {UNFINISHED_TAG: None})
    run = sink.get_run(new.collection, new.id)
    if run is None:
        raise TransientError(f"the run {new.id} cannot be read")
    return run


def retire(sink: Sink, old: RemoteRun, new: RemoteRun) -> None:
    notice = (
        f"**This run was replaced by [{new.id}]({new.url}).**" if new.url else f"**This run was replaced by {new.id}.**"
    )
    text = old.description or ""
    description = cut(text if text.startswith(notice) else f"{notice}\n\n{text}".strip(), sink.limits.tag_chars)
    sink.retire(old, new, {SUPERSEDED_TAG: new.id, RETIRED_TAG: new.collection}, description)
