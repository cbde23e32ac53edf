"""Turns a diff into the writes that bring a tracker up to date."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from bridge.identity.state import State
from bridge.model import Attachment, Group
from bridge.model.own_tags import LOCATION_TAG
from bridge.model.points import count, last_step
from bridge.sinks import Update
from bridge.syncing import messages, states, updates
from bridge.syncing.diff import Diff
from bridge.syncing.groups import mark_of
from bridge.syncing.mend import Mend, Way


@dataclass
class Plan:
    """Three writes: the marks with a pending state, the update, and the final state."""

    marks: dict[str, str | None]
    """What identifies the run and records its renamed keys; None for a tag that is to go."""
    before: State
    """The pending state, which makes the next sync read the run back if this one is interrupted."""
    update: Update | None
    mend: Mend
    after: State
    points: int
    warnings: list[str]
    """Warnings that hold on every sync of these files."""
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
        self.losses += messages.left_out(self.update.files, cause)

    def leave_out_attachments(self, attachments: Iterable[Attachment], cause: str) -> None:
        """Clears their digests, so that the next sync asks the tracker which ones it has."""
        self.after.media, self.after.more_media, self.after.attached = None, True, ""
        self.losses += messages.left_out({one.key for one in attachments}, cause)


def make_plan(diff: Diff, mend: Mend, began: float, moved: bool, given_name: str | None) -> Plan:
    """`began` is when this sync began; `given_name` is the run's name where the user gave it."""
    marks, base = states.starting_state(diff, began, moved)
    marks |= diff.fields.rename_tags | dict.fromkeys(diff.fields.outdated_tags)
    update = updates.make_update(diff, base, given_name)
    after = states.final_state(diff, base, update, given_name)
    group, attachments = diff.group_to_join(has_moved=LOCATION_TAG in marks), diff.lacking_attachments
    after.group = mark_of(group) if group else after.group
    points = count(update.series) + len(diff.summary)
    needed = bool(points or attachments or group or mend.file or mend.way is Way.IN_PLACE) or _has_other_changes(
        diff, base, update
    )
    # A description and a lineage only repeat what the run says elsewhere, so they alone are no reason to write to it.
    # But a recorded run's notes and data sets are its own.
    if (needed or diff.trusted is None or diff.disk.recorded) and not diff.says_less and not diff.tracker.foreign:
        updates.add_description(diff, update, after)
        updates.add_lineage(diff, update, after)
        needed |= bool(update.description or update.lineage)

    mend.record_in(after, update)
    before = (base if diff.state else after).model_copy(update={"pending": True, "lineage": base.lineage})
    before.open_step = base.open_step if after.open_step is None else after.open_step
    if diff.state:
        before.due = max(base.due, mend.points)
        before.extras_until = states.highest(base.extras_until, last_step(update.series))
    if update.description:
        before.described = [updates.description_digest(diff.tracker.run.description), *after.described]
    return Plan(
        marks=marks,
        before=before,
        update=update if needed else None,
        mend=mend,
        after=after,
        points=points,
        warnings=messages.warnings(diff),
        news=messages.news(diff) + mend.doubts(),
        losses=messages.losses(diff),
        attachments=attachments,
        group=group,
    )


def _has_other_changes(diff: Diff, base: State, update: Update) -> bool:
    """Besides points, attachments and the group."""
    old = diff.state
    if old is None or update.params or update.tags or update.files or update.name or diff.figures:
        return True
    wrong_status = old.status != diff.status or (diff.trusted is None and diff.tracker.run.status != update.status)
    return wrong_status or old.recorded != base.recorded or (diff.has_other_edits and not diff.says_less)
