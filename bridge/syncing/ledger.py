"""A run in each project that says which runs were sent there, for a tracker that cannot list deleted ones.

It holds ids, steps and digests. Each writer has a file of its own, so that none overwrites another's.

`ledger/<machine>.json` is an object with `format` (1) and `runs`, which has for each run's id a part of its state, and
whether it was retracted. It is written when a run is created, moves, changes its settings or is retracted, and not when
it grows.
"""

from __future__ import annotations

import itertools
import json
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from bridge.errors import KeyDeletedError, KeyTakenError, TerminalError, TransientError
from bridge.identity.state import State, is_among, settings_digests, value_digest
from bridge.model import Param
from bridge.model.own_tags import LEDGER_TAG, LOCATION_TAG, RETRACTED_TAG, STATE_TAG
from bridge.sinks import NewRun, RemoteRun, Sink, Update
from bridge.support.cache import Cache
from bridge.support.digests import digest, short
from bridge.support.locks import locked, machine_lock_file
from bridge.syncing.turns import this_writer

Entry = dict[str, Any]

_FORMAT = 1
_FOLDER, _JOB_TYPE = "ledger/", "runbridge"
_DESCRIPTION = (
    "runbridge notes here which runs it has sent, so that one which you delete stays deleted. Please keep it."
)
_FIELDS = {"key", "created", "machine", "locations", "recorded", "settings", "facts", "sample", "first_logged"}
_FIELDS |= {"history", "ends", "points", "first_step", "last_step", "reach", "saved_step", "status", "hashed_settings"}


def entry_of(state: State, settings: Mapping[str, Param], is_confirmed: bool, is_retracted: bool) -> Entry:
    """`is_confirmed`: the tracker was seen to have the run, or to refuse its id."""
    given = {key: value for key, value in settings.items() if not is_among(short(key), state.derived)}
    hashed = {
        "sample": [(name, step, value_digest(value), is_first) for name, step, value, is_first in state.sample],
        "hashed_settings": " ".join(f"{key}={value}" for key, value in settings_digests(given).items()),
    }
    fields = json.loads(state.model_copy(update=hashed).model_dump_json(include=_FIELDS, exclude_defaults=True))
    return {"state": fields, "confirmed": is_confirmed, "retracted": is_retracted, "noted": time.time()}


def _essentials(entry: Entry) -> object:
    """A run that has only grown is still known by its old entry, so that is no reason to write."""
    state = entry["state"]
    steps = len({state.get("first_step"), state.get("last_step")} - {None})
    place = state["locations"][-1], state.get("recorded")
    return place, state.get("settings", [])[-1:], steps or state.get("facts"), entry["confirmed"], entry["retracted"]


def flags_of(entry: Entry) -> dict[str, str]:
    return {tag: "yes" for tag, field in ((LEDGER_TAG, "confirmed"), (RETRACTED_TAG, "retracted")) if entry[field]}


def as_run(run_id: str, entry: Entry, collection: str) -> RemoteRun:
    tags = {STATE_TAG: json.dumps(entry["state"]), LOCATION_TAG: entry["state"]["locations"][-1]}
    return RemoteRun(run_id, collection, deleted=True, tags=tags | flags_of(entry))


def is_surely_deleted(unlisted: RemoteRun) -> bool:
    """The cache alone cannot tell a deleted run from a tracker that was wiped, and its ledger with it."""
    return LEDGER_TAG in unlisted.tags or RETRACTED_TAG in unlisted.tags


class Ledger:
    def __init__(self, sink: Sink, collection: str, listed: Sequence[RemoteRun], cache: Cache) -> None:
        self._sink, self._collection, self._cache = sink, collection, cache
        self._run = min((run for run in listed if LEDGER_TAG in run.tags), key=lambda run: run.id, default=None)
        self.entries = self._read(self._run) if self._run else {}
        self._noted: dict[str, Entry] = {}
        self._lock = threading.Lock()

    def _read(self, run: RemoteRun) -> dict[str, Entry]:
        """Each write gives the run's tag a new value, so an unchanged ledger costs no request."""
        key, revision = digest("ledger", self._sink.address, self._collection, run.id), str(run.tags[LEDGER_TAG])
        if (cached := self._cache.get(key, revision)) is not None:
            return cast(dict[str, Entry], cached)
        entries = _latest(self._file(run, name) for name in self._sink.file_names(run) if name.startswith(_FOLDER))
        self._cache.put(key, entries, revision)
        return entries

    def _file(self, run: RemoteRun, name: str) -> dict[str, Entry]:
        content = self._sink.read_file(run, name)
        try:
            document = json.loads(content) if content else {"format": _FORMAT, "runs": {}}
            if document["format"] != _FORMAT:
                raise TerminalError(f"the ledger ({run.url}) was written by a newer runbridge; upgrade this one")
            return {str(run_id): entry for run_id, entry in cast(Any, document)["runs"].items()}
        except (ValueError, TypeError, LookupError, AttributeError):
            raise TerminalError(f"the file {name} of the ledger ({run.url}) is damaged; remove it") from None

    def note(self, run_id: str, entry: Entry) -> None:
        with self._lock:
            if run_id not in self.entries or _essentials(self.entries[run_id]) != _essentials(entry):
                self.entries[run_id] = self._noted[run_id] = entry

    def write(self, check_stop: Callable[[], None]) -> None:
        if not self._noted:
            return
        name, now = f"{_FOLDER}{this_writer()}.json", time.time()
        with locked(machine_lock_file(f"{self._sink.name}-ledger"), check_stop):
            run, is_new = (self._run, False) if self._run else self._make()
            entries = _latest([{} if is_new else self._file(run, name), self._noted])
            content = json.dumps({"format": _FORMAT, "runs": entries}, separators=(",", ":")).encode()
            update = Update("finished", now, now, files={name: content}, description=_DESCRIPTION if is_new else None)
            self._sink.append(run, update, lambda points: None)
            self._sink.set_tags(run, {LEDGER_TAG: uuid.uuid4().hex[:12]})
        self._noted = {}

    def _make(self) -> tuple[RemoteRun, bool]:
        """Returns the run, and whether it is new. All machines choose the same id, which a listing may not show yet."""
        tags = {LOCATION_TAG: digest("ledger"), LEDGER_TAG: uuid.uuid4().hex[:12]}
        for attempt in itertools.count():
            new = NewRun(digest("ledger", attempt, length=20), "runbridge ledger", time.time(), tags, "runbridge")
            try:
                return self._sink.create(self._collection, replace(new, status="finished", job_type=_JOB_TYPE)), True
            except KeyDeletedError:
                continue
            except KeyTakenError:
                break
        if (run := self._sink.get_run(self._collection, new.key)) is None:
            raise TransientError("the ledger cannot be read yet")
        return run, False


def _latest(files: Iterable[Mapping[str, Entry]]) -> dict[str, Entry]:
    pairs = (pair for entries in files for pair in entries.items())
    return dict(sorted(pairs, key=lambda pair: (pair[1]["confirmed"], pair[1]["noted"])))
