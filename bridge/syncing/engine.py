"""One pass of a command over a tree: each folder is read, and dealt with on each tracker."""

from __future__ import annotations

import contextlib
import gc
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from bridge.commands.options import Options
from bridge.commands.results import CHANGES, Progress, Report, SyncResult, VerifyResult
from bridge.commands.survey import NoRunError, Survey, applied, destination_of, named_destination
from bridge.compose.assembly import Reading
from bridge.compose.explaining import folded
from bridge.compose.workers import open_reader
from bridge.errors import SinkError, UsageError
from bridge.identity import moves
from bridge.identity.disk_run import DiskRun
from bridge.identity.resolve import Request
from bridge.model import Run
from bridge.model.own_tags import SUPERSEDED_TAG
from bridge.model.redaction import Secrets, redacted_text
from bridge.scan.roots import Root
from bridge.scan.walk import resolved
from bridge.sinks import Destination, RemoteRun, Sink
from bridge.sinks.registry import load_sinks
from bridge.support.cache import Cache
from bridge.support.words import counted
from bridge.syncing.collections import collection_for, is_spelt_out
from bridge.syncing.connection import Connection
from bridge.syncing.folder import FolderSync, FolderVerify
from bridge.syncing.journal import Journal
from bridge.syncing.mend import MOST_RUNS_UNASKED
from bridge.syncing.orphans import mark_as_killed, orphans_in, vanished_from
from bridge.syncing.outcome import Outcome
from bridge.syncing.unchanged import Brief, Settled, Unchanged
from bridge.syncing.undoing import FolderResend, FolderRetract

_FOLDER_IS_GONE = "its folder is gone, and it has been silent for longer than --stale-after, so it counts as killed"
_Row = tuple[Connection, Brief, Outcome]
_WORK = {"verify": FolderVerify, "resend": FolderResend, "retract": FolderRetract}


def one_pass(options: Options, progress: Progress | None = None) -> Report[Any]:
    sinks = load_sinks(options.to, named_destination(options))
    if options.command in ("resend", "retract") and not (options.yes or options.dry_run):
        trial = _Pass(options.updated({"dry_run": True}), sinks, Progress()).run()
        if trial.needs_yes:
            raise UsageError(f"{trial.needs_yes}. Nothing was changed: --dry-run shows more, and --yes goes ahead")
    return _Pass(options, sinks, progress or Progress()).run()


