"""How a run on disk differs from its run on a tracker. `sync` sends by it, and `verify` reports it."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping

import numpy as np

from bridge.identity import rules
from bridge.identity.disk_run import DiskRun
from bridge.identity.matching import first_conflict
from bridge.identity.state import Reader
from bridge.identity.tracker_run import TrackerRun
from bridge.link.curves import is_measured
from bridge.model import Attachment, Group, Run, Series, Status
from bridge.model.edited import to_send, to_show
from bridge.model.ending import REASON_TAG
from bridge.model.points import by_key, comparable, held, lacking, last_step, overlap, same_values
from bridge.pages.sharding_files import sharding_files
from bridge.parsing.cells import number
from bridge.support.digests import short
from bridge.support.properties import cached_property
from bridge.syncing.attachments import AttachmentDiff
from bridge.syncing.fields import FieldDiff
from bridge.syncing.files import FileDiff
from bridge.syncing.groups import is_recorded, key_of, mark_of
from bridge.syncing.position import Position
from bridge.syncing.relatives import relatives_tags
from bridge.syncing.sortable import lacking_figures, sortable_figures

_LATER_SECONDS = 0.001


Neighbours = Callable[[bool], list[DiskRun]]
"""Gives the other runs of the folder and, if asked to, those of the folders nearby, which it has to read."""


class Diff:
    def __init__(
        self,
        disk: DiskRun,
        tracker: TrackerRun,
        trust_digests: bool,
        given_tags: Collection[str],
        parent_id: str | None,
        neighbours: Neighbours,
    ) -> None:
        """`given_tags` are the keys of the user's own tags. `parent_id` is the tracker's id for the run's parent."""
        self._neighbours = neighbours
        self.disk, self.tracker, self.state, self.limits = disk, tracker, tracker.stored_state, tracker.limits
        self.parent_id, self._given_tags, self._trusts_digests = parent_id, given_tags, trust_digests
        self.run = to_send(disk.run, can_nest=tracker.limits.typed_values)
        self.curves = {key: series for key, series in disk.curves.items() if key in self.run.metrics}
        self.metric_names = tracker.metric_names(disk)
        self.has_other_edits = self.state is not None and self.state.edits != disk.edits_digest
        self.trusted = self.state if trust_digests and self.state and not self.state.pending else None
        """The state, where its digests may stand in for reading the run back."""

    @cached_property
    def position(self) -> Position:
        if self.state is None or self.extends:
            return self._position_by_steps
        if rules.holds_what_was_taken_back(self.disk, self.tracker):
            return Position.OLDER
        if not self._position_by_steps.says_less or self.tracker.foreign:
            return self._position_by_steps
        is_put_right = rules.has_all_its_values_at_other_steps(self.disk, self.tracker) or self.points_of_other_runs
        return Position.AHEAD if is_put_right or self._is_a_later_attempt else self._position_by_steps

    @property
    def _is_a_later_attempt(self) -> bool:
        """A resume that has left no row of the attempt before it, and is not yet as far as that was."""
        state, run = self.tracker.state, self.run
        if self.conflict is None or not self.has_resumed_at(self.conflict):
            return False
        if (run.saved_step or 0) != (state.saved_step or 0):
            return (run.saved_step or 0) > (state.saved_step or 0)
        is_its_own_folder = state.locations[-1] == self.disk.location and rules.was_sent_from_this_machine(self.tracker)
        return is_its_own_folder or run.ended > state.anchor[-1][1]

    @cached_property
    def _position_by_steps(self) -> Position:
        disk, run, state = self.disk, self.run, self.state
        if state is None or disk.reach > state.reach:
            return Position.AHEAD
        gained = 0 if run.times_estimated or state.ended is None else run.ended - state.ended
        sent = self.tracker.sample(disk)
        is_put_right = any(
            held(sent[key], rows.get(key)).any() for rows in (run.abandoned, run.provenance.set_aside) for key in sent
        )
        if gained > _LATER_SECONDS or is_put_right:
            return Position.AHEAD  # as after a resume that is not yet as far as it was
        shorter = (disk.last_step or 0) < (state.last_step or 0) if disk.history else disk.reach < state.reach
        earlier_settings = disk.settings_digest in state.settings[:-1]
        lacks_the_end = gained < -_LATER_SECONDS or (run.saved_step or 0) < (state.saved_step or 0)
        if shorter or earlier_settings or (lacks_the_end and not self.extends and self.conflict is not None):
            return Position.OLDER
        # Another reader may have counted the arrays otherwise.
        is_comparable = self.tracker.reader is Reader.SAME or not (run.sharding and run.sharding.arrays)
        lost_files = lacks_the_end or disk.reach < state.reach or (is_comparable and disk.detail < state.detail)
        return Position.PARTIAL if lost_files else Position.LEVEL

    @property
    def says_less(self) -> bool:
        return self.position.says_less

    @cached_property
    def extends(self) -> bool:
        return self.state is not None and rules.holds_all_that_was_sent(self.disk, self.tracker)

    @cached_property
    def conflict(self) -> int | None:
        return None if self.extends else first_conflict(self.disk, self.tracker)

    def has_resumed_at(self, step: int) -> bool:
        """For a step at which the files have another value than the tracker."""
        state, run = self.tracker.state, self.run
        if not run.times_estimated and run.ended < (state.ended or 0):
            return False  # these files are of the attempt before
        if self.tracker.reader is not Reader.SAME and self.disk.reach <= state.reach:
            return False  # it may be only the reader that has changed
        is_requeued = rules.is_the_same_job_requeued(self.disk, self.tracker)
        return is_requeued or rules.resumed_from_the_last_checkpoint(step, self.tracker)

    def by_tracker_name(self, history: Mapping[str, Series]) -> dict[str, Series]:
        """Also for keys that the run does not have."""
        names, sink = self.metric_names.of, self.tracker.sink
        return {
            names.get(key) or sink.legal_key(series.chart_key if self.limits.chart_names else key): series
            for key, series in history.items()
        }

    @cached_property
    def names_of_other_options(self) -> set[str]:
        """The tracker's metrics that the files have, but that today's options drop or call otherwise."""
        if not (self.disk.edits_digest or (self.state and self.state.edits)):
            return set()
        in_use = {name for key in self.disk.run.metrics for name in self.tracker.names_in_use(self.disk, key)}
        return in_use - set(self.metric_names.of.values())

    @cached_property
    def points_of_other_runs(self) -> dict[str, Series]:
        """The points on the tracker that the files give to another run, by their names there."""
        disk, wanted, stored = (
            self.disk,
            self.by_tracker_name(self.disk.run.metrics),
            self.tracker.every_curve(self.disk),
        )
        rest = by_key(series.take(~held(series, wanted.get(name))) for name, series in stored.items())
        if not any(map(is_measured, rest.values())):
            return {}
        # Checkpoints are rotated all the time, and each sync would read the neighbours.
        is_rotated = disk.run.checkpoint and (last_step(rest.values()) or 0) < (disk.first_step or 0)
        found, is_read_anew = list[Series](), self.tracker.reader is not Reader.SAME
        for other in self._neighbours(is_read_anew or not is_rotated):
            theirs = self.by_tracker_name(other.run.metrics)
            shared = by_key(series.take(held(series, theirs.get(name))) for name, series in rest.items())
            is_kin = len(overlap(disk.measured, other.measured).shared) > 1  # a fuller copy, or a fork
            # One point may be the first of any training with this seed, which a rotation has taken from these files.
            telling = (one for name, one in shared.items() if len(one) > 1 or (is_read_anew and len(theirs[name]) == 1))
            if not is_kin and any(map(is_measured, telling)):
                found += shared.values()
        return by_key(found)

    @cached_property
    def status(self) -> Status:
        """The status to send. A run that has ended is running again only where its files have grown."""
        status, before = self.run.status or "running", self.state.status if self.state else "running"
        if self.position is Position.AHEAD:
            return status
        # A log without a closing line looks finished, until the scheduler adds why it stopped.
        has_a_reason = self.position is Position.LEVEL and (REASON_TAG in self.run.tags or self.run.is_short)
        if self.position is Position.OLDER or (before == "finished" and not has_a_reason):
            return before
        if self.position is Position.PARTIAL and status == "finished":
            return before  # perhaps only because it has lost the file that said otherwise
        return before if status == "running" and not self._lacks_curve_points else status

    @property
    def tracker_status(self) -> Status:
        """A tracker that has no status `failed` gets `killed`."""
        return "killed" if self.status == "failed" and not self.limits.knows_failed else self.status

    @cached_property
    def expected(self) -> dict[str, Series]:
        """The series that belong in the tracker's history."""
        metrics = self.curves if self.limits.chart_names else self.run.metrics
        if not self.says_less:
            return metrics
        taken, last = self.tracker.taken_back_of(self.disk), math.inf
        if self.position is Position.OLDER:  # what it logged once it had parted from the run is of another attempt
            partings = [
                *overlap(self.disk.measured, taken).shared[:1],
                *([] if self.conflict is None else [self.conflict]),
            ]
            last = min(partings, default=math.inf) - 1
            if self.conflict is not None and rules.is_copy_from_before_a_resume(self.conflict, self.disk, self.tracker):
                last = min(last, self.run.saved_step or 0)
        return {key: one.take((one.steps <= last) & ~held(one, taken.get(key))) for key, one in metrics.items()}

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
        """The points read back, for the keys that the digests do not settle."""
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
    def _lacks_curve_points(self) -> bool:
        return any(key in self.disk.curves for key in self.missing)

    @cached_property
    def extras(self) -> dict[str, Series]:
        """Points that were read back and are not in the files."""
        found = {key: series.take(~held(series, self.expected[key])) for key, series in self.stored.items()}
        return {key: series for key, series in found.items() if len(series) and key in self.disk.curves}

    @cached_property
    def summary(self) -> dict[str, float]:
        """The totals that a tracker with a summary lacks, by their names there."""
        return {
            self.metric_names.of[key]: float(series.values[-1])
            for key, series in self.run.metrics.items()
            if self.limits.chart_names and series.summary and not self._has_total(key, series)
        }

    @cached_property
    def shown(self) -> Run:
        return to_show(self.disk.run.model_copy(update={"edits": self.disk.run.edits.without_live_names()}))

    @cached_property
    def figures(self) -> dict[str, float]:
        """The `summary/*` figures that the tracker lacks, or has otherwise. They wait for the run's end."""
        if not self.limits.sorts_by_summary or self.status == "running" or self.says_less or self.tracker.foreign:
            return {}
        wanted = {self.tracker.sink.legal_key(name): value for name, value in sortable_figures(self.shown).items()}
        return lacking_figures(wanted, self.tracker.run, set(self.metric_names.of.values()))

    def _has_total(self, key: str, series: Series) -> bool:
        stored = number(self.tracker.run.summary.get(self.metric_names.of[key]))
        if stored is None:
            return False
        precision = series.precision.coarser(self.state.precision if self.state else series.precision)
        is_same = same_values(comparable(series.values[-1:]), comparable(np.array([stored])), precision)[0]
        return self.says_less or bool(is_same)

    @cached_property
    def fields(self) -> FieldDiff:
        group = self.run.group
        has_a_parent_run = group and not group.recorded_as and self.limits.groups == "parent"
        more = relatives_tags(self.shown, key_of(group) if group and has_a_parent_run else None)
        return FieldDiff(self.disk, self.run, self.tracker, self._given_tags, self.position, self.status, more)

    @cached_property
    def files(self) -> FileDiff:
        wanted = sharding_files(self.run.sharding) | self.fields.overflow.files()
        return FileDiff(wanted, self.tracker, trust_digests=self.trusted is not None)

    @cached_property
    def lacking_files(self) -> dict[str, str]:
        fields = self.fields
        differing = {*fields.missing_tags, *fields.changed_tags, *fields.outdated_tags}
        page_is_outdated = any(key.startswith("sharding") for key in differing)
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
        wanted, current = self.run.group, self.tracker.run.group
        mark = self.state.group if self.state else None
        if wanted is None or self.limits.groups is None:
            return None
        has_its_parent = wanted.recorded_as == "parent" and self.parent_id
        if self.limits.groups == "parent" and wanted.recorded_as and not has_its_parent:
            return None
        if mark == mark_of(wanted):
            return wanted if self.trusted is None and not current else None
        if wanted.is_given:
            return wanted
        return wanted if (not mark and not current) or (has_moved and is_recorded(mark)) else None

    @property
    def lacks_its_parent(self) -> bool:
        group = self.run.group
        return bool(group and group.recorded_as == "parent" == self.limits.groups and not self.parent_id)

    def notes(self) -> list[str]:
        """What this tracker has no place for."""
        notes = self.attachments.notes()
        if self.run.group and not self.limits.groups:
            notes.append("left out the group, as this tracker has none")
        return notes
