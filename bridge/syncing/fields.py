"""Which of a run's params and tags the tracker lacks, or has with another value."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from bridge.identity.disk_run import DiskRun
from bridge.identity.state import is_among, new_edits_tags
from bridge.identity.tracker_run import TrackerRun
from bridge.model import Param, Run, Status
from bridge.model.ending import EXIT_TAGS
from bridge.model.findings import PASSING_TAGS
from bridge.model.own_tags import FORMATS_TAG, NOTES_TAG, STATUS_TAG
from bridge.model.settings import param_text
from bridge.model.sharding import UNCERTAIN_TAGS
from bridge.parsing.text import UNDECODABLE
from bridge.sinks.names import cut, is_stored
from bridge.support.digests import short
from bridge.support.properties import cached_property
from bridge.syncing.overflow import Overflow, most_telling_first, room_for_params, room_for_tags
from bridge.syncing.position import Position


class FieldDiff:
    def __init__(
        self,
        disk: DiskRun,
        run: Run,
        tracker: TrackerRun,
        given_tags: Collection[str],
        position: Position,
        status: Status,
        own_tags: Mapping[str, str],
    ) -> None:
        """`run` and `status` are as they are to be sent. `given_tags` are the keys of the user's own tags."""
        self.run, self.position, self.status, self._own_tags = run, position, status, own_tags
        self.tracker, self.state, self.limits = tracker, tracker.stored_state, tracker.limits
        self.metric_names = tracker.metric_names(disk)
        self.param_names, self.tag_names = tracker.param_names(run.params), tracker.tag_names(disk)
        self.given_tags = {self.tag_names.of[key] for key in given_tags if key in self.tag_names.of}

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
    def _differing_params(self) -> list[str]:
        if self.position.says_less or self.tracker.foreign:  # a framework's own logger spells values its own way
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
        """Those that can be sent. Where params cannot change, the new value goes into a tag, which needs room."""
        if self.limits.params_can_change or self._room_for_tags is None:
            return self._differing_params
        stored, names = self.tracker.run.tags, self.param_names.of
        untagged = [key for key in self._differing_params if self.tracker.changed_tag(names[key]) not in stored]
        without_room = untagged[self._room_for_tags - len(self.missing_tags) :]
        return [key for key in self._differing_params if key not in without_room]

    @cached_property
    def tags(self) -> dict[str, Any]:
        """Every tag that the run should have, except those that identify it."""
        run = self.run
        own = {
            "runbridge.checkpoint": run.checkpoint,
            FORMATS_TAG: ",".join(run.formats),
            "runbridge.time": "estimated" if run.times_estimated else "recorded",
            NOTES_TAG: "; ".join(run.notes),
            STATUS_TAG: self.status,
            **self._own_tags,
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
        """Tags to remove: how an earlier attempt of the training ended, and figures that no longer hold."""
        exit_is_outdated = self.position is Position.AHEAD or (self._files_tell_the_end and not self.position.says_less)
        has_arrays = self.run.sharding and self.run.sharding.arrays and not self.position.says_less
        keys = (*(EXIT_TAGS if exit_is_outdated else ()), *(UNCERTAIN_TAGS if has_arrays else ()))
        sent = [key for key in keys if key in self.tracker.run.tags and key not in self.run.params]
        stored, digests = self.tracker.run.tags, self.state.tags if self.state and not self.position.says_less else []
        sent += [key for key in PASSING_TAGS if key in stored and is_among(short(key, stored[key]), digests)]
        return [key for key in sent if key not in self.tags] if self.state else []

    @cached_property
    def rename_tags(self) -> dict[str, str]:
        """The new tags that record renamed keys, and the user's drops and renames."""
        wishes = new_edits_tags(self.run.edits, self.tracker.run)
        return wishes | self.metric_names.new_tags | self.param_names.new_tags | self.tag_names.new_tags

    @cached_property
    def _room_for_tags(self) -> int | None:
        return room_for_tags(self.limits, {*self.tracker.run.tags, *self.rename_tags})

    @cached_property
    def _absent_tags(self) -> list[str]:
        return [key for key in self.tags if key not in self.tracker.run.tags]

    @cached_property
    def missing_tags(self) -> list[str]:
        """Those that the tracker has room for."""
        return self._absent_tags[: self._room_for_tags]

    @cached_property
    def changed_tags(self) -> list[str]:
        stored = self.tracker.run.tags
        wrong = [key for key, value in self.tags.items() if key in stored and not is_stored(value, stored[key])]
        return [key for key in wrong if not self.position.says_less or key in self.given_tags or key == STATUS_TAG]

    @cached_property
    def overflow(self) -> Overflow:
        params = self._absent_params[len(self.missing_params) :]
        params += sorted(set(self._differing_params) - set(self.changed_params))
        tags = {key: self.tags[key] for key in self._absent_tags[len(self.missing_tags) :]}
        return Overflow(self.run, self.limits, params, tags)
