"""Remembers the runs that went to a tracker whose listings lack deleted runs, and may be minutes late.

Such a tracker is asked by id. But an id alone misses a run whose folder has since moved or gained a settings file.
"""

from __future__ import annotations

import time
from collections.abc import Sequence

from bridge.identity.disk_run import DiskRun
from bridge.identity.state import State, seal_of
from bridge.model.own_tags import LOCATION_TAG, PATH_TAG
from bridge.sinks import RemoteRun, Sink
from bridge.sinks.names import cut
from bridge.support.cache import Cache
from bridge.support.digests import digest

_VALUE_CHARS = 300
_LONGEST_LAG_SECONDS = 3600


class SentRuns:
    def __init__(self, sink: Sink, cache: Cache) -> None:
        self._sink, self._cache, self._needed = sink, cache, sink.limits.key_is_id

    def _prefix(self, collection: str) -> str:
        return digest("sent", self._sink.name, self._sink.address, collection)

    def remember(self, collection: str, run_id: str, disk: DiskRun, state: State) -> None:
        if self._needed:
            tags = state.as_tags() | {LOCATION_TAG: state.locations[-1], PATH_TAG: disk.run.path}
            params = {self._sink.legal_key(key): cut(value, _VALUE_CHARS) for key, value in disk.settings.items()}
            entry = {"id": run_id, "name": disk.run.name, "tags": tags, "params": params}
            self._cache.put(f"{self._prefix(collection)}/{run_id}", entry)

    def caught_up(self, collection: str, listed: Sequence[RemoteRun]) -> list[RemoteRun]:
        """The listing, with the runs that were sent a short while ago as they are now."""
        runs, since = {run.id: run for run in listed}, time.time() - _LONGEST_LAG_SECONDS
        for entry in self._cache.below(self._prefix(collection), since=since) if self._needed else []:
            sent = RemoteRun(collection=collection, **entry)
            is_behind = sent.id not in runs or seal_of(runs[sent.id]) != seal_of(sent)
            if is_behind and (run := self._sink.get_run(collection, sent.id)):
                runs[run.id] = run
        return list(runs.values())

    def unlisted(self, collection: str, listed: Sequence[RemoteRun]) -> list[RemoteRun]:
        """The runs that were sent and are not listed. Only creating one again tells a deletion from a wiped tracker."""
        entries = self._cache.below(self._prefix(collection), but={run.id for run in listed}) if self._needed else []
        return [RemoteRun(collection=collection, deleted=True, **entry) for entry in entries]
