"""One pass of `sync` or `verify` over a tree: each folder is read, and synced or verified on each tracker."""

from __future__ import annotations

import contextlib
import gc
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from bridge.commands.options import Options
from bridge.commands.results import Progress, Report, SyncResult, VerifyResult
from bridge.commands.survey import NoRunError, Survey, applied, destination_of
from bridge.errors import SinkError, UsageError
from bridge.identity import moves
from bridge.identity.disk_run import DiskRun
from bridge.identity.resolve import Request
from bridge.model import Run
from bridge.model.own_tags import SUPERSEDED_TAG
from bridge.model.redaction import Secrets, redacted_text
from bridge.reading.assembly import Reading
from bridge.reading.ignored import folded
from bridge.reading.roots import Root
from bridge.reading.workers import open_reader
from bridge.sinks import RemoteRun, Sink
from bridge.sinks.registry import load_sinks
from bridge.support.cache import Cache
from bridge.support.digests import digest
from bridge.syncing.collections import collection_for
from bridge.syncing.connection import Connection
from bridge.syncing.folder import FolderSync, Outcome
from bridge.syncing.unchanged import Brief, Settled, Unchanged

_DAY_SECONDS = 86400


def one_pass(options: Options, progress: Progress | None = None) -> Report[Any]:
    return _Pass(options, load_sinks(options.to, options.destination), progress or Progress()).run()


def watch(options: Options) -> Iterator[Report[SyncResult]]:
    """Each pass starts afresh, so an outage is over when the tracker is back, and nothing piles up."""
    while True:
        try:
            yield one_pass(options)
        except NoRunError as error:  # the training may not have begun
            yield Report(warnings=[str(error)], ignored=error.report.ignored, losses=error.report.losses)
        gc.collect()
        time.sleep(options.interval)


@dataclass(eq=False)
class _Job:
    """One folder on one tracker."""

    root: Root
    connection: Connection
    settled: Settled = field(default_factory=Settled)
    from_cache: bool = False
    """The folder has not changed since the last sync, so it was not read."""
    waiting: dict[str, frozenset[str]] = field(default_factory=dict)
    """For each collection whose verdict waits for the whole tree, the runs that may have moved here."""
    superseded: dict[str, tuple[RemoteRun, str]] = field(default_factory=dict)
    secrets: Secrets = field(default_factory=Secrets)
    """The folder's. Where it was not read, only those that stand in its path."""

    def fail(self, error: Exception) -> None:
        failure = Outcome(error=self.secrets.text(self.connection.message(error)))
        self.settled.runs, self.waiting = [(brief, failure) for brief, _ in self.settled.runs], {}


def _parents_first(groups: list[list[_Job]]) -> list[list[list[_Job]]]:
    """A nested run needs the id that its parent has got on the tracker."""
    by_depth = defaultdict(list)
    for group in groups:
        by_depth[max((run.depth for run in group[0].root.recorded), default=0)].append(group)
    return [by_depth[depth] for depth in sorted(by_depth)]


