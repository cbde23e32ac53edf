"""A tracker in memory."""

from __future__ import annotations

import copy
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from bridge.errors import KeyDeletedError, KeyTakenError, TerminalError
from bridge.model import Attachment, Series
from bridge.model.attachment import BY_STEP
from bridge.model.own_tags import LOCATION_TAG
from bridge.model.points import to_remove
from bridge.sinks import Handover, Limits, NewRun, RemoteRun, Sink, Update
from bridge.sinks.base import OWN_FILES, Lack


@dataclass
class _Stored:
    run: RemoteRun
    points: dict[str, Series] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    attachments: list[Attachment] = field(default_factory=list)


def _place(attachment: Attachment) -> object:
    """A later table or file takes the place of an earlier one."""
    return attachment.id if attachment.kind in BY_STEP else (attachment.kind, attachment.key)


class MemorySink(Sink):
    """Behaves as its limits say. It keeps every point that it is given, so that a repeat shows."""

    name = "memory"

    def __init__(self, limits: Limits | None = None) -> None:
        self.limits = limits or Limits()
        self.address = uuid.uuid4().hex
        self._runs: dict[tuple[str, str], _Stored] = {}

    def _stored(self, run: RemoteRun) -> _Stored:
        return self._runs[run.collection, run.id]

    def find_runs(
        self, collection: str, location: str | None = None, params: Sequence[str] = ()
    ) -> Iterable[RemoteRun]:
        runs = (self.get_run(*place) for place in list(self._runs) if place[0] == collection)
        return [run for run in runs if run and location in (None, run.tags.get(LOCATION_TAG))]

    def get_run(self, collection: str, run_id: str) -> RemoteRun | None:
        stored = self._runs.get((collection, run_id))
        if stored is None or (stored.run.deleted and self.limits.key_is_id):  # as W&B hides deleted runs
            return None
        return copy.deepcopy(stored.run)

    def read_points(self, run: RemoteRun, step_keys: Mapping[str, str]) -> dict[str, Series]:
        return {key: series for key, series in self._stored(run).points.items() if key in step_keys}

    def read_file(self, run: RemoteRun, name: str) -> bytes | None:
        return self._stored(run).files.get(name)

    def lacking_attachments(self, run: RemoteRun, attachments: Sequence[Attachment], thorough: bool) -> dict[str, Lack]:
        held = {_place(one): one.id for one in self._stored(run).attachments}
        lacking = (one for one in attachments if held.get(_place(one)) != one.id)
        return {one.id: "changed" if _place(one) in held else "missing" for one in lacking}

    def find_elsewhere(self, collection: str, params: Sequence[str]) -> Iterable[RemoteRun]:
        return [run for other in {name for name, _ in list(self._runs)} - {collection} for run in self.find_runs(other)]

    def find_sent_elsewhere(self, collection: str) -> Iterable[RemoteRun]:
        return [run for run in self.find_elsewhere(collection, ()) if LOCATION_TAG in run.tags]

    def file_names(self, run: RemoteRun) -> list[str]:
        return list(self._stored(run).files)

    def create(self, collection: str, new: NewRun) -> RemoteRun:
        run = RemoteRun(new.key if self.limits.key_is_id else uuid.uuid4().hex, collection, name=new.name)
        if taken := self._runs.get((collection, run.id)):
            raise (KeyDeletedError if taken.run.deleted else KeyTakenError)(run.id)
        run.url, run.status, run.tags = f"memory://{collection}/{run.id}", "running", dict(new.tags)
        if self.limits.tags_are_params:
            run.params = run.tags
        self._runs[collection, run.id] = _Stored(run)
        return copy.deepcopy(run)

    def append(self, run: RemoteRun, update: Update, progress: Callable[[int], None]) -> None:
        stored = self._stored(run)
        run = stored.run
        changed = [key for key, value in update.params.items() if run.params.get(key, value) != value]
        if changed and not self.limits.params_can_change:
            raise TerminalError(f"the param {changed[0]} cannot change")
        run.tags.update(update.tags)
        run.params.update(update.params)
        run.summary.update(update.summary)
        stored.files.update(update.files)
        stored.attachments += update.attachments
        run.description, run.group = update.description or run.description, update.group or run.group
        for series in update.series:
            points = Series.of(series.key, series.steps, series.values, series.times, step_key=series.step_key)
            stored.points[series.key] = stored.points.get(series.key, points.take(slice(0))).followed_by([points])
            run.metric_keys |= {series.key}
            progress(len(series))
        run.status, run.name = update.status, update.name or run.name

    def set_tags(self, run: RemoteRun, tags: Mapping[str, str | None]) -> None:
        stored = self._stored(run).run.tags
        stored.update(tags)
        for key in [key for key, value in tags.items() if value is None]:
            del stored[key]

    def take_back(self, run: RemoteRun, going: Sequence[Series], staying: Mapping[str, Series]) -> None:
        stored = self._stored(run)
        for wrong in (one for one in going if one.key in stored.points):
            series = stored.points.pop(wrong.key)
            if len(left := series.take(~to_remove(series, wrong, staying.get(wrong.key)))):
                stored.points[wrong.key] = left
        stored.run.metric_keys = frozenset(stored.points)

    def carry_over(self, handover: Handover) -> None:
        old, new = self._stored(handover.old), self._stored(handover.new)
        new.files |= {
            name: one for name, one in old.files.items() if handover.with_own or not name.startswith(OWN_FILES)
        }
        if handover.with_own:
            new.attachments = list(old.attachments)

    def retire(self, old: RemoteRun, new: RemoteRun, tags: Mapping[str, str], description: str) -> None:
        run = self._stored(old).run
        run.tags.update(tags)
        run.description = description
        for child in (one.run for one in self._runs.values() if one.run.group == old.id):
            child.group = new.id
        run.deleted |= not self.limits.key_is_id  # there, a deletion could not be undone

    def delete(self, run: RemoteRun) -> None:
        self._stored(run).run.deleted = True
