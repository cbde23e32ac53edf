"""Applies the options to a tree: which roots a command is about, and what their runs are called."""

from __future__ import annotations

import contextlib
import posixpath
import re
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import fields, replace
from itertools import chain

from bridge import live
from bridge.adapters import registry
from bridge.commands.options import Options, PathTable
from bridge.commands.results import Report
from bridge.compose.assembly import Reading, read_root
from bridge.compose.explaining import folded
from bridge.compose.workers import open_reader
from bridge.errors import UsageError
from bridge.model import Group, Ignored, Run, Status
from bridge.model.edited import to_show
from bridge.model.edits import Edits
from bridge.model.redaction import Secrets, redact, redacted_text
from bridge.parsing.file_names import is_promising
from bridge.scan.chosen_files import list_files
from bridge.scan.claims import Declared, Scope
from bridge.scan.discovery import LOOSE_SETTINGS, UNKNOWN, discover
from bridge.scan.globs import absolute_globs
from bridge.scan.naming import RecordedNames, tell_apart
from bridge.scan.roots import Root
from bridge.scan.walk import Exclusion, resolved
from bridge.sinks import Destination
from bridge.support.cache import Cache
from bridge.support.digests import digest
from bridge.support.parsed_cache import ParsedCache
from bridge.support.words import listed


class NoRunError(UsageError):
    """The paths hold no run, or none yet. `report` has what was ignored."""

    def __init__(self, message: str, report: Report[Run]) -> None:
        super().__init__(message)
        self.report = report

    def __reduce__(self) -> tuple[type, tuple[str, Report[Run]]]:
        return NoRunError, (str(self), self.report)


class Survey:
    def __init__(self, options: Options, cache: Cache | None, destinations: Collection[str] = ()) -> None:
        self._options, for_tracker = options, options.command != "inspect"
        # `verify` reads all again, so that it also checks what a sync took from the cache.
        version = registry.installed().version
        self.parsed_cache = (
            ParsedCache(version, cache.read_only) if cache and options.command in ("sync", "status") else None
        )
        scope = Scope(
            _included(options), _exclusion(options), _patterns(options), _pattern_globs(options), _declared(options)
        )
        excluded = digest(options.exclude, [(table.glob, table.within("exclude")) for table in options.tables])
        choice = live.Choice(scope.exclude.covers, excluded, self.parsed_cache)
        self._trackers = {top: one for top in map(resolved, options.paths) if (one := live.tracker_at(top, choice))}
        try:
            self.found = discover(
                options.paths,
                scope,
                cache,
                for_tracker,
                options.explain,
                destinations,
                parsed_cache=self.parsed_cache,
                live=self._trackers,
            )
        except BaseException:
            self.close()
            raise
        self.names = RecordedNames()
        if not self.found.roots:
            self.close()
            self.report(Secrets(), saw_run=False)  # raises NoRunError, except for `status`
        (part, parts), now = options.shard, time.time()
        ours = [root for root in self.found.roots if parts == 1 or int(digest(root.relative), 16) % parts == part]
        ours = [root for root in ours if not (options.own_root_only and root.relative)]
        too_old = {root for root in ours if root.modified < now - options.at(root.home).since}
        self.roots = [root for root in ours if root not in too_old]
        self.found.ignored += [Ignored(root.path, "it is older than --since") for root in ours if root in too_old]
        wanted = {root: globs for root in self.roots if (globs := options.at(root.home).files)}
        list_files(wanted, self.found.roots, scope.exclude)

    def close(self) -> None:
        for tracker in self._trackers.values():
            tracker.close()
        if self.parsed_cache:
            self.parsed_cache.trim()

    def report(
        self, secrets: Secrets, saw_run: bool, ignored: Iterable[Ignored] = (), passed_over: Iterable[Ignored] = ()
    ) -> Report[Run]:
        """All that concerns no single run, with a failed Run for each missing PATH. Raises where there is no run.

        `secrets` are those of all the runs.
        """
        options, found = self._options, self.found
        report: Report[Run] = Report(
            strict=options.strict, passed_over=folded([*found.passed_over, *passed_over], secrets)
        )
        empty = [Ignored(path, "no run was found here", lost=True) for path in found.paths_without_run if found.roots]
        report.ignored = folded([*found.ignored, *empty, *ignored], secrets)
        report.warnings = list(map(secrets.text, (*options.warnings, *registry.installed().problems)))
        report.warnings += [f"{one.path}: {one.reason}" for one in report.ignored if one.lost]
        report.losses = list(report.warnings)
        looked_everywhere = not found.roots or len(self.roots) == len(found.roots)
        if looked_everywhere and not saw_run and options.command != "status":  # there, all runs may be orphans
            raise NoRunError(secrets.text(self._why_no_run(report)), report)
        unused = [f"`{table.glob}`" for table in options.tables if not _is_used(table, found.roots)]
        if unused and not options.own_root_only:  # no warning, since one options file may serve many trees
            report.directions.append(redacted_text(f"No run here matches these [[path]] globs: {listed(unused)}"))
        for path, cause in found.missing.items():
            report.runs.append(redact(Run(name=posixpath.basename(path), path=path, error=f"{path}: {cause}"), secrets))
        return report

    def _why_no_run(self, report: Report[Run]) -> str:
        paths, found = self._options.paths, self.found
        problems = [f"{path}: {cause}" for path, cause in found.missing.items()]
        if len(problems) < len(set(paths)):
            loose = sum(one.reason == LOOSE_SETTINGS for one in found.ignored)
            settings = f" ({loose} settings file(s) only add to a run)" if loose else ""
            problems.append(f"no run found in {', '.join(map(str, paths))}{settings}")
        others = [one for one in report.ignored if LOOSE_SETTINGS not in one.reason]
        others.sort(
            key=lambda one: (not one.lost, one.reason == UNKNOWN, not is_promising(posixpath.basename(one.path)))
        )
        causes = list(dict.fromkeys([*(f"{one.path}: {one.reason}" for one in others), *report.warnings]))
        advice = [] if causes or found.missing else ["`runbridge inspect --explain` says why each file was passed over"]
        return "; ".join(problems + causes[:3] + advice)


