"""Turns a diff into the writes that bring a tracker up to date."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from bridge.identity.state import State, former_paths, is_among, this_machine
from bridge.identity.tracker_run import SIZE_LIMITS
from bridge.model import Attachment, Group, Run
from bridge.model.own_tags import FORMER_PATHS_TAG, LOCATION_TAG, OWN_PREFIX, PATH_TAG, SUPERSEDED_TAG
from bridge.model.points import count, held, last_step
from bridge.model.recording import LABELS_TAG
from bridge.model.redaction import MASK
from bridge.pages.description import description
from bridge.pages.sharding_files import ARRAYS_FILE
from bridge.sinks import Lineage, RemoteRun, Update
from bridge.sinks.base import OWN_TAG_CHARS
from bridge.sinks.names import cut
from bridge.support.digests import short
from bridge.support.words import counted, listed
from bridge.syncing.diff import Diff, Position
from bridge.syncing.groups import mark_of
from bridge.syncing.overflow import PARAMS_FILE
from bridge.syncing.times import Clock, anchor_for

_MOST_REMEMBERED = 16
_MOST_RECORDED = 6
_STEP_IN_A_NAME = re.compile(r"(?:checkpoint|step)[-_=]?(\d{1,15})(?!\d)")


@dataclass
class Plan:
    """Three writes: the marks with a pending state, the update, and the final state."""

    marks: dict[str, str | None]
    """What identifies the run and records its renamed keys; None for a tag that is to go."""
    before: State
    update: Update | None
    after: State
    points: int
    warnings: list[str]
    """They hold on every sync of these files."""
    news: list[str]
    """Warnings about what this sync found changed."""
    losses: list[str] = field(default_factory=list)
    """Warnings about files and attachments that did not get there."""
    attachments: list[Attachment] = field(default_factory=list)
    """They follow the update, a few at a time."""
    group: Group | None = None
    """Set where the run is to join it."""

    def opening_tags(self) -> dict[str, str | None]:
        return self.marks | self.before.as_tags()

    def leave_out_files(self, cause: str) -> None:
        assert self.update
        self.after.files = self.after.page = ""
        self.losses += _left_out(self.update.files, cause)

    def leave_out_attachments(self, attachments: Iterable[Attachment], cause: str) -> None:
        """The next sync asks the tracker what it has."""
        self.after.media, self.after.more_media, self.after.attached = None, True, ""
        self.losses += _left_out({one.key for one in attachments}, cause)


def _left_out(names: Collection[str], cause: str | None) -> list[str]:
    return [f"left out {listed(sorted(names))}: {cause}"] if names and cause else []


def make_plan(diff: Diff, began: float, moved: bool, given_name: str | None) -> Plan:
    """`began` is when this sync began; `given_name` is the run's name where the user gave it."""
    old = diff.state
    # A key is filled in on creation. What another logger sent is always read back.
    base = old or State(key="", created=began, machine=this_machine(), locations=[], adopted=diff.tracker.foreign)
    marks, base = _relocated(diff, base) if moved or not old else ({}, base)
    marks |= diff.name_records | dict.fromkeys(diff.outdated_tags)
    base = base.model_copy(update={"anchor": anchor_for(diff.disk, old), "limits": _limits_met(diff)})
    base.recorded = list(dict.fromkeys(base.recorded + diff.disk.recorded))[-_MOST_RECORDED:]
    update = _update(diff, base, given_name)
    after = _state_after(diff, base, update, given_name)
    group, attachments = diff.group_to_join(has_moved=LOCATION_TAG in marks), diff.lacking_attachments
    after.group = mark_of(group) if group else after.group
    points = count(update.series) + len(diff.summary)
    tags = update.tags.keys() - (diff.later_tags if diff.trusted else set())
    sends = points or update.params or tags or update.files or update.name or attachments or group
    wrong_status = diff.trusted is None and diff.tracker.run.status != update.status
    needed = bool(sends or wrong_status or old is None or old.status != diff.status or old.recorded != base.recorded)
    needed |= diff.has_other_edits and not diff.says_less
    # These say nothing that the run does not say otherwise, so they alone are no reason to write to it.
    # A recorded run's notes and data sets are its own.
    if (needed or diff.trusted is None or diff.disk.recorded) and not diff.says_less and not diff.tracker.foreign:
        _add_description(diff, update, after)
        _add_lineage(diff, update, after)
        needed |= bool(update.description or update.lineage)

    before = (base if old else after).model_copy(update={"pending": True, "lineage": base.lineage})
    before.open_step = base.open_step if after.open_step is None else after.open_step
    if update.description:
        before.described = [_description_digest(diff.tracker.run.description), *after.described]
    losses = diff.disk.losses + _left_out(diff.files.wanted, diff.files.trouble)
    losses += _left_out({one.key for one in diff.attachments.wanted}, diff.attachments.trouble)
    return Plan(
        marks,
        before,
        update if needed else None,
        after,
        points,
        _warnings(diff),
        _news(diff),
        losses,
        attachments,
        group,
    )


