"""Works out the State that a sync stores on a run."""

from __future__ import annotations

import json
from typing import Any

from bridge.identity.state import State, former_paths, is_among, this_machine
from bridge.identity.tracker_run import SIZE_LIMITS
from bridge.model.edited import chosen_params
from bridge.model.own_tags import FORMER_PATHS_TAG, LOCATION_TAG, OWN_PREFIX, PATH_TAG, RETRACTED_TAG, SUPERSEDED_TAG
from bridge.model.points import last_step
from bridge.sinks import Update
from bridge.sinks.base import OWN_TAG_CHARS
from bridge.sinks.names import cut
from bridge.support.digests import short
from bridge.syncing.diff import Diff
from bridge.syncing.orphans import mark_of_folders_above
from bridge.syncing.overflow import PARAMS_FILE
from bridge.syncing.position import Position
from bridge.syncing.times import anchor_for

_MOST_REMEMBERED = 16
_MOST_RECORDED = 6


def starting_state(diff: Diff, began: float, moved: bool) -> tuple[dict[str, str | None], State]:
    """The tags that say where the run now is, and its state before anything is sent."""
    old = diff.state
    # The key is filled in on creation. `adopted` has a run that another logger sent read back on every sync.
    state = old or State(key="", created=began, machine=this_machine(), locations=[], adopted=diff.tracker.foreign)
    marks, state = _relocated(diff, state) if moved or not old else ({}, state)
    marks |= dict.fromkeys(diff.tracker.listed.tags.keys() & {RETRACTED_TAG})  # someone has restored the run
    state = state.model_copy(update={"anchor": anchor_for(diff.disk, old), "limits": _limits_met(diff)})
    state.recorded = list(dict.fromkeys(state.recorded + diff.disk.recorded))[-_MOST_RECORDED:]
    return marks, state


def _limits_met(diff: Diff) -> dict[str, int]:
    """They are stored only where they have shaped the run."""
    limits = diff.limits
    if PARAMS_FILE not in diff.files.wanted and not limits.most_tags:
        return diff.state.limits if diff.state else {}
    return {name: limit for name in SIZE_LIMITS if (limit := getattr(limits, name))}


def _relocated(diff: Diff, state: State) -> tuple[dict[str, str | None], State]:
    disk, tags = diff.disk, diff.tracker.run.tags
    # Two machines that each have a copy would otherwise take the run from each other on every sync.
    shared = disk.location in state.locations and state.machine != this_machine()
    if shared or state.locations[-1:] == [disk.location]:
        return {}, state
    marks: dict[str, str | None] = {PATH_TAG: cut(disk.run.path, OWN_TAG_CHARS), LOCATION_TAG: disk.location}
    if state.locations:
        paths = [*former_paths(diff.tracker.run), tags.get(PATH_TAG)]
        former = [path for path in paths if path and path != disk.run.path]
        while len(json.dumps(former)) > OWN_TAG_CHARS:
            former.pop(0)
        marks[FORMER_PATHS_TAG] = json.dumps(former)
    if SUPERSEDED_TAG in tags:  # it was moved away, not overwritten
        marks[SUPERSEDED_TAG] = None
    locations = _with_last(state.locations, disk.location)
    return marks, state.model_copy(update={"locations": locations, "machine": this_machine()})


def _with_last(items: list[str], last: str) -> list[str]:
    return [*(item for item in items if item != last), last][-_MOST_REMEMBERED:]


def final_state(diff: Diff, state: State, update: Update, given_name: str | None) -> State:
    """The state once `update` has arrived."""
    disk, run = diff.disk, diff.run
    after = state.model_copy(update={"pending": False, "status": diff.status})
    if update.files or not diff.says_less:
        after.files, after.page = diff.files.digests_after(update.files)
    diff.attachments.record_in(after, diff.says_less)
    after.precision = state.precision.coarser(disk.precision)
    after.name = short(given_name) if given_name else state.name
    derived = {short(key) for key in (*run.derived_params, *chosen_params(disk.run))}
    sent = {short(key) for key in diff.fields.missing_params + diff.fields.changed_params}
    after.derived = sorted({*_without(state.derived, sent), *(derived if state.pending else derived & sent)})
    if diff.says_less:
        # The digests go on describing the fuller copy, and what this one adds lies beyond them.
        after.pending = state.pending
        replaced = {short(key, diff.tracker.run.tags.get(key)) for key in update.tags}
        after.tags = _tag_digests(update.tags) + _without(state.tags, replaced)
        after.extras_until = highest(state.extras_until, last_step(update.series))
        return after
    if diff.position is Position.AHEAD and state.locations[-1:] == [disk.location]:
        after.machine = this_machine()
    after.tags = _tag_digests(diff.fields.tags)
    after.recorded_name = short(run.name) if disk.is_only_recorded else state.recorded_name
    after.settings, after.facts = _with_last(state.settings, disk.settings_digest), run.origin.facts
    after.sample, after.first_logged = disk.sample, run.dating.first_logged | state.first_logged
    after.first_logged |= {
        format: first for format, first in run.dating.first_logged.items() if first[0] <= (state.first_step or 0)
    }
    after.above = mark_of_folders_above(disk.root.path) if diff.status == "running" else ""
    after.ends, after.points = disk.ends, sum(disk.counts.values())
    after.edits = disk.edits_digest
    after.history = disk.history_digest(disk.counts) or ""
    after.extras_until = state.extras_until if diff.only_grew else last_step(diff.extras.values())
    after.first_step, after.last_step = disk.first_step, disk.last_step
    after.reach, after.saved_step, after.detail = disk.reach, run.saved_step, disk.detail
    after.open_step = run.unsettled.open_step
    after.ended = None if run.times_estimated else run.ended
    return after


def _tag_digests(tags: dict[str, Any]) -> list[str]:
    return [short(key, value) for key, value in tags.items() if not key.startswith(OWN_PREFIX)]


def _without(shortened: list[str], digests: set[str]) -> list[str]:
    return [one for one in shortened if not any(is_among(digest, [one]) for digest in digests)]


def highest(*steps: int | None) -> int | None:
    return max((step for step in steps if step is not None), default=None)
