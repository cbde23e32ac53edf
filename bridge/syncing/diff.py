"""How a run on disk differs from its run on a tracker. `sync` sends by it, and `verify` reports it."""

from __future__ import annotations

from collections.abc import Collection
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np

from bridge.identity import rules
from bridge.identity.disk_run import DiskRun
from bridge.identity.matching import first_conflict
from bridge.identity.state import is_among
from bridge.identity.tracker_run import TrackerRun
from bridge.model import Attachment, Group, Param, Series, Status
from bridge.model.ending import EXIT_TAGS, REASON_TAG
from bridge.model.own_tags import FORMAT_TAG, FORMATS_TAG, NOTES_TAG, STATUS_TAG
from bridge.model.points import comparable, held, lacking, same_values
from bridge.model.settings import param_text
from bridge.model.sharding import PARALLEL_SIZES, UNCERTAIN_TAGS
from bridge.pages.sharding_files import sharding_files
from bridge.parsing.cells import number
from bridge.parsing.text import UNDECODABLE
from bridge.sinks.names import cut, is_stored
from bridge.support.digests import short
from bridge.syncing.attachments import AttachmentDiff
from bridge.syncing.files import FileDiff
from bridge.syncing.groups import is_recorded, mark_of
from bridge.syncing.overflow import Overflow, most_telling_first, room_for_params, room_for_tags

_LATER_SECONDS = 0.001
_AFTER_RELEASE_1 = (
    *("parameters.", "performance.", "restarts", "sharding.bytes_weights", "sharding.bytes_optimizer"),
    *(f"sharding.{name}" for name in (*PARALLEL_SIZES, "data_shards", "bytes_per_device_at_most")),
)


class Position(Enum):
    """Where the copy on disk stands to what was sent before."""

    OLDER = "an older copy"
    PARTIAL = "a copy that has lost files"
    LEVEL = "as far as before"
    AHEAD = "further on"


