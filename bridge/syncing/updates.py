"""Builds the Update that gives a tracker what it lacks."""

from __future__ import annotations

import posixpath
import re

from bridge.identity.state import State, is_among
from bridge.model import Run
from bridge.model.own_tags import PATH_TAG
from bridge.model.recording import LABELS_TAG
from bridge.model.redaction import MASK
from bridge.pages.description import description
from bridge.pages.sharding_files import ARRAYS_FILE
from bridge.sinks import Lineage, RemoteRun, Update
from bridge.sinks.names import cut
from bridge.support.digests import short
from bridge.syncing.diff import Diff
from bridge.syncing.fields import FieldDiff
from bridge.syncing.times import Clock

_STEP_IN_A_NAME = re.compile(r"(?:checkpoint|step)[-_=]?(\d{1,15})(?!\d)")


def make_update(diff: Diff, state: State, given_name: str | None) -> Update:
    run, names = diff.run, diff.metric_names.of
    update = Update(
        status=diff.tracker_status,
        started=state.anchor[0][1],
        ended=max(state.anchor[-1][1], state.ended or 0, 0 if run.times_estimated else run.ended),
        step_keys={names[key]: series.step_key for key, series in diff.curves.items()},
        summary=diff.summary | diff.figures,
        files={name: diff.files.wanted[name] for name in diff.lacking_files},
        tables=[ARRAYS_FILE] if ARRAYS_FILE in diff.lacking_files else [],
        name=_new_name(diff, state, given_name) if diff.tracker.id else None,
        repairs=frozenset(name for name, how in diff.attachments.lacks.items() if how != "missing"),
    )
    _add_points(diff, update, Clock(diff.disk, state.anchor))
    _add_params(diff.fields, update)
    _add_tags(diff, update, state)
    return update


def _add_points(diff: Diff, update: Update, clock: Clock) -> None:
    names = diff.metric_names.of
    for key, mask in diff.missing.items():
        series = clock.dated(diff.expected[key])
        update.series.append(series.take(mask).but(key=names[key]))
        if diff.limits.chart_names and not mask[-1] and not diff.says_less:
            update.summary[names[key]] = float(series.values[-1])  # a late point must not become the last value


def _add_params(fields: FieldDiff, update: Update) -> None:
    limits, tracker = fields.limits, fields.tracker
    for key in fields.missing_params + fields.changed_params:
        name, value = fields.param_names.of[key], fields.run.params[key]
        if limits.params_can_change or name not in tracker.run.params:
            update.params[name] = fields.fitted(value, limits.param_chars)
        else:
            update.tags[tracker.changed_tag(name)] = fields.fitted(value, limits.tag_chars)


def _add_tags(diff: Diff, update: Update, state: State) -> None:
    fields, sent = diff.fields, state.tags if diff.trusted or state.pending else []
    # A tag that differs, though this very value was sent, has been edited by someone.
    changed = [key for key in fields.changed_tags if not is_among(short(key, fields.tags[key]), sent)]
    update.tags |= {key: fields.tags[key] for key in fields.missing_tags + changed}
    if diff.run.recording and LABELS_TAG in update.tags:
        update.labels = diff.run.recording.labels


def _new_name(diff: Diff, state: State, given_name: str | None) -> str | None:
    if _has_better_name(diff.run, diff.tracker.run, bool(state.name)) or _was_renamed_where_recorded(diff, state):
        return diff.run.name
    return given_name if given_name and short(given_name) != state.name else None


def _was_renamed_where_recorded(diff: Diff, state: State) -> bool:
    is_another = diff.disk.is_only_recorded and state.recorded_name not in (None, short(diff.run.name))
    return is_another and not state.name and not diff.says_less


def _has_better_name(run: Run, remote: RemoteRun, was_given: bool) -> bool:
    """Version 0.1 masked some names as secrets. A name also changes when more of the folder's files or runs turn up."""
    stored, sent_from = remote.name or "", str(remote.tags.get(PATH_TAG))
    has_grown = bool(stored) and (run.name.endswith(f"/{stored}") or run.name.startswith(f"{stored} ("))
    named_by_path = any(path.endswith(f"/{stored}") for path in (sent_from, posixpath.splitext(sent_from)[0]))
    named_after_a_part = named_by_path and sent_from.startswith(f"{run.path}/") and stored != run.name
    return (MASK in stored and MASK not in run.name) or ((has_grown or named_after_a_part) and not was_given)


def description_digest(text: str | None) -> str:
    return short((text or "").strip())


def add_description(diff: Diff, update: Update, after: State) -> None:
    """A description that no sync has written is a person's, and stays."""
    notes = diff.run.recording and diff.run.recording.notes
    text = cut(notes, diff.limits.tag_chars) if notes else description(diff.shown, diff.status)
    stored = description_digest(diff.tracker.run.description)
    if stored in (after.described or [description_digest(None)]):
        after.described = [description_digest(text)]
        update.description = None if stored in after.described else text


def add_lineage(diff: Diff, update: Update, after: State) -> None:
    run = diff.run
    base_model, dataset = (str(run.tags.get(tag, "")) or None for tag in ("base_model", "dataset"))
    if diff.disk.is_only_recorded:  # its tags are its user's own, and may mean anything
        base_model = dataset = None
    best = None if diff.status == "running" else run.best_checkpoint  # until the end, a better one may follow
    step = _STEP_IN_A_NAME.search(posixpath.basename(best or ""))
    data_sets = run.recording.data_sets if run.recording else []
    lineage = Lineage(run.name, base_model, dataset, best, int(step[1]) if step else None, data_sets)
    digest = short(base_model, dataset, best, *data_sets)
    if (base_model or dataset or best or data_sets) and after.lineage != digest:
        update.lineage, after.lineage = lineage, digest
