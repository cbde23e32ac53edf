"""Which experiment or project a run goes into."""

from __future__ import annotations

from dataclasses import replace

from bridge.commands.options import Options
from bridge.errors import TerminalError
from bridge.identity import recorded
from bridge.identity.disk_run import DiskRun
from bridge.sinks import Destination, Sink
from bridge.sinks.base import DEFAULT_COLLECTION
from bridge.support.cache import Cache
from bridge.support.digests import digest
from bridge.syncing.connection import Connection


def collection_for(disk: DiskRun, wanted: Destination, connection: Connection, cache: Cache) -> str:
    """A run stays where an earlier sync has put it. A new one goes where its tracker keeps the user's new runs."""
    sink = connection.sink
    named = sink.collection(wanted)
    is_named = named != DEFAULT_COLLECTION or named in (wanted.experiment, wanted.project)
    collection = named if is_named else _own_collection(disk, wanted, connection, cache)
    # A callback records even the default's name, so that name counts as no choice.
    place = connection.place_for_new_runs(collection, is_named and named != DEFAULT_COLLECTION)
    # The place may depend on the current directory, and cron has another.
    key = digest("place", sink.name, sink.address, collection, disk.location, length=32)
    if earlier := cache.get(key):
        return str(earlier)
    if place == collection or _has_sent(disk, collection, connection, or_its_like=True):
        return collection
    cache.put(key, place)
    return place


def is_spelt_out(wanted: Destination, options: Options, sink: Sink) -> bool:
    """A name that is given as a flag or an argument asks for a copy there, even of a run that lives elsewhere."""
    names = (sink.collection(replace(wanted, experiment=name, project=name)) for name in options.spelt_out)
    return sink.collection(wanted) in names


def _own_collection(disk: DiskRun, wanted: Destination, connection: Connection, cache: Cache) -> str:
    """Where nobody has named a collection: the one that the run had on its own tracker, else the default."""
    sink, recording = connection.sink, disk.run.recording
    # An output folder alone does not show that it was once sent together with its tracker's recording.
    key = digest("collection", sink.name, sink.address, disk.key(0), length=32)
    recordings = sorted(recording.every if recording else (), key=lambda one: one.tracker != sink.name)
    own = [
        sink.collection(replace(wanted, experiment=name, project=name))
        for one in recordings
        if (name := one.collection)
    ]
    if not own:
        return str(cache.get(key) or DEFAULT_COLLECTION)
    chosen = next((one for one in (*own, DEFAULT_COLLECTION) if _has_sent(disk, one, connection)), own[0])
    if not disk.is_only_recorded:
        cache.put(key, chosen)
    return chosen


def _has_sent(disk: DiskRun, collection: str, connection: Connection, or_its_like: bool = False) -> bool:
    """`or_its_like` also counts a run that may have moved here."""
    try:
        listing = connection.look_into(collection)
    except TerminalError:  # it may be closed to this login. Where the tracker is down, the run fails all the same
        return False
    return recorded.has_sent(disk, listing) or bool(or_its_like and disk.history and listing.resembling(disk))
