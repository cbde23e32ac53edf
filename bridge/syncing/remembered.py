"""Remembers the runs that went to a tracker whose listings lack deleted runs, and may be minutes late.

Such a tracker is asked by id. But an id alone misses a run whose folder has since moved or gained a settings file.
"""

from __future__ import annotations

import time
from collections.abc import Container, Sequence
from dataclasses import replace

from bridge.identity.disk_run import DiskRun
from bridge.identity.state import State, seal_of, state_of
from bridge.model.own_tags import LOCATION_TAG, PATH_TAG, RETRACTED_TAG
from bridge.sinks import RemoteRun, Sink
from bridge.sinks.names import cut
from bridge.support.cache import Cache
from bridge.support.digests import digest
from bridge.syncing import ledger
from bridge.syncing.ledger import Ledger

_VALUE_CHARS = 300
_LONGEST_LAG_SECONDS = 3600
_SEAL = "seal"
"""Among a remembered run's tags: the seal that a listing shows once it has caught up."""


class SentRuns:
    """The cache has this machine's runs with their paths and settings. The ledger has every machine's, as digests."""

    def __init__(self, sink: Sink, cache: Cache) -> None:
        self._sink, self._cache, self._needed = sink, cache, sink.limits.key_is_id
        self.ledgers: dict[str, Ledger] = {}

    def _prefix(self, collection: str) -> str:
        return digest("sent", self._sink.name, self._sink.address, collection)

    def remember(self, collection: str, run_id: str, disk: DiskRun, state: State, is_retracted: bool = False) -> None:
        if not self._needed:
            return
        seal = seal_of(RemoteRun(run_id, collection, tags=state.as_tags()))
        # A resume may train over the last points, and one point is too few to know a run that has moved.
        state = state.model_copy(update={"sample": state.sample + disk.second_points})
        tags = state.as_tags() | {LOCATION_TAG: state.locations[-1], PATH_TAG: disk.run.path, _SEAL: seal}
        tags |= {RETRACTED_TAG: "yes"} if is_retracted else {}
        params = {self._sink.legal_key(key): cut(value, _VALUE_CHARS) for key, value in disk.settings.items()}
        entry = {"id": run_id, "name": disk.run.name, "tags": tags, "params": params}
        self._cache.put(f"{self._prefix(collection)}/{run_id}", entry)
        if book := self.ledgers.get(collection):
            book.note(run_id, ledger.entry_of(state, disk.settings, True, is_retracted))

    def caught_up(self, collection: str, listed: Sequence[RemoteRun]) -> list[RemoteRun]:
        """The listing, with the runs that were sent a short while ago as they are now."""
        runs, since = {run.id: run for run in listed}, time.time() - _LONGEST_LAG_SECONDS
        for entry in self._cache.below(self._prefix(collection), since=since) if self._needed else []:
            is_behind = entry["id"] not in runs or seal_of(runs[entry["id"]]) != entry["tags"].get(_SEAL)
            if is_behind and (run := self._sink.get_run(collection, entry["id"])):
                runs[run.id] = run
        return list(runs.values())

    def unlisted(self, collection: str, listed: Sequence[RemoteRun]) -> list[RemoteRun]:
        """The runs that were sent and are not listed."""
        ids = {run.id for run in listed}
        entries = self._cache.below(self._prefix(collection), but=ids) if self._needed else []
        runs = {entry["id"]: RemoteRun(collection=collection, deleted=True, **entry) for entry in entries}
        if not self._sink.limits.keeps_ledger:
            return list(runs.values())
        if collection not in self.ledgers:
            self.ledgers[collection] = Ledger(self._sink, collection, listed, self._cache)
        for run_id, entry in self.ledgers[collection].entries.items():
            if run_id not in ids:
                noted, cached = ledger.as_run(run_id, entry, collection), runs.get(run_id)
                is_as_recent = cached and cached.tags[LOCATION_TAG] == noted.tags[LOCATION_TAG]
                runs[run_id] = (
                    replace(cached, tags=cached.tags | ledger.flags_of(entry)) if cached and is_as_recent else noted
                )
        return list(runs.values())

    def hand_to_ledger(self, collection: str, listed: Container[str]) -> None:
        """Notes there what only the cache knows, as after an upgrade."""
        if (book := self.ledgers.get(collection)) is None:
            return
        for entry in self._cache.below(self._prefix(collection), but=book.entries):
            run = RemoteRun(collection=collection, **entry)
            if state := state_of(run):
                book.note(run.id, ledger.entry_of(state, run.params, run.id in listed, RETRACTED_TAG in run.tags))