def _description_digest(text: str | None) -> str:
    return short((text or "").strip())


def _add_description(diff: Diff, update: Update, after: State) -> None:
    notes, there = diff.run.recording and diff.run.recording.notes, _description_digest(diff.tracker.run.description)
    text = cut(notes, diff.limits.tag_chars) if notes else description(_as_described(diff.disk.run), diff.status)
    if there in (after.described or [_description_digest(None)]):
        after.described = [_description_digest(text)]
        update.description = None if there in after.described else text


def _as_described(run: Run) -> Run:
    return run.edits.without_live_names().to_show(run)


def _add_lineage(diff: Diff, update: Update, after: State) -> None:
    run = diff.run
    base_model, dataset = (str(run.tags.get(tag, "")) or None for tag in ("base_model", "dataset"))
    if diff.disk.is_only_recorded:  # its tags are its user's own, and may mean anything
        base_model = dataset = None
    best = None if diff.status == "running" else run.best_checkpoint  # until the end, a better one may follow
    step = _STEP_IN_A_NAME.search(posixpath.basename(best or ""))
    data_sets = run.recording.data_sets if run.recording else []
    lineage = Lineage(run.name, base_model, dataset, best, int(step[1]) if step else None, data_sets)
    if (base_model or dataset or best or data_sets) and after.lineage != (
        digest := short(base_model, dataset, best, *data_sets)
    ):
        update.lineage, after.lineage = lineage, digest


def _limits_met(diff: Diff) -> dict[str, int]:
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
        former = [
            path for path in [*former_paths(diff.tracker.run), tags.get(PATH_TAG)] if path and path != disk.run.path
        ]
        while len(json.dumps(former)) > OWN_TAG_CHARS:
            former.pop(0)
        marks[FORMER_PATHS_TAG] = json.dumps(former)
    if SUPERSEDED_TAG in tags:  # it was moved away, not overwritten
        marks[SUPERSEDED_TAG] = None
    locations = _with_last(state.locations, disk.location)
    return marks, state.model_copy(update={"locations": locations, "machine": this_machine()})


def _with_last(items: list[str], last: str) -> list[str]:
    return [*(item for item in items if item != last), last][-_MOST_REMEMBERED:]


def _update(diff: Diff, state: State, given_name: str | None) -> Update:
    run, limits, names = diff.run, diff.limits, diff.metric_names.of
    clock, estimated = Clock(diff.disk, state.anchor), run.times_estimated
    update = Update(
        status=diff.status_there,
        started=state.anchor[0][1],
        ended=max(state.anchor[-1][1], state.ended or 0, 0 if estimated else run.ended),
        step_keys={names[key]: series.step_key for key, series in diff.curves.items()},
        summary=dict(diff.summary),
        files={name: diff.files.wanted[name] for name in diff.lacking_files},
        name=given_name if diff.tracker.id and given_name and short(given_name) != state.name else None,
    )
    update.repairs = frozenset(name for name, how in diff.attachments.lacks.items() if how != "missing")
    if diff.tracker.id and (_has_better_name(run, diff.tracker.run, bool(state.name)) or _was_renamed(diff, state)):
        update.name = run.name
    update.tables = [ARRAYS_FILE] if ARRAYS_FILE in update.files else []
    for key, mask in diff.missing.items():
        series = clock.dated(diff.expected[key])
        update.series.append(series.take(mask).but(key=names[key]))
        if limits.chart_names and not mask[-1] and not diff.says_less:
            update.summary[names[key]] = float(series.values[-1])  # a late point must not become the last value

    for key in diff.missing_params + diff.changed_params:
        name = diff.param_names.of[key]
        if limits.params_can_change or name not in diff.tracker.run.params:
            update.params[name] = diff.fitted(run.params[key], limits.param_chars)
        else:
            update.tags[diff.tracker.changed_tag(name)] = diff.fitted(run.params[key], limits.tag_chars)
    # A tag that differs, though this very value was sent, has been edited by someone.
    sent = state.tags if diff.trusted or state.pending else []
    changed = [key for key in diff.changed_tags if not is_among(short(key, diff.tags[key]), sent)]
    update.tags |= {key: diff.tags[key] for key in diff.missing_tags + changed}
    if run.recording and LABELS_TAG in update.tags:
        update.labels = run.recording.labels
    return update


def _was_renamed(diff: Diff, state: State) -> bool:
    """On the tracker that recorded it."""
    is_another = diff.disk.is_only_recorded and state.recorded_name not in (None, short(diff.run.name))
    return is_another and not state.name and not diff.says_less


def _has_better_name(run: Run, remote: RemoteRun, was_given: bool) -> bool:
    """Release 1 took some names for secrets. And a name goes with what turns up beside the run, or around it."""
    stored, sent_from = remote.name or "", str(remote.tags.get(PATH_TAG))
    has_grown = bool(stored) and (run.name.endswith(f"/{stored}") or run.name.startswith(f"{stored} ("))
    named_by_path = any(path.endswith(f"/{stored}") for path in (sent_from, posixpath.splitext(sent_from)[0]))
    named_after_a_part = named_by_path and sent_from.startswith(f"{run.path}/") and stored != run.name
    return (MASK in stored and MASK not in run.name) or ((has_grown or named_after_a_part) and not was_given)


