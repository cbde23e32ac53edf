"""Reads one root, from its files to its finished and redacted runs."""

from __future__ import annotations

import posixpath
import traceback
from dataclasses import dataclass, field

from bridge.adapters import Role
from bridge.model import Ignored, Run
from bridge.model.redaction import Redactor, redact
from bridge.reading import released
from bridge.reading.drafts import Draft, drafts_of
from bridge.reading.explaining import by_cause, unused_files, what_it_gave
from bridge.reading.figures import add_figures
from bridge.reading.filling import most_trusted_first
from bridge.reading.fitting import fitted
from bridge.reading.media import add_media
from bridge.reading.naming import tell_apart
from bridge.reading.performance import add_performance, add_restarts
from bridge.reading.restarts import Chains
from bridge.reading.roots import Root
from bridge.reading.run_files import add_files
from bridge.reading.sources import Source, Sources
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


def _assemble(root: Root) -> Reading:
    sources = Sources(root)
    histories = [] if root.errors else fitted(sources.histories())
    drafts = drafts_of(sources, histories, Chains)
    if drafts and released.may_differ(sources):
        _inherit_from_release_1(drafts, sources)
    _place_files_with_only_media(drafts, histories)
    for draft in drafts:
        _complete(draft, sources, is_latest=draft is drafts[-1])
    if sources.errors:
        return failed_reading(root, listed(sources.errors, 3))
    damaged = [damage for damage in sources.damaged if damage.entry.claim.role is not Role.SETTINGS]
    if damaged and not drafts:
        reading = failed_reading(root, "; ".join(by_cause((one.entry.file.path, one.cause) for one in damaged)))
        reading.half_written = all(damage.half_written for damage in damaged)
        return reading
    runs = [draft.run for draft in drafts]
    tell_apart(runs, _labels(drafts))
    reading = Reading(list(map(redact, runs)))
    _report_unused_files(reading, drafts, sources)
    return reading


def _inherit_from_release_1(drafts: list[Draft], sources: Sources) -> None:
    """Each run of release 1 goes to the draft with most of its history's files, and in a tie to the last."""
    former: dict[int, list[Run]] = {}
    for part in released.released_roots(sources):
        for old in drafts_of(part, part.histories(), released.ReleasedChains):
            paths = {source.entry.file.path for source in old.timeline.sources} or old.paths
            shared, heir = max((len(paths & new.paths), number) for number, new in enumerate(drafts))
            if shared:
                former.setdefault(heir, []).append(old.run)
    for heir, runs in former.items():
        released.inherit(drafts[heir].run, sources.root, runs, has_rivals=len(drafts) > 1)


def _place_files_with_only_media(drafts: list[Draft], histories: list[Source]) -> None:
    """A file that has pictures and no curve goes to the training that was running when its first one was logged."""
    used = {path for draft in drafts for path in draft.paths}
    for source in histories:
        if drafts and source.facts.attachments and not source.facts.series and source.entry.file.path not in used:
            begun = [draft for draft in drafts if draft.run.started <= source.facts.attachments[0].time]
            (begun[-1] if begun else drafts[0]).extra.append(source)


def _complete(draft: Draft, sources: Sources, is_latest: bool) -> None:
    """Adds everything that the run's id must not depend on."""
    run, root = draft.run, sources.root
    ranked = [source.facts for source in most_trusted_first(draft.timeline, draft.extra)]
    add_figures(run, ranked)
    add_performance(run, ranked, draft.printed.history if draft.printed else {})
    add_restarts(run, ranked, draft.timeline.restarts)
    add_surroundings(run, root, draft.sources)
    redactor = Redactor(run.params)
    oldest_first = sorted(draft.sources, key=lambda source: source.facts.started or 0)
    add_media(run, [source.facts.attachments for source in oldest_first], redactor)
    if is_latest or run.trial:  # an earlier training's files have been written over
        add_files(run, root.files, redactor)
    run.growing |= sources.denied
    run.notes += [f"left out {name}: not committed" for name in sources.uncommitted_names]
    if root.explain:
        run.files = {source.entry.file.path: what_it_gave(source.facts) for source in draft.sources}


def _labels(drafts: list[Draft]) -> list[str | None]:
    """What tells a root's runs apart: the trial's settings that differ, else a checkpoint or a file."""
    trials = [set(draft.run.trial.split(", ")) if draft.run.trial else set() for draft in drafts]
    common = set.intersection(*trials) if len(trials) > 1 else set()
    differences = [", ".join(sorted(trial - common)) for trial in trials]
    short_enough = all(len(label) <= _LONGEST_LABEL for label in differences)
    return [
        (label if short_enough else "") or draft.run.checkpoint or _first_file_or_folder(draft.timeline)
        for draft, label in zip(drafts, differences, strict=True)
    ]


def _first_file_or_folder(timeline: Timeline) -> str | None:
    if not timeline.sources:
        return None
    entry, facts, _ = timeline.sources[0]
    if facts.stream or facts.snapshot:
        return posixpath.basename(facts.session or entry.file.folder.path)
    return entry.file.stem


def _report_unused_files(reading: Reading, drafts: list[Draft], sources: Sources) -> None:
    used = {path for draft in drafts for path in draft.paths}
    reasons = {path: reason for draft in drafts for path, reason in draft.left_out.items()}
    for file, is_routine in unused_files(sources, used, reasons):
        if not is_routine:
            reading.ignored.append(file)
        elif sources.root.explain:
            reading.passed_over.append(file)