def _is_used(table: PathTable, roots: list[Root]) -> bool:
    """Only a table with a `pattern` or a `run` can be about single files."""
    if table.values and table.values.keys() <= {"include", "exclude"}:  # it may be why there is no run
        return True
    files = (
        (entry.file.path for root in roots for entry in root.entries) if "pattern" in table.values or table.run else ()
    )
    return any(map(table.covers, chain((root.home for root in roots), files)))


def _included(options: Options) -> list[str]:
    globs = [glob for table in options.tables for glob in table.within("include")]
    return [*options.include, *globs, *absolute_globs([*options.include, *globs], _folders_of_globs(options))]


def _exclusion(options: Options) -> Exclusion:
    everything = {f"{resolved(path)}/*" for path in options.paths}  # `runs/*` below PATH `runs` means a folder in it
    absolute = [glob for glob in absolute_globs(options.exclude, _folders_of_globs(options)) if glob not in everything]
    return Exclusion(
        [*options.exclude, *absolute], [table.excludes for table in options.tables if table.within("exclude")]
    )


def _folders_of_globs(options: Options) -> list[str]:
    return [".", *([str(options.config.parent)] if options.config else [])]


def _patterns(options: Options) -> Callable[[str], tuple[str, ...]]:
    if not _pattern_globs(options):
        return lambda path: options.pattern
    return lambda path: options.at(path).pattern


def _declared(options: Options) -> Callable[[str], Declared | None]:
    tables = [table for table in reversed(options.tables) if table.run]  # a later one wins

    def declared(path: str) -> Declared | None:
        found = (Declared(str(table.run), table.glob, match) for table in tables if (match := table.match_of(path)))
        return next(found, None)

    return declared


def _pattern_globs(options: Options) -> list[str]:
    return [table.glob for table in options.tables if "pattern" in table.values]


def inspect(options: Options) -> Report[Run]:
    survey, readings = Survey(options, None), dict[str, Reading]()
    reader = open_reader(options.jobs, options.scheduler, threading.Event())
    with contextlib.closing(survey), contextlib.closing(reader):
        reader.each(lambda root: readings.update({root.path: reader.read(root)}), survey.roots)
    runs = [to_show(run) for root in survey.roots for run in applied(options, root, readings[root.path], survey.names)]
    return _report_of(survey, list(readings.values()), runs)


