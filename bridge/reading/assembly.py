"""Shares a root's files out among its trainings, and makes a run of each."""

from __future__ import annotations

import contextlib
import posixpath
import traceback
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bridge.adapters import Role
from bridge.model import Ignored, Run
from bridge.model.origin import origin_of
from bridge.model.points import by_key
from bridge.model.redaction import Redactor, redact
from bridge.parsing.files import is_url
from bridge.reading import released
from bridge.reading.accounts import unused, what_it_gave
from bridge.reading.consoles.chaining import trainings_of
from bridge.reading.consoles.joining import join
from bridge.reading.figures import add_figures
from bridge.reading.filling import fill, makes_run, most_trusted_first
from bridge.reading.fitting import fitted
from bridge.reading.grouping import trainings
from bridge.reading.leftovers import leftovers
from bridge.reading.media import add_media
from bridge.reading.naming import tell_apart
from bridge.reading.performance import add_performance, add_restarts
from bridge.reading.restarts import Chains
from bridge.reading.roots import Root
from bridge.reading.run_files import add_files
from bridge.reading.shares import Shares
from bridge.reading.sources import Damage, Source, Sources, checkpoint_names
from bridge.reading.surroundings import add_surroundings
from bridge.reading.timeline import Timeline
from bridge.reading.twins.joining import with_recorded
from bridge.support.words import listed

_LONGEST_LABEL = 60


@dataclass
class Reading:
    """A root's runs, the oldest first. Their statuses are what the files say, whatever time has passed."""

    runs: list[Run] = field(default_factory=list)
    ignored: list[Ignored] = field(default_factory=list)
    passed_over: list[Ignored] = field(default_factory=list)
    """For `--explain`: files whose content the runs have from others."""
    half_written: bool = False
    """Nothing was readable, but only because the files are being written."""
    traceback: str | None = None
    """Of an unexpected failure, which may have been in another process."""


def read_root(root: Root) -> Reading:
    """Never raises: whatever goes wrong is that root's error, and stops no other."""
    try:
        reading = _assemble(root) if root.entries else Reading()
        if root.recorded:
            reading.runs = with_recorded(reading.runs, root)
    except Exception as error:
        reading = failed_reading(root, f"{root.path}: could not be read ({type(error).__name__}: {error})")
        reading.traceback = traceback.format_exc()
    return reading


def failed_reading(root: Root, error: str) -> Reading:
    return Reading([redact(Run(name=root.name, path=root.path, error=error))])


class _Assembled(NamedTuple):
    run: Run
    timeline: Timeline
    extra: list[Source]
    left_out: dict[str, str]
    """For the path of each file that is not this training's after all, the reason."""
    printed: Timeline | None = None
    """The same training in a console log, where better files have its history."""

    @property
    def paths(self) -> set[str]:
        return {source.entry.file.path for source in self.timeline.sources + self.extra}


def _runs_of(sources: Sources, histories: list[Source], chains: type[Chains]) -> list[_Assembled]:
    root, found = sources.root, []
    timelines, loose = trainings(histories, chains)
    joined = join(trainings_of(sources.jobs()), timelines)
    if joined.own and not timelines:  # the last printed training is the one that the other files describe
        timelines.append(joined.own.pop())
    timelines = timelines or [Timeline()]
    shares = Shares(timelines, sources)
    for timeline in (timeline for timeline in joined.own if makes_run(timeline.sources)):
        run = Run(name=root.name, path=root.path, owner=_owner(root.path))
        fill(run, timeline, [], {})
        run.origin = origin_of(run)
        found.append(_Assembled(run, timeline, [], {}))
    for timeline in timelines:
        extra = [source for source in loose if shares.preference(timeline, source.entry)]
        extra += sources.others(partial(shares.preference, timeline))
        extra = [source for source in extra if not (source.facts.scores and shares.is_shared(timeline, source.entry))]
        extra += joined.sources.get(timeline, [])
        if not makes_run(extra + timeline.sources):
            continue
        run = Run(name=root.name, path=root.path, owner=_owner(root.path))
        _add_damage(run, [damage for damage in sources.damaged if shares.concerns(timeline, damage.entry)])
        left_out = leftovers(extra, timeline, run)
        extra = [source for source in extra if source.entry.file.path not in left_out]
        fill(run, timeline, extra, shares.checkpoints[timeline])
        run.origin = origin_of(run)
        printed = joined.as_printed.get(timeline)
        if printed and printed.history:
            run.former.append(Run(name="", path="", metrics=printed.history, abandoned=by_key(printed.abandoned)))
        found.append(_Assembled(run, timeline, extra, left_out, printed))
    return found