def watch(options: Options, progress: Progress | None = None) -> Iterator[Report[SyncResult]]:
    """Each pass starts afresh, so an outage is over when the tracker is back, and nothing piles up.

    `progress` is told only of the first pass.
    """
    while True:
        try:
            yield one_pass(options, progress)
        except NoRunError as error:  # the training may not have begun
            yield Report(warnings=[str(error)], ignored=error.report.ignored, losses=error.report.losses)
        progress = None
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
    was_begun: bool = False
    mends_by_a_new_reader: int = 0
    """So many of its runs wait until it is known how many there are in the whole tree."""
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
    """First each folder that can be decided alone; then those that may have moved; then those that a change of
    reader would mend; then the runs that were overwritten, or whose folders are gone.
    """

    def __init__(self, options: Options, sinks: Sequence[Sink], progress: Progress) -> None:
        self.options, self.sinks, self.progress = options, sinks, progress
        self.writes = options.command not in ("verify", "status") and not options.dry_run
        self.new_reader_may_mend = True if options.yes or options.command != "sync" else None
        """None until the whole tree has shown how many runs a change of reader would mend."""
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
            stack.callback(survey.close)
            if options.run_id and (len(survey.roots) != 1 or len(self.sinks) != 1):
                found = f"{counted(len(survey.roots), 'folder')} with runs and {counted(len(self.sinks), 'tracker')}"
                raise UsageError(f"--run-id needs one run and one tracker; found {found}")
            self.names, self.found = survey.names, survey.found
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
                changed = [[job for job in group if not self._is_unchanged(job)] for group in generation]
                for _ in range(changed.count([])):
                    self.progress.folder_done()
                self.reader.each(self._settle, list(filter(None, changed)), self._open_connections)
            waiting = [group for group in groups if any(job.waiting for job in group)]
            self._find_moves(waiting, jobs)
            self.reader.each(lambda group: self._settle([job for job in group if job.waiting]), waiting)
            mends = (
                sum(job.mends_by_a_new_reader for job in jobs if job.connection is one) for one in self.connections
            )
            self.new_reader_may_mend = max(mends, default=0) <= MOST_RUNS_UNASKED
            held = [[job for job in group if job.mends_by_a_new_reader] for group in groups]
            self.reader.each(self._settle, list(filter(None, held)))
            troubles = {connection: connection.write_ledgers() for connection in self.connections}
            for job in jobs if self.writes else ():
                self._finish(job, may_be_skipped=not troubles[job.connection])
            for connection in self.connections:
                connection.relate_runs(is_one_of_several=options.shard[1] > 1)
            saw_run = self.saw_run or options.skip_empty  # the cache does not know of the runs that were skipped
            secrets = Secrets(secret for job in jobs for secret in job.secrets)
            fingerprints = {one for job in jobs if job.from_cache for one in job.settled.fingerprints}
            secrets.recognise(fingerprints, [one.path for one in survey.found.ignored] + survey.found.paths_without_run)
            report = survey.report(secrets, saw_run, [one for job in jobs for one in job.settled.ignored])
            for warning in (warning for warnings in troubles.values() for warning in warnings):
                report.add_warning(warning)
            return self._completed(report, jobs)

    def _open_connections(self) -> None:
        """Loading a tracker's library takes seconds, which pass while the first folders are read."""
        for connection in self.connections:
            with contextlib.suppress(SinkError):  # each run will report it
                connection.open()

    def _is_unchanged(self, job: _Job) -> bool:
        """If so, the job is settled from the cache."""
        trusting = self.options.command in ("sync", "status") and not (self.options.force or self.options.run_id)
        if trusting and (settled := self.unchanged.remembered(job.root, job.connection)):
            job.settled, job.from_cache = settled, True
            job.secrets.recognise(settled.fingerprints, [job.root.path, job.root.home])
            self.saw_run |= bool(settled.runs)
            for brief, _ in settled.runs if job.root.entries else ():
                self.names.own(brief.name, job.root)
            try:
                job.from_cache = self.unchanged.still_holds(settled, job.root, job.connection, job.secrets)
            except Exception as error:
                job.fail(error)
        return job.from_cache

    @property
    def _may_send_open_rows(self) -> bool:
        """A sync may be a job's last step, with no other to follow. A number that proves cut can be taken back."""
        can_mend = all(sink.limits.removes_points or sink.limits.replaces_runs for sink in self.sinks)
        return can_mend and not (self.options.watch or self.options.keep_ids)

    def _read(self, root: Root) -> tuple[Reading, list[DiskRun]]:
        reading = self.reader.read(root)
        if (
            any(run.unsettled.half_written for run in reading.runs)
            and self._may_send_open_rows
            and root.has_come_to_rest()
        ):
            reading = self.reader.read(root)
        self.saw_run |= bool(reading.runs)
        reading.runs = applied(self.options, root, reading, self.names)
        if self.options.run_id and (number := len(reading.runs)) != 1:
            path = reading.secrets.path(root.path)
            raise UsageError(f"--run-id needs one run, but {path} holds {number}; name one checkpoint as PATH")
        return reading, [DiskRun(run, root) for run in reading.runs if not run.error]

    def _settle(self, group: list[_Job]) -> None:
        reading, disks = self._read(group[0].root)
        waits_quietly = reading.half_written and self.options.patient
        for job in group:
            job.secrets = secrets = reading.secrets
            outcomes = {id(disk.run): one.redacted(secrets) for disk, one in self._outcomes(job, disks).items()}
            earlier = [outcome for _, outcome in job.settled.runs] if not job.from_cache and job.was_begun else []
            job.settled = Settled([], folded(reading.ignored, secrets), secrets.fingerprints())
            for run in reading.runs:
                unread = Outcome("skipped") if waits_quietly else Outcome(error=run.error)
                job.settled.runs.append((Brief.of(run), outcomes.get(id(run), unread)))
            # A folder may have runs in several collections, of which only one has waited.
            for (_, outcome), before in zip(job.settled.runs, earlier, strict=False):
                if outcome.action == "unchanged" and before.action in CHANGES:
                    vars(outcome).update(vars(before))
            job.was_begun = True
        if not any(job.waiting or job.mends_by_a_new_reader for job in group):
            self.progress.folder_done()

    def _destination(self, job: _Job, disk: DiskRun) -> Destination:
        return destination_of(self.options, job.root, disk.run.own_logger.destination, job.secrets)

    def _by_collection(self, job: _Job, disks: list[DiskRun]) -> list[tuple[str, list[DiskRun]]]:
        """Also by location, so that a recorded run with no output in this folder is resolved on its own."""
        grouped = defaultdict(list)
        for disk in disks:
            job.connection.open()
            wanted = self._destination(job, disk)
            grouped[collection_for(disk, wanted, job.connection, self.cache), disk.location].append(disk)
        return [(collection, members) for (collection, _), members in grouped.items()]

    def _outcomes(self, job: _Job, disks: list[DiskRun]) -> dict[DiskRun, Outcome]:
        connection, options = job.connection, self.options.at(job.root.home)
        folders, failure = list[FolderSync](), None
        # `verify` reports other values as differences, where `sync` would refuse the run.
        force = options.force or (options.command == "verify" and bool(options.run_id))
        request = Request(
            self.began, self.folders, self.moves.get(connection), force, options.run_id, options.command == "resend"
        )
        job.waiting, job.mends_by_a_new_reader = {}, 0
        try:
            for collection, members in self._by_collection(job, disks):
                listing = connection.listing(collection)
                wanted = self._destination(job, members[0])
                # `resend` moves a run to the collection that it names.
                wants_a_copy = is_spelt_out(wanted, options, connection.sink) and not request.resends
                others = None if wants_a_copy else partial(connection.listings_that_may_have, besides=collection)
                folder = _WORK.get(options.command, FolderSync)(
                    connection, listing, members, options, replace(request, others=others), self.progress.points_sent
                )
                folder.new_reader_may_mend = self.new_reader_may_mend
                folders.append(folder)
                if wait := connection.attempt(folder.settle, folder.progress):
                    job.waiting[collection] = wait.candidates
                job.superseded |= folder.superseded
                job.mends_by_a_new_reader += folder.mends_by_a_new_reader
        except Exception as error:
            failure = connection.message(error)
        begun = {disk: outcome for folder in folders for disk, outcome in folder.begun.items()}
        outcomes = {disk: begun.get(disk, Outcome()) for disk in disks}
        for disk in begun:
            outcomes[disk].asked_for = connection.sink.collection(self._destination(job, disk))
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

    def _finish(self, job: _Job, may_be_skipped: bool) -> None:
        """`may_be_skipped`: the next sync need not read the folder, if it has not changed."""
        connection = job.connection
        try:
            for old, successor in job.superseded.values():
                if old.id not in self.moves[connection].run_ids:
                    connection.attempt(partial(connection.sink.set_tags, old, {SUPERSEDED_TAG: successor}))
        except Exception as error:
            job.fail(error)
        if may_be_skipped and not job.from_cache and not self.options.run_id and self.options.command == "sync":
            self.unchanged.remember(job.root, connection, job.settled, job.secrets)

    def _completed(self, report: Report[Any], jobs: list[_Job]) -> Report[Any]:
        """Adds the results. On entry, `report.runs` has a failed Run for each missing PATH."""
        missing: list[Run] = report.runs
        rows: list[_Row] = [(job.connection, brief, outcome) for job in jobs for brief, outcome in job.settled.runs]
        rows += [(one, Brief.of(run), Outcome(error=run.error)) for run in missing for one in self.connections]
        for connection in self.connections:
            self._look_for_orphans(connection, rows, report)
        report.runs = [self._result(*row) for row in rows]
        for _, brief, outcome in rows:
            report.add_losses(brief.name, brief.warnings + outcome.losses)
        for connection in self.connections:
            announcements, directions = connection.closing_lines()
            report.announcements += announcements
            report.directions += directions
        journal = Journal(self.cache, self.options, self.sinks, self.began)
        if self.options.command == "status":
            report.last_sync, report.failures = journal.last_sync(), journal.failures()
        if self.writes:
            journal.record(report)
        if self.options.quiet and self.writes:
            report.losses = journal.not_said_before(report.losses)
            report.said_today = set() if self.options.watch else journal.said_today(report)
        if self.options.command in ("resend", "retract") and not self.options.yes:
            report.needs_yes = self._why_yes_is_needed(rows)
        return report

    def _look_for_orphans(self, connection: Connection, rows: list[_Row], report: Report[Any]) -> None:
        """`status` lists them all. A sync looks only for running ones, in the collections that it has listed anyway."""
        options, is_status = self.options, self.options.command == "status"
        outcomes = [(brief, outcome) for one, brief, outcome in rows if one is connection]
        has_failed = any(brief.status and outcome.error for brief, outcome in outcomes)  # that run may have moved
        if options.command not in ("sync", "status") or options.own_root_only or options.shard[0] or has_failed:
            return
        seen = {run_id for _, outcome in outcomes for run_id in (outcome.run_id, outcome.replaces)}
        tops = [top for top in map(resolved, options.paths) if top not in self.found.missing]
        with contextlib.suppress(SinkError):  # the next pass tries again
            listings = (
                connection.attempt(partial(connection.every_listing, "")) if is_status else connection.open_listings()
            )
            for listing in listings.values():
                for orphan in orphans_in(listing, tops, seen, only_running=not is_status):
                    report.orphans.append(shown := orphan.shown(connection.sink.name))
                    is_dead = orphan.is_dead(options.at(orphan.path).stale_after)
                    if is_dead and (not self.writes or connection.attempt(partial(mark_as_killed, listing, orphan))):
                        shown.status, shown.is_newly_dead = "killed", True
                        report.add_warning(f"{shown.name}: {_FOLDER_IS_GONE}")
                for orphan in vanished_from(listing, self.found, seen):
                    report.orphans.append(shown := orphan.shown(connection.sink.name))
                    report.add_warning(f"{shown.name}: it has vanished from its source, and stays on the tracker")

    def _why_yes_is_needed(self, rows: list[_Row]) -> str | None:
        for _, brief, outcome in rows:
            if outcome.needs_yes:
                return f"{brief.name}: {outcome.news[0]}"
        going = Counter(one for one, _, outcome in rows if outcome.action in (*CHANGES, "retracted"))
        most = max(going.values(), default=0)
        return f"this would {self.options.command} {counted(most, 'run')}" if most > MOST_RUNS_UNASKED else None

    def _result(self, connection: Connection, brief: Brief, outcome: Outcome) -> SyncResult | VerifyResult:
        common: dict[str, Any] = {
            "name": brief.name,
            "path": brief.path,
            "status": brief.status,
            "warnings": brief.warnings + outcome.warnings + outcome.news + outcome.losses,
            "notes": brief.notes + outcome.notes + outcome.remarks,
            "error": outcome.error and redacted_text(outcome.error),
            "to": connection.sink.name,
            "run_id": outcome.run_id,
        }
        if self.options.command == "verify":
            return VerifyResult(**common, differences=outcome.differences)
        return SyncResult(
            **common,
            action=outcome.action,
            url=outcome.url,
            experiment=outcome.collection,
            points_sent=0 if outcome.error else outcome.points,
            points_taken_back=0 if outcome.error else outcome.points_taken_back,
            replaces=None if outcome.error else outcome.replaces,
            remarks=outcome.remarks,
            is_due=outcome.is_due,
            status_before=outcome.status_before,
            diverged_at=brief.diverged_at,
            is_newly_diverged=outcome.is_newly_diverged,
        )
