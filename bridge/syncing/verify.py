"""Puts what `verify` finds into words."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from bridge.model import Series
from bridge.model.attachment import BY_STEP
from bridge.model.ending import REASON_TAG
from bridge.model.findings import is_sortable_figure
from bridge.model.own_tags import ANCESTOR_TAG, FORMATS_TAG, NOTES_TAG, STANDING_TAG, STATUS_TAG
from bridge.model.points import by_key, doubled, exactly_in, held
from bridge.support.words import listed
from bridge.syncing.diff import Diff

# Each release may word the first two differently, and the others repeat what the run says elsewhere.
_UNCHECKED_TAGS = (NOTES_TAG, FORMATS_TAG, STANDING_TAG, ANCESTOR_TAG)


def differences(diff: Diff) -> list[str]:
    """What the files have and the tracker lacks, has otherwise, or has twice."""
    lines = [line for key, series in diff.expected.items() for line in _of_series(diff, key, series)]
    remote, fields = diff.tracker.run, diff.fields
    # A run that has only gone stale since the last sync is no difference.
    fell_silent = (remote.status, diff.status) == ("running", "killed") and REASON_TAG not in fields.tags
    for name, value in (diff.summary | ({} if fell_silent else diff.figures)).items():
        stored = f"{remote.summary[name]} on the tracker" if name in remote.summary else "missing"
        lines.append(f"summary {name}: {stored}, {value} in the files")
    if fields.missing_params:
        lines.append(f"params missing: {listed(fields.missing_params)}")
    for key in fields.changed_params:
        stored = diff.tracker.values_of(fields.param_names.of[key])[-1]
        lines.append(f"param {key}: changed, {_both(stored, diff.run.params[key])}")
    if diff.state is None:
        return lines  # the framework's own logger sends none of the rest
    if missing := [key for key in fields.missing_tags if key not in _UNCHECKED_TAGS]:
        lines.append(f"tags missing: {listed(missing)}")
    changed = [key for key in fields.changed_tags if key not in (*_UNCHECKED_TAGS, STATUS_TAG)]
    lines += [f"tag {key}: changed, {_both(remote.tags[key], fields.tags[key])}" for key in changed]
    lines += [f"file {name}: {how}" for name, how in diff.lacking_files.items()]
    if diff.files.trouble and not diff.files.were_sent:
        lines.append(f"files missing: {listed(sorted(diff.files.wanted))} ({diff.files.trouble})")
    lines += _of_attachments(diff)
    if group := diff.group_to_join(has_moved=False):
        lines.append(f"group: the run is not in {group.name}")
    if remote.status != diff.tracker_status and not fell_silent:
        lines.append(f"status: {_both(remote.status, diff.status)}")
    return lines


def not_compared(diff: Diff) -> list[str]:
    """What this run's check did not cover, beyond what no check does."""
    if diff.tracker.foreign:
        rest = "" if diff.state else ", tags, files and the status"
        return [f"not compared: the values of params{rest}, as the framework's own logger sent this run"]
    if diff.says_less:
        return [f"not compared: the values of params, tags and files, as the folder is {diff.position.value}"]
    troubles = (part.trouble for part in (diff.files, diff.attachments) if part.trouble and part.were_sent)
    return [f"not compared: files, as {trouble}" for trouble in dict.fromkeys(troubles)]


def extras(diff: Diff, wrong: list[Series]) -> list[str]:
    """What only the tracker has, which is no fault. `wrong` are the points that the files speak against."""
    lines, going = [], by_key(wrong)
    for key, series in diff.extras.items():
        if more := int((~exactly_in(series, going.get(diff.metric_names.of[key]))).sum()):
            lines.append(f"extra: {key} has {more:,} more point(s) on the tracker")
    ours = {*diff.metric_names.of.values(), *(series.step_key for series in diff.run.metrics.values())}
    ours |= set(filter(is_sortable_figure, diff.tracker.run.metric_keys))
    if others := sorted(key for key in diff.tracker.run.metric_keys - ours - going.keys() if not key.startswith("_")):
        lines.append(f"extra: the tracker also has {listed(others)}")
    return lines


def _both(stored: object, on_disk: object) -> str:
    return f"{str(stored)[:80]} on the tracker, {str(on_disk)[:80]} in the files"


def _of_attachments(diff: Diff) -> list[str]:
    attachments, steps = diff.attachments, defaultdict(list)
    if attachments.trouble and not attachments.were_sent:
        return [f"missing: {listed(sorted({one.key for one in attachments.wanted}))} ({attachments.trouble})"]
    for one in diff.lacking_attachments:
        steps[one.kind, one.key, attachments.lacks[one.id]].append(one.step)
    return [
        f"{key}: {len(at):,} {kind}(s) {how}, the first at step {at[0]}" if kind in BY_STEP else f"{kind} {key}: {how}"
        for (kind, key, how), at in steps.items()
    ]


def _of_series(diff: Diff, key: str, series: Series) -> list[str]:
    lines, stored = [], diff.stored.get(key)
    if key in diff.missing:
        lacking, strays = series.take(diff.missing[key]), diff.extras.get(key, series.take(slice(0)))
        strays = strays.take(~held(strays, diff.run.abandoned.get(key)))
        replaced = np.isin(lacking.steps, strays.steps)
        if len(changed := lacking.take(replaced)):
            step = changed.steps[0]
            values = _both(strays.values[strays.steps == step][0], changed.values[0])
            lines.append(f"{key}: {len(changed):,} point(s) changed, the first at step {step}: {values}")
        if len(absent := lacking.take(~replaced)):
            lines.append(f"{key}: {len(absent):,} point(s) missing, the first at step {absent.steps[0]}")
    if stored is not None and len(twice := np.flatnonzero(doubled(series, stored))):
        lines.append(f"{key}: {len(twice):,} point(s) doubled, the first at step {series.steps[twice[0]]}")
    return lines