def _add_what_release_1_read(found: list[_Assembled], sources: Sources) -> None:
    """Each run that it made goes to the one that has most of its history's files, and among those to the last."""
    former: dict[int, list[Run]] = {}
    for part in released.released_roots(sources):
        for old in _runs_of(part, part.histories(), released.ReleasedChains):
            paths = {source.entry.file.path for source in old.timeline.sources} or old.paths
            shared, heir = max((len(paths & new.paths), number) for number, new in enumerate(found))
            former.setdefault(heir, []).extend([old.run] if shared else [])
    for heir, runs in former.items():
        if runs:
            released.inherit(found[heir].run, sources.root, runs, has_rivals=len(found) > 1)


def _place_files_of_media(found: list[_Assembled], histories: list[Source]) -> None:
    """A file that has pictures and no curve goes to the training that was going on when it was begun."""
    used = {path for one in found for path in one.paths}
    for source in histories:
        if found and source.facts.attachments and not source.facts.series and source.entry.file.path not in used:
            begun = [one for one in found if one.run.started <= source.facts.attachments[0].time]
            (begun[-1] if begun else found[0]).extra.append(source)


def _labels(found: list[_Assembled]) -> list[str | None]:
    """What tells a root's runs apart. Of a trial's settings, only those that differ do."""
    trials = [set(one.run.trial.split(", ")) if one.run.trial else set() for one in found]
    common = set.intersection(*trials) if len(trials) > 1 else set()
    told = [", ".join(sorted(trial - common)) for trial in trials]
    short_enough = all(len(label) <= _LONGEST_LABEL for label in told)
    return [
        (label if short_enough else "") or one.run.checkpoint or _first_file_or_folder(one.timeline)
        for one, label in zip(found, told, strict=True)
    ]


def _first_file_or_folder(timeline: Timeline) -> str | None:
    if not timeline.sources:
        return None
    entry, facts, _ = timeline.sources[0]
    if facts.stream or facts.snapshot:
        return posixpath.basename(facts.session or entry.file.folder.path)
    return entry.file.stem


def _assemble(root: Root) -> Reading:
    sources = Sources(root)
    histories = [] if root.errors else fitted(sources.histories())
    found = _runs_of(sources, histories, Chains)
    if found and released.may_differ(sources):
        _add_what_release_1_read(found, sources)
    reading = Reading([one.run for one in found])
    _place_files_of_media(found, histories)
    for run, timeline, extra, _, printed in found:
        ranked = [source.facts for source in most_trusted_first(timeline, extra)]
        add_figures(run, ranked)
        add_performance(run, ranked, printed.history if printed else {})
        add_restarts(run, ranked, timeline.restarts)
        add_surroundings(run, root, timeline.sources + extra)
        in_order = sorted(timeline.sources + extra, key=lambda source: source.facts.started or 0)
        add_media(run, [source.facts.attachments for source in in_order], redactor := Redactor(run.params))
        if run is found[-1].run or run.trial:  # an earlier training's files have been written over
            add_files(run, root.files, redactor)
        run.growing |= sources.denied
        run.notes += [f"left out {name}: not committed" for name in checkpoint_names(sources.uncommitted)]
        if root.explain:
            run.files = {source.entry.file.path: what_it_gave(source.facts) for source in timeline.sources + extra}
    if sources.errors:
        return failed_reading(root, listed(sources.errors, 3))
    damaged = [damage for damage in sources.damaged if damage.entry.claim.role is not Role.SETTINGS]
    if damaged and not reading.runs:
        reading = failed_reading(root, "; ".join(_by_cause([(one.entry.file.path, one.cause) for one in damaged])))
        reading.half_written = all(damage.half_written for damage in damaged)
        return reading
    tell_apart(reading.runs, _labels(found))
    reading.runs = list(map(redact, reading.runs))
    reasons = {path: reason for one in found for path, reason in one.left_out.items()}
    for file, routine in unused(sources, {path for one in found for path in one.paths}, reasons):
        if root.explain or not routine:
            (reading.passed_over if routine else reading.ignored).append(file)
    return reading


def _by_cause(files: list[tuple[str, str]]) -> list[str]:
    causes = dict.fromkeys(cause for _, cause in files)
    return [f"{listed([name for name, own in files if own == cause], 3)}: {cause}" for cause in causes]


def _add_damage(run: Run, damaged: list[Damage]) -> None:
    for messages, half_written in ((run.warnings, False), (run.half_written, True)):
        messages += _by_cause(
            [(one.entry.short_path, one.cause) for one in damaged if one.half_written is half_written]
        )


def _owner(path: str) -> str | None:
    with contextlib.suppress(OSError, KeyError, NotImplementedError):
        return None if is_url(path) else Path(path).owner()
    return None