def _state_after(diff: Diff, state: State, update: Update, given_name: str | None) -> State:
    disk, run = diff.disk, diff.run
    after = state.model_copy(update={"pending": False, "status": diff.status})
    if update.files or not diff.says_less:
        after.files, after.page = diff.files.digests_after(update.files)
    diff.attachments.record_in(after, diff.says_less)
    after.precision = state.precision.coarser(disk.precision)
    after.name = short(given_name) if given_name else state.name
    derived = {short(key) for key in (*run.derived_params, *disk.run.edits.chosen_params(disk.run))}
    sent = {short(key) for key in diff.missing_params + diff.changed_params}
    after.derived = sorted({*_without(state.derived, sent), *(derived if state.pending else derived & sent)})
    if diff.says_less:
        # The digests go on describing the fuller copy, and what this one adds lies beyond them.
        after.pending = state.pending
        replaced = {short(key, diff.tracker.run.tags.get(key)) for key in update.tags}
        after.tags = _tag_digests(update.tags) + _without(state.tags, replaced)
        after.extras_until = _highest(state.extras_until, last_step(update.series))
        return after
    if diff.position is Position.AHEAD and state.locations[-1:] == [disk.location]:
        after.machine = this_machine()
    after.tags = _tag_digests(diff.tags)
    after.recorded_name = short(run.name) if disk.is_only_recorded else state.recorded_name
    after.settings, after.facts = _with_last(state.settings, disk.settings_digest), run.origin.facts
    after.sample, after.first_logged = disk.sample, run.first_logged | state.first_logged
    after.ends, after.points = disk.ends, sum(disk.counts.values())
    after.edits = disk.edits_digest
    after.history = disk.history_digest(disk.counts) or ""
    after.extras_until = state.extras_until if diff.only_grew else last_step(diff.extras.values())
    after.first_step, after.last_step = disk.first_step, disk.last_step
    after.reach, after.saved_step, after.detail = disk.reach, run.saved_step, disk.detail
    after.open_step = run.open_step
    after.ended = None if run.times_estimated else run.ended
    return after


def _tag_digests(tags: dict[str, Any]) -> list[str]:
    return [short(key, value) for key, value in tags.items() if not key.startswith(OWN_PREFIX)]


def _without(shortened: list[str], digests: set[str]) -> list[str]:
    return [one for one in shortened if not any(is_among(digest, [one]) for digest in digests)]


def _highest(*steps: int | None) -> int | None:
    return max((step for step in steps if step is not None), default=None)


def _warnings(diff: Diff) -> list[str]:
    kinds = {"metric": diff.metric_names, "param": diff.param_names, "tag": diff.tag_names}
    warnings = [
        f"renamed the {kind} {key!r} to {name!r}"
        for kind, names in kinds.items()
        for key, name in sorted(names.renamed.items())
    ]
    if hidden := sorted(diff.given_tags - diff.tags.keys()):
        warnings.append(
            f"left out the tag {listed(hidden)}: a param has that name, and this tracker keeps them together"
        )
    return warnings + diff.overflow.warnings() + diff.disk.run.edits.warnings(diff.disk.run)


def _sent_under_other_options(diff: Diff) -> list[str]:
    disk, tracker = diff.disk, diff.tracker
    metrics = {name for key in disk.run.metrics for name in tracker.names_in_use(disk, key)}
    params = {name for name in tracker.run.params if not name.startswith(("runbridge", "_")) and name not in diff.tags}
    stale = {
        "metric": metrics - set(diff.metric_names.of.values()),
        "param": set() if tracker.foreign else params - set(diff.param_names.of.values()),
    }
    return [
        f"{counted(len(names), kind)} that other options sent cannot be taken back: {listed(sorted(names))}"
        for kind, names in stale.items()
        if names
    ]


def _news(diff: Diff) -> list[str]:
    warnings = _sent_under_other_options(diff) if diff.has_other_edits else []
    for key in diff.changed_params:
        name = diff.param_names.of[key]
        where = "" if diff.limits.params_can_change else f"; the tag {diff.tracker.changed_tag(name)} has the new value"
        warnings.append(f"the param {key} changed to {str(diff.run.params[key])[:80]}{where}")
    if diff.only_grew or not diff.missing:
        return warnings
    abandoned = {key: series for key, series in diff.run.abandoned.items() if key in diff.run.metrics}
    stored = diff.tracker.points(diff.disk, abandoned)
    if stay := sum(int(held(series, stored.get(key)).sum()) for key, series in abandoned.items()):
        warnings.append(f"{stay:,} abandoned point(s) were sent before the restart, and cannot be withdrawn")
    if diff.state and (step := diff.state.open_step) is not None and diff.conflict == step:
        warnings.append(f"a number at step {step} was sent while it was cut short; it stays beside the whole one")
    return warnings
