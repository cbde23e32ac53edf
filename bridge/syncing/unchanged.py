"""Recognises a folder that has not changed since it was synced, without parsing it."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field

from bridge.commands.options import Options
from bridge.commands.survey import aged, destination_of, named_destination
from bridge.identity.listing import Listing
from bridge.identity.state import seal_of
from bridge.model import Ignored, Run, Status
from bridge.model.own_tags import LOCATION_TAG
from bridge.model.redaction.secrets import Fingerprint, Secrets
from bridge.scan.roots import Root
from bridge.sinks import RemoteRun
from bridge.support.cache import Cache
from bridge.support.digests import digest
from bridge.syncing.connection import Connection
from bridge.syncing.outcome import Outcome


@dataclass
class Brief:
    """What is kept of a run once it has been dealt with."""

    name: str
    path: str
    status: Status | None = None
    modified: float = 0.0
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    destination: dict[str, str] = field(default_factory=dict)
    growing: bool = False
    diverged_at: int | None = None

    @classmethod
    def of(cls, run: Run) -> Brief:
        destination, growing = run.own_logger.destination, run.unsettled.growing
        brief = cls(run.name, run.path, run.status, run.modified, run.warnings, run.notes, destination, growing)
        brief.diverged_at = run.divergence.step if run.divergence else None
        return brief


@dataclass
class Settled:
    """What came of one folder on one tracker."""

    runs: list[tuple[Brief, Outcome]] = field(default_factory=list)
    ignored: list[Ignored] = field(default_factory=list)
    fingerprints: list[Fingerprint] = field(default_factory=list)
    """Of the folder's secrets, to keep them out of what a sync prints that does not read the folder."""


class Unchanged:
    """An entry counts only while the tracker still has the run, in the very state that the sync left it in."""

    def __init__(self, cache: Cache, options: Options) -> None:
        self._cache, self._options = cache, options
        self._shaping = options.digest_of_shaping()

    def _key_and_stamp(self, root: Root, connection: Connection) -> tuple[str, str]:
        options = self._options.at(root.home)
        sink, where = connection.sink, (vars(named_destination(options)), options.spelt_out)
        shaping = self._shaping if options is self._options else options.digest_of_shaping()
        key = digest("root", root.path, sink.name, sink.address, where, length=32)
        return key, digest(root.fingerprint, root.relative, root.name, shaping)

    def remember(self, root: Root, connection: Connection, settled: Settled, secrets: Secrets) -> None:
        recognisable = Secrets()
        recognisable.recognise(settled.fingerprints, [root.path])
        if recognisable.path(root.path) != secrets.path(root.path):
            return  # its path has a secret that is too short for a fingerprint
        if not settled.runs and any(entry.file.fresh for entry in root.entries):
            return  # its only row may have been held back
        if all(one.seal and not (one.error or one.losses or brief.growing) for brief, one in settled.runs):
            key, stamp = self._key_and_stamp(root, connection)
            self._cache.put(key, asdict(settled), stamp)

    def remembered(self, root: Root, connection: Connection) -> Settled | None:
        entry = self._cache.get(*self._key_and_stamp(root, connection))
        if entry is None:
            return None
        runs = [(Brief(**brief), Outcome(**outcome)) for brief, outcome in entry["runs"]]
        fingerprints = [(length, short) for length, short in entry["fingerprints"]]
        return Settled(runs, [Ignored(**one) for one in entry["ignored"]], fingerprints)

    def still_holds(self, settled: Settled, root: Root, connection: Connection, secrets: Secrets) -> bool:
        """If so, brings the outcomes up to date."""
        for brief, outcome in settled.runs:
            connection.open()
            wanted = destination_of(self._options, root, brief.destination, secrets)
            if connection.sink.collection(wanted) != outcome.asked_for:
                return False
            listing = connection.listing(str(outcome.collection))
            run = listing.by_id.get(str(outcome.run_id))
            gone_silent = aged(self._options.at(root.home), brief.status, brief.modified) != brief.status
            if run is None or seal_of(run) != outcome.seal or gone_silent or listing.by_id.keys() & outcome.own_ids:
                return False
            if run.deleted and _was_sent_again(run, listing, settled):
                return False
            outcome.url = run.url
            outcome.as_a_repeat()
        return True


def _was_sent_again(deleted: RemoteRun, listing: Listing, settled: Settled) -> bool:
    others = listing.ids_at(str(deleted.tags.get(LOCATION_TAG))) - {outcome.run_id for _, outcome in settled.runs}
    return any(not listing.by_id[one].deleted for one in others & listing.by_id.keys())
