"""The warnings of a sync."""

from __future__ import annotations

from collections.abc import Collection

from bridge.model.points import held
from bridge.model.redaction import MASK
from bridge.support.words import counted, listed
from bridge.syncing.diff import Diff


def warnings(diff: Diff) -> list[str]:
    """What holds on every sync of these files."""
    kinds = {"metric": diff.metric_names, "param": diff.fields.param_names, "tag": diff.fields.tag_names}
    lines = [
        f"renamed the {kind} {key!r} to {name!r}"
        for kind, names in kinds.items()
        for key, name in sorted(names.renamed.items())
    ]
    if hidden := sorted(diff.fields.given_tags - diff.fields.tags.keys()):
        lines.append(f"left out the tag {listed(hidden)}: a param has that name, and this tracker keeps them together")
    return lines + diff.fields.overflow.warnings() + diff.disk.run.edits.warnings(diff.disk.run)


def _sent_under_other_options(diff: Diff) -> list[str]:
    disk, tracker = diff.disk, diff.tracker
    metrics = {name for key in disk.run.metrics for name in tracker.names_in_use(disk, key)}
    params = {name for name in tracker.run.params if not name.startswith(("runbridge", "_"))} - diff.fields.tags.keys()
    stale = {
        "metric": metrics - set(diff.metric_names.of.values()),
        "param": set() if tracker.foreign else params - set(diff.fields.param_names.of.values()),
    }
    return [
        f"{counted(len(names), kind)} that other options sent cannot be taken back: {listed(sorted(names))}"
        for kind, names in stale.items()
        if names
    ]


def news(diff: Diff) -> list[str]:
    """What this sync found changed."""
    lines = _sent_under_other_options(diff) if diff.has_other_edits else []
    for key in diff.fields.changed_params:
        name = diff.fields.param_names.of[key]
        where = "" if diff.limits.params_can_change else f"; the tag {diff.tracker.changed_tag(name)} has the new value"
        value, sent = str(diff.run.params[key]), str(diff.tracker.values_of(name)[-1])
        if value.count(MASK) > sent.count(MASK) and _is_masked_form(value, sent):
            lines.append(f"an earlier sync sent the secret in the param {key}; revoke it, as the tracker may keep it")
        else:
            lines.append(f"the param {key} changed to {value[:80]}{where}")
    if diff.only_grew or not diff.missing:
        return lines
    abandoned = {key: series for key, series in diff.run.abandoned.items() if key in diff.run.metrics}
    stored = diff.tracker.points(diff.disk, abandoned)
    if stay := sum(int(held(series, stored.get(key)).sum()) for key, series in abandoned.items()):
        lines.append(f"{stay:,} abandoned point(s) were sent before the restart, and cannot be withdrawn")
    if diff.state and (step := diff.state.open_step) is not None and diff.conflict == step:
        lines.append(f"a number at step {step} was sent while it was cut short; it stays beside the whole one")
    return lines


def _is_masked_form(masked: str, text: str) -> bool:
    return all(part in text for part in masked.split(MASK))


def losses(diff: Diff) -> list[str]:
    """What is known beforehand not to reach the tracker."""
    files = left_out(diff.files.wanted, diff.files.trouble)
    attachments = left_out({one.key for one in diff.attachments.wanted}, diff.attachments.trouble)
    return diff.disk.losses + files + attachments


def left_out(names: Collection[str], cause: str | None) -> list[str]:
    return [f"left out {listed(sorted(names))}: {cause}"] if names and cause else []
