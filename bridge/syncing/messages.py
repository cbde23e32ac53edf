"""The warnings of a sync."""

from __future__ import annotations

from collections.abc import Collection

from bridge.model.edited import edit_warnings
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
    return lines + diff.fields.overflow.warnings() + edit_warnings(diff.disk.run)


def _sent_under_other_options(diff: Diff) -> list[str]:
    tracker = diff.tracker
    params = {name for name in tracker.run.params if not name.startswith(("runbridge", "_"))} - diff.fields.tags.keys()
    stale = {
        "metric": diff.names_of_other_options,
        "param": set() if tracker.foreign else params - set(diff.fields.param_names.of.values()),
    }
    return [
        f"{counted(len(names), kind)} that other options sent can go only by `resend`: {listed(sorted(names))}"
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