def read_in_turn(options: Options, take: Callable[[Run], None]) -> Report[Run]:
    """Like `inspect`, but each run goes to `take`, and then gives up its curves and attachments."""
    readings, runs = [], []
    with contextlib.closing(Survey(options, None)) as survey:
        for root in survey.roots:
            readings.append(reading := read_root(root))
            for run in map(to_show, applied(options, root, reading, survey.names)):
                if not run.error:
                    take(run)
                runs.append(Run(name=run.name, path=run.path, error=run.error, warnings=run.warnings))
            reading.runs = runs[-1:] if reading.runs else []
    return _report_of(survey, readings, runs)


def _report_of(survey: Survey, readings: list[Reading], runs: list[Run]) -> Report[Run]:
    report = survey.report(
        Secrets(secret for reading in readings for secret in reading.secrets),
        any(reading.runs for reading in readings),
        [one for reading in readings for one in reading.ignored],
        [one for reading in readings for one in reading.passed_over],
    )
    report.runs[:0] = runs
    for run in report.runs:
        report.add_losses(run.name, run.warnings)
    return report


def two_runs(options: Options) -> tuple[Run, Run]:
    """For `diff`: the one run of each of two paths."""
    runs = []
    for path in options.paths:
        found = inspect(options.model_copy(update={"paths": (path,)})).runs
        if len(found) != 1:
            names = listed([run.name for run in found], 3)
            raise UsageError(redacted_text(f"{path} holds {len(found)} runs ({names}); name the folder or file of one"))
        if found[0].error:
            raise UsageError(found[0].error)
        runs.append(found[0])
    first, second = runs
    if first.name == second.name:
        first.name, second.name = f"{first.name} (A)", f"{second.name} (B)"
    return first, second


def aged(options: Options, status: Status | None, modified: float) -> Status | None:
    return "killed" if status == "running" and time.time() - modified > options.stale_after else status


def applied(options: Options, root: Root, reading: Reading, names: RecordedNames) -> list[Run]:
    """The root's runs as the options name, tag and select them."""
    options, secrets = options.at(root.home), reading.secrets
    secrets.learn_from_params({**options.params, **options.tags})
    edits = Edits(secrets.params(options.params), options.drop, options.rename, options.names == "live")
    runs = [run for run in reading.runs if run.error or not options.skip_empty or not _is_empty(run)]
    for run in runs:
        run.status, run.edits = aged(options, run.status, run.modified), edits.on_top_of(run.edits)
        run.warnings += [] if options.patient else run.unsettled.half_written
        if options.no_media:
            run.attachments = [one for one in run.attachments if one.kind == "file"]
        try:
            destination_of(options, root, {}, secrets)
            given = _filled(secrets.text(options.name or ""), root, options)
            is_a_trackers = run.recording and run.recording.is_alone  # there, names need not differ
            run.name = secrets.path(given or (run.name if is_a_trackers else names.own(run.name, root)))
            run.tags |= secrets.params({key: _filled(value, root, options) for key, value in options.tags.items()})
            if group := _filled(secrets.text(options.group or ""), root, options):
                run.group = Group(secrets.path(group))
        except UsageError as error:
            run.error = run.error or secrets.text(str(error))
    if options.name:
        tell_apart(runs, [run.checkpoint for run in runs])
    return runs


def named_destination(options: Options) -> Destination:
    return Destination(**{field.name: getattr(options, field.name) for field in fields(Destination)})


def destination_of(options: Options, root: Root, recorded: Mapping[str, str], secrets: Secrets) -> Destination:
    """What a callback recorded is the default, so that a later sync finds the same run."""
    options = options.at(root.home)
    experiment, project = (
        secrets.key(_filled(name, root, options) or "") for name in (options.experiment, options.project)
    )
    return replace(
        named_destination(options),
        experiment=experiment or recorded.get("experiment"),
        project=project or recorded.get("project"),
    )


def _is_empty(run: Run) -> bool:
    return not run.history and not (run.sharding and run.sharding.arrays)


def _filled(template: str | None, root: Root, options: Options) -> str | None:
    def folder(match: re.Match[str]) -> str:
        folders = root.folders_below(resolved(options.root)) if options.root else root.folders
        if not 0 < int(match[1]) <= len(folders):
            top = options.root or "PATH"
            raise UsageError(
                f"{root.path}: {match[0]} in {template!r} needs a run that lies {match[1]} folder(s) below {top}"
            )
        return folders[int(match[1]) - 1]

    return template and re.sub(r"\{(\d+)\}", folder, template)