class _Pass:
    """First each folder that can be decided alone; then those that may have moved; then the overwritten runs."""

    def __init__(self, options: Options, sinks: Sequence[Sink], progress: Progress) -> None:
        self.options, self.sinks, self.progress = options, sinks, progress
        self.writes = options.command == "sync" and not options.dry_run
        self.stop, self.began = threading.Event(), time.time()
        self.moves: dict[Connection, moves.Moves] = {}
        self.saw_run = False

    def run(self) -> Report[Any]:
        options = self.options
        with contextlib.ExitStack() as stack:
            self.cache = stack.enter_context(contextlib.closing(Cache(read_only=not self.writes)))
            self.unchanged = Unchanged(self.cache, options)
            stores = [path for sink in self.sinks for path in getattr(sink, "local_paths", list)()]
            survey = Survey(options, None if options.force else self.cache, stores)
            if survey.parsed_cache:
                stack.callback(survey.parsed_cache.trim)
            if options.run_id and (len(survey.roots) != 1 or len(self.sinks) != 1):
                raise UsageError(f"--run-id needs one run and one tracker; found {len(survey.roots)} folders with runs")
            self.names = survey.names
            self.folders = moves.Folders(survey.found.roots)
            self.connections = [Connection(sink, self.writes, self.cache, self.stop) for sink in self.sinks]
            for connection in self.connections:
                stack.callback(connection.close)
            self.reader = open_reader(options.jobs, options.scheduler, self.stop)
            stack.callback(self.reader.close)
            groups = [[_Job(root, connection) for connection in self.connections] for root in survey.roots]
            jobs = [job for group in groups for job in group]
            self.progress.begin(len(groups))

            for generation in _parents_first(groups):
                self.reader.each(self._first_look, generation, self._open_connections)
            waiting = [group for group in groups if any(job.waiting for job in group)]
            self._find_moves(waiting, jobs)
            self.reader.each(lambda group: self._settle([job for job in group if job.waiting]), waiting)
            for job in jobs if self.writes else ():
                self._finish(job)
            for connection in self.connections:
                connection.extend_parents()
            saw_run = self.saw_run or options.skip_empty  # the cache does not know of the runs that were skipped
            secrets = Secrets(secret for job in jobs for secret in job.secrets)
            fingerprints = {one for job in jobs if job.from_cache for one in job.settled.fingerprints}
            secrets.recognise(fingerprints, [one.path for one in survey.found.ignored] + survey.found.paths_without_run)
            report = survey.report(secrets, saw_run, [one for job in jobs for one in job.settled.ignored])
            return self._completed(report, jobs)

    def _open_connections(self) -> None:
        """Loading a tracker's library takes seconds, which pass while the first folders are read."""
        for connection in self.connections:
            with contextlib.suppress(SinkError):  # each run will report it
                connection.open()

    def _first_look(self, group: list[_Job]) -> None:
        trusting = self.options.command == "sync" and not (self.options.force or self.options.run_id)
        for job in group if trusting else ():
            if settled := self.unchanged.remembered(job.root, job.connection):
                job.settled, job.from_cache = settled, True
                job.secrets.recognise(settled.fingerprints, [job.root.path, job.root.home])
                self.saw_run |= bool(settled.runs)
                for brief, _ in settled.runs if job.root.entries else ():
                    self.names.own(brief.name, job.root)
                try:
                    job.from_cache = self.unchanged.still_holds(settled, job.root, job.connection, job.secrets)
                except Exception as error:
                    job.fail(error)
        self._settle([job for job in group if not job.from_cache])

    def _read(self, root: Root) -> tuple[Reading, list[DiskRun]]:
        reading = self.reader.read(root)
        self.saw_run |= bool(reading.runs)
        reading.runs = applied(self.options, root, reading, self.names)
        if self.options.run_id and (number := len(reading.runs)) != 1:
            path = reading.secrets.path(root.path)
            raise UsageError(f"--run-id needs one run, but {path} holds {number}; name one checkpoint as PATH")
        return reading, [DiskRun(run, root) for run in reading.runs if not run.error]

    def _settle(self, group: list[_Job]) -> None:
        reading, disks = self._read(group[0].root) if group else (Reading(), [])
        waits_quietly = reading.half_written and self.options.patient
        for job in group:
            job.secrets = secrets = reading.secrets
            outcomes = {id(disk.run): one.redacted(secrets) for disk, one in self._outcomes(job, disks).items()}
            job.settled = Settled([], folded(reading.ignored, secrets), secrets.fingerprints())
            for run in reading.runs:
                unread = Outcome("skipped") if waits_quietly else Outcome(error=run.error)
                job.settled.runs.append((Brief.of(run), outcomes.get(id(run), unread)))
        if not any(job.waiting for job in group):
            self.progress.folder_done()

    def _by_collection(self, job: _Job, disks: list[DiskRun]) -> list[tuple[str, list[DiskRun]]]:
        """Also by location, so that a recorded run with no output in this folder is resolved on its own."""
        grouped = defaultdict(list)
        for disk in disks:
            job.connection.open()
            wanted = destination_of(self.options, job.root, disk.run.destination, job.secrets)
            grouped[collection_for(disk, wanted, job.connection, self.cache), disk.location].append(disk)
        return [(collection, members) for (collection, _), members in grouped.items()]

    def _outcomes(self, job: _Job, disks: list[DiskRun]) -> dict[DiskRun, Outcome]:
        connection, options = job.connection, self.options.at(job.root.home)
        folders, failure = list[FolderSync](), None
        # `verify` reports other values as differences, where `sync` would refuse the run.
        force = options.force or (options.command == "verify" and bool(options.run_id))
        request = Request(self.began, self.folders, self.moves.get(connection), force, options.run_id)
        job.waiting = {}
        try:
            for collection, members in self._by_collection(job, disks):
                listing = connection.listing(collection)
                folder = FolderSync(connection, listing, members, options, request, self.progress.points_sent)
                folders.append(folder)
                if wait := connection.attempt(folder.settle, folder.progress):
                    job.waiting[collection] = wait.candidates
                job.superseded |= folder.superseded
        except Exception as error:
            failure = connection.message(error)
        begun = {disk: outcome for folder in folders for disk, outcome in folder.begun.items()}
        outcomes = {disk: begun.get(disk, Outcome()) for disk in disks}
        for disk in begun:
            wanted = destination_of(self.options, job.root, disk.run.destination, job.secrets)
            outcomes[disk].asked_for = connection.sink.collection(wanted)
        for disk in outcomes.keys() - {disk for folder in folders for disk in folder.done}:
            outcomes[disk].action, outcomes[disk].error = "failed", failure
        return outcomes

    def _find_moves(self, waiting: list[list[_Job]], jobs: list[_Job]) -> None:
        taken: dict[Connection, set[str | None]] = defaultdict(set)
        for job in jobs:
            taken[job.connection].update(outcome.run_id for _, outcome in job.settled.runs)
        offers: dict[Connection, list[moves.Offer]] = {connection: [] for connection in self.connections}

        def offers_for(job: _Job, disks: list[DiskRun]) -> list[moves.Offer]:
            found: list[moves.Offer] = []
            for collection, members in self._by_collection(job, [one for one in disks if not one.is_only_recorded]):
                candidates = job.waiting.get(collection, frozenset()) - taken[job.connection]
                found += moves.offers(members, candidates, job.connection.listing(collection), self.folders)
            return found

        def gather(group: list[_Job]) -> None:
            open_jobs = [job for job in group if any(ids - taken[job.connection] for ids in job.waiting.values())]
            disks = self._read(group[0].root)[1] if open_jobs else []
            for job in open_jobs:
                try:
                    offers[job.connection].extend(job.connection.attempt(partial(offers_for, job, disks)))
                except Exception as error:  # creating the run without that answer could double it
                    job.fail(error)

        self.reader.each(gather, waiting)
        self.moves = {connection: moves.Moves(found) for connection, found in offers.items()}

    def _finish(self, job: _Job) -> None:
        connection = job.connection
        try:
            for old, successor in job.superseded.values():
                if old.id not in self.moves[connection].run_ids:
                    connection.attempt(partial(connection.sink.set_tags, old, {SUPERSEDED_TAG: successor}))
        except Exception as error:
            job.fail(error)
        if not job.from_cache and not self.options.run_id:
            self.unchanged.remember(job.root, connection, job.settled, job.secrets)

    def _completed(self, report: Report[Any], jobs: list[_Job]) -> Report[Any]:
        """Adds the results. On entry, `report.runs` has a failed Run for each missing PATH."""
        missing: list[Run] = report.runs
        rows = [(job.connection, brief, outcome) for job in jobs for brief, outcome in job.settled.runs]
        rows += [(one, Brief.of(run), Outcome(error=run.error)) for run in missing for one in self.connections]
        report.runs = [self._result(*row) for row in rows]
        for _, brief, outcome in rows:
            report.add_losses(brief.name, brief.warnings + outcome.losses)
        for connection in self.connections:
            announcements, directions = connection.closing_lines()
            report.announcements += announcements
            report.directions += directions
        if self.options.quiet and self.writes:
            report.losses = self._not_said_before(report.losses)
            report.said_today = set() if self.options.watch else self._said_today(report)
        return report

    def _result(self, connection: Connection, brief: Brief, outcome: Outcome) -> SyncResult | VerifyResult:
        common: dict[str, Any] = {
            "name": brief.name,
            "path": brief.path,
            "status": brief.status,
            "warnings": brief.warnings + outcome.warnings + outcome.news + outcome.losses,
            "notes": brief.notes + outcome.notes,
            "error": outcome.error and redacted_text(outcome.error),
            "to": connection.sink.name,
            "run_id": outcome.run_id,
        }
        if self.options.command == "verify":
            return VerifyResult(**common, differences=outcome.differences)
        points = 0 if outcome.error else outcome.points
        return SyncResult(
            **common, action=outcome.action, url=outcome.url, experiment=outcome.collection, points_sent=points
        )

    def _key_of_command(self, what: str) -> str:
        options, trackers = self.options, [(sink.name, sink.address) for sink in self.sinks]
        where = [getattr(options, name) for name in ("tracking_uri", "experiment", "project", "entity")]
        return digest(what, list(map(os.path.abspath, options.paths)), options.shard, trackers, where)

    def _not_said_before(self, losses: list[str]) -> list[str]:
        """cron mails whatever is printed, so the same command says a thing once for as long as it holds."""
        key = self._key_of_command("said")
        before, now = set(self.cache.get(key) or ()), list(map(digest, losses))
        if before != set(now):
            self.cache.put(key, now)
        return [loss for loss in losses if digest(loss) not in before]

    def _said_today(self, report: Report[Any]) -> set[str]:
        """A failure needs someone, so unlike a loss it is said again each day."""
        key, errors = self._key_of_command("failed"), {run.error for run in report.runs if run.error}
        before: dict[str, float] = self.cache.get(key) or {}
        recent = {name: said for name, said in before.items() if 0 <= self.began - said < _DAY_SECONDS}
        if (now := {digest(error): recent.get(digest(error), self.began) for error in errors}) != before:
            self.cache.put(key, now)
        return {error for error in errors if digest(error) in recent}
