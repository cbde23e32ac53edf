"""Which experiment or project a run goes into."""

from __future__ import annotations

from dataclasses import replace

from bridge.errors import TerminalError
from bridge.identity import recorded
from bridge.identity.disk_run import DiskRun
from bridge.sinks import Destination
from bridge.sinks.base import DEFAULT_COLLECTION
from bridge.support.cache import Cache
from bridge.support.digests import digest
from bridge.syncing.connection import Connection


def collection_for(disk: DiskRun, wanted: Destination, connection: Connection, cache: Cache) -> str:
    """Where nobody has named one, a recorded run's own. But a run stays where an earlier sync has put it."""
    sink, recording = connection.sink, disk.run.recording
    named = sink.collection(wanted)
    if named != DEFAULT_COLLECTION or named in (wanted.experiment, wanted.project):
        return named
    # An output folder alone does not show that it was once sent together with its tracker's record.
    key = digest("collection", sink.name, sink.address, disk.key(0), length=32)
    recordings = sorted(recording.every if recording else (), key=lambda one: one.tracker != sink.name)
    own = [
        sink.collection(replace(wanted, experiment=name, project=name))
        for one in recordings
        if (name := one.collection)
    ]
    if not own:
        return str(cache.get(key) or named)
    chosen = next((one for one in (*own, named) if _has_sent(disk, one, connection)), own[0])
    if not disk.is_only_recorded:
        cache.put(key, chosen)
    return chosen


def _has_sent(disk: DiskRun, collection: str, connection: Connection) -> bool:
    try:
        return recorded.has_sent(disk, connection.look_into(collection))
    except TerminalError:  # it may be closed to this login. Where the tracker is down, the run fails all the same
        return False