class Diff:
    def __init__(
        self,
        disk: DiskRun,
        tracker: TrackerRun,
        trust_digests: bool,
        given_tags: Collection[str],
        parent_id: str | None,
    ) -> None:
        """`given_tags` are the keys of the user's own tags. `parent_id` is that of a recorded run's parent, there."""
        self.parent_id = parent_id
        self.disk, self.tracker, self.state = disk, tracker, tracker.stored_state
        self.run = disk.run.edits.to_send(disk.run, can_nest=tracker.limits.typed_values)
        self.curves = {key: series for key, series in disk.curves.items() if key in self.run.metrics}
        self.has_other_edits = self.state is not None and self.state.edits != disk.edits_digest
        self.limits, self._trusts_digests = tracker.limits, trust_digests
        self.trusted = self.state if trust_digests and self.state and not self.state.pending else None
        self.metric_names, self.param_names = tracker.metric_names(disk), tracker.param_names(self.run.params)
        self.tag_names = tracker.tag_names(disk)
        self.given_tags = {self.tag_names.of[key] for key in given_tags if key in self.tag_names.of}

    @cached_property
    def position(self) -> Position:
        disk, run, state = self.disk, self.run, self.state
        if state is None or disk.reach > state.reach:
            return Position.AHEAD
        gained = 0 if run.times_estimated or state.ended is None else run.ended - state.ended
        sent = self.tracker.sample(disk)
        trained_over = any(held(sent[key], run.abandoned[key]).any() for key in sent.keys() & run.abandoned.keys())
        if gained > _LATER_SECONDS or trained_over:
            return Position.AHEAD  # resumed, and not yet as far as it was
        shorter = (disk.last_step or 0) < (state.last_step or 0) if disk.history else disk.reach < state.reach
        earlier_settings = disk.settings_digest in state.settings[:-1]
        lacks_the_end = gained < -_LATER_SECONDS or (run.saved_step or 0) < (state.saved_step or 0)
        if shorter or earlier_settings or (lacks_the_end and not self.extends and self.conflict is not None):
            return Position.OLDER
        lost_files = lacks_the_end or disk.reach < state.reach or disk.detail < state.detail
        return Position.PARTIAL if lost_files else Position.LEVEL

    @property
    def says_less(self) -> bool:
        """Then the files may add to the run, but take nothing back."""
        return self.position in (Position.OLDER, Position.PARTIAL)

    @cached_property
    def extends(self) -> bool:
        return self.state is not None and rules.holds_all_that_was_sent(self.disk, self.tracker)

    @cached_property
    def conflict(self) -> int | None:
        return None if self.extends else first_conflict(self.disk, self.tracker)

    @cached_property
    def status(self) -> Status:
        """Only growth takes an end back."""
        status, before = self.run.status or "running", self.state.status if self.state else "running"
        if self.position is Position.AHEAD:
            return status
        # A log without a closing line looks finished, until the scheduler adds why it stopped.
        has_a_reason = self.position is Position.LEVEL and REASON_TAG in self.run.tags
        if self.position is Position.OLDER or (before == "finished" and not has_a_reason):
            return before
        if self.position is Position.PARTIAL and status == "finished":
            return before  # perhaps only because it has lost the file that said otherwise
        return before if status == "running" and not self.missing_curves else status

    @property
    def status_there(self) -> Status:
        """As the tracker can hold it."""
        return "killed" if self.status == "failed" and not self.limits.knows_failed else self.status

    @cached_property
    def expected(self) -> dict[str, Series]:
        """The series that belong in the tracker's history."""
        metrics = self.curves if self.limits.chart_names else self.run.metrics
        conflict = self.conflict if self.position is Position.OLDER else None
        if conflict is not None and rules.is_copy_from_before_a_resume(conflict, self.disk, self.tracker):
            return {key: series.take(series.steps <= (self.run.saved_step or 0)) for key, series in metrics.items()}
        return metrics

    @cached_property
    def _counts_sent(self) -> dict[str, int]:
        return self.disk.counts_sent(self.tracker.state)

    @cached_property
    def only_grew(self) -> bool:
        """Whether the digests show, without reading back, which points are new."""
        state = self.trusted
        if state is None or state.adopted or self.has_other_edits or not self.extends:
            return False
        for key, series in self.curves.items():
            sent = self._counts_sent.get(short(key), 0)
            if not sent and self.metric_names.of[key] in self.tracker.run.metric_keys:
                return False
            if sent < len(series) and state.extras_until is not None and series.steps[sent] <= state.extras_until:
                return False
        return True

    @cached_property
    def stored(self) -> dict[str, Series]:
        doubtful = [key for key, series in self.expected.items() if series.summary or not self.only_grew]
        return self.tracker.points_under(self.metric_names.of, self.disk, doubtful)

    @cached_property
    def missing(self) -> dict[str, np.ndarray]:
        """For each key with something to send, a mask over `expected`."""
        masks = {}
        for key, series in self.expected.items():
            if self.only_grew and not series.summary:
                masks[key] = np.arange(len(series)) >= self._counts_sent.get(short(key), 0)
            else:
                masks[key] = lacking(series, self.stored.get(key))
        return {key: mask for key, mask in masks.items() if mask.any()}

    @property
    def missing_curves(self) -> bool:
        return any(key in self.disk.curves for key in self.missing)

    @cached_property
    def extras(self) -> dict[str, Series]:
        """Points that were read back and are not in the files."""
        found = {key: series.take(~held(series, self.expected[key])) for key, series in self.stored.items()}
        return {key: series for key, series in found.items() if len(series) and key in self.disk.curves}

    @cached_property
    def summary(self) -> dict[str, float]:
        """The totals that a tracker with a summary lacks, by their names there."""
        absent = {}
        for key, series in self.run.metrics.items():
            name, value = self.metric_names.of[key], series.values[-1:]
            if self.limits.chart_names and series.summary:
                stored = number(self.tracker.run.summary.get(name))
                precision = series.precision.coarser(self.state.precision if self.state else series.precision)
                if stored is None or not (
                    self.says_less or same_values(comparable(value), comparable(np.array([stored])), precision)[0]
                ):
                    absent[name] = float(value[0])
        return absent

    def fitted(self, value: Param, limit: int | None) -> Param:
        return cut(value if self.limits.typed_values else param_text(value), limit)

    @cached_property
    def _absent_params(self) -> list[str]:
        keys = [key for key, name in self.param_names.of.items() if name not in self.tracker.run.params]
        return most_telling_first(keys, self.run.params)

    @cached_property
    def missing_params(self) -> list[str]:
        """Those that the tracker has room for."""
        return self._absent_params[: room_for_params(self.limits, len(self.tracker.run.params))]

    @cached_property
    def _other_values(self) -> list[str]:
        if self.says_less or self.tracker.foreign:  # a framework's own logger spells values its own way
            return []
        derived, sent_derived = set(self.run.derived_params), self.state.derived if self.state else ()
        return [
            key
            for key, name in self.param_names.of.items()
            if (stored := self.tracker.values_of(name))
            and not is_stored(self.run.params[key], stored[-1])
            and UNDECODABLE not in str(self.run.params[key])
            and (key not in derived or is_among(short(key), sent_derived))
        ]

    @cached_property
    def changed_params(self) -> list[str]:
        """Where params cannot change, each takes a tag."""
        if self.limits.params_can_change or self._room_for_tags is None:
            return self._other_values
        stored, names = self.tracker.run.tags, self.param_names.of
        untagged = [key for key in self._other_values if self.tracker.changed_tag(names[key]) not in stored]
        return [
            key for key in self._other_values if key not in untagged[self._room_for_tags - len(self.missing_tags) :]
        ]

    @cached_property
    def tags(self) -> dict[str, Any]:
        """Every tag that the run should have, but for those that identify it."""
        run = self.run
        own = {
            "runbridge.checkpoint": run.checkpoint,
            FORMATS_TAG: ",".join(run.formats),
            "runbridge.time": "estimated" if run.times_estimated else "recorded",
            NOTES_TAG: "; ".join(run.notes),
            STATUS_TAG: self.status,
        }
        # The most needed first, for a tracker that has no room for all.
        tags: dict[str, Param] = {key: value for key, value in own.items() if value}
        for key in sorted(run.tags, key=lambda key: self.tag_names.of[key] not in self.given_tags):
            if key not in EXIT_TAGS or self._files_tell_the_end:
                tags.setdefault(self.tag_names.of[key], run.tags[key])
        taken = set(self.param_names.of.values()) if self.limits.tags_are_params else set()
        return {key: self.fitted(value, self.limits.tag_chars) for key, value in tags.items() if key not in taken}

    @property
    def _files_tell_the_end(self) -> bool:
        return self.status == self.run.status and self.position is not Position.OLDER

    @cached_property
    def outdated_tags(self) -> list[str]:
        """How an earlier attempt ended, where the training has gone on since. And figures that no longer hold."""
        is_over = self.position is Position.AHEAD or (self._files_tell_the_end and not self.says_less)
        has_arrays = self.run.sharding and self.run.sharding.arrays and not self.says_less
        keys = (*(EXIT_TAGS if is_over else ()), *(UNCERTAIN_TAGS if has_arrays else ()))
        sent = [key for key in keys if key in self.tracker.run.tags and key not in self.run.params]
        return [key for key in sent if key not in self.tags] if self.state else []

    @cached_property
    def name_records(self) -> dict[str, str]:
        """The new tags that record renamed keys."""
        return self.metric_names.new_tags | self.param_names.new_tags | self.tag_names.new_tags

    @cached_property
    def _room_for_tags(self) -> int | None:
        return room_for_tags(self.limits, {*self.tracker.run.tags, *self.name_records})

    @cached_property
    def _absent_tags(self) -> list[str]:
        return [key for key in self.tags if key not in self.tracker.run.tags]

    @cached_property
    def missing_tags(self) -> list[str]:
        """Those that the tracker has room for."""
        return self._absent_tags[: self._room_for_tags]

    @cached_property
    def later_tags(self) -> set[str]:
        """The missing ones that release 1 did not give. Until its run changes, that run is whole without them."""
        is_as_released = str(self.tracker.run.tags.get(FORMAT_TAG)) == "1"
        later = (key for key in self.missing_tags if key.startswith(_AFTER_RELEASE_1) and key not in self.given_tags)
        return set(later) if is_as_released else set()

    @cached_property
    def changed_tags(self) -> list[str]:
        stored = self.tracker.run.tags
        wrong = [key for key, value in self.tags.items() if key in stored and not is_stored(value, stored[key])]
        return [key for key in wrong if not self.says_less or key in self.given_tags or key == STATUS_TAG]

    @cached_property
    def overflow(self) -> Overflow:
        params = self._absent_params[len(self.missing_params) :]
        params += sorted(set(self._other_values) - set(self.changed_params))
        tags = {key: self.tags[key] for key in self._absent_tags[len(self.missing_tags) :]}
        return Overflow(self.run, self.limits, params, tags)

    @cached_property
    def files(self) -> FileDiff:
        wanted = sharding_files(self.run.sharding) | self.overflow.files()
        return FileDiff(wanted, self.tracker, trust_digests=self.trusted is not None)

    @cached_property
    def lacking_files(self) -> dict[str, str]:
        news = {*self.missing_tags, *self.changed_tags, *self.outdated_tags} - self.later_tags
        page_is_outdated = any(key.startswith("sharding") for key in news)
        return self.files.lacking(self.says_less, page_is_outdated)

    @cached_property
    def attachments(self) -> AttachmentDiff:
        # The framework's own logger may have sent them, under names of its own.
        offered = [one for one in self.run.attachments if one.kind == "file" or not self.tracker.foreign]
        return AttachmentDiff(offered, self.tracker, self._trusts_digests)

    @cached_property
    def lacking_attachments(self) -> list[Attachment]:
        return self.attachments.lacking(only_missing=self.says_less)

    def group_to_join(self, has_moved: bool) -> Group | None:
        """A group that was given outranks one that the files record. Where a person has put the run, it stays."""
        wanted, mark, there = self.run.group, self.state and self.state.group, self.tracker.run.group
        if wanted is None or self.limits.groups is None:
            return None
        if (
            self.limits.groups == "parent"
            and wanted.recorded_as
            and not (wanted.recorded_as == "parent" and self.parent_id)
        ):
            return None
        if mark == mark_of(wanted):
            return wanted if self.trusted is None and not there else None
        if wanted.is_given:
            return wanted
        return wanted if (not mark and not there) or (has_moved and is_recorded(mark or None)) else None

    @property
    def lacks_its_parent(self) -> bool:
        group = self.run.group
        return bool(group and group.recorded_as == "parent" == self.limits.groups and not self.parent_id)

    def notes(self) -> list[str]:
        """What this tracker has no place for."""
        ungrouped = (
            ["left out the group, as this tracker has none"] if self.run.group and not self.limits.groups else []
        )
        return self.attachments.notes() + ungrouped
