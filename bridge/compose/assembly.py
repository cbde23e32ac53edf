"""Reads one root, from its files to its finished and redacted runs."""

from __future__ import annotations

import os
import posixpath
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from bridge.adapters import Role
from bridge.compose.ancestry import ancestor_of
from bridge.compose.cost import cost_tags
from bridge.compose.drafts import Draft, drafts_of
from bridge.compose.explaining import by_cause, unused_files, what_it_gave
from bridge.compose.figures import add_figures, add_performance, add_restarts
from bridge.compose.filling import most_trusted_first
from bridge.compose.health import divergence_of
from bridge.compose.media import add_media
from bridge.compose.recorded_runs import load_recorded
from bridge.compose.recorded_twin import with_recorded
from bridge.compose.run_files import RunFiles
from bridge.compose.run_secrets import learn_from_facts, learn_from_neighbours
from bridge.compose.sources import Source, Sources
from bridge.formats.recorded import names_in_path
from bridge.link.fitting import fitted
from bridge.link.training import Training
from bridge.model import Group, Ignored, Run, Series
from bridge.model.own_tags import without_password
from bridge.model.points import by_key, distinct, first_step, last_step
from bridge.model.redaction import Secrets, redact
from bridge.model.run import MACHINE_PREFIX, SYSTEM_PREFIX
from bridge.parsing.files import LFS_POINTER, is_url
from bridge.scan.naming import name_of_folder, tell_apart
from bridge.scan.roots import Entry, Root
from bridge.support.digests import digest
from bridge.support.words import listed

_LONGEST_LABEL = 60
_DEEPEST_CHECKPOINT = 3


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
    secrets: Secrets = field(default_factory=Secrets, repr=False)
    """For whatever else is said of these runs."""


def read_root(root: Root) -> Reading:
    """Never raises: whatever goes wrong is that root's error, and stops no other."""
    secrets, sources = Secrets(), Sources(root)
    try:
        # First all is read, so that a secret which one file names is masked in every other.
        try:
            drafts = _drafts(sources) if root.entries else []
        finally:
            for source in sources.all_read:
                learn_from_facts(source.facts, secrets)
        learn_from_neighbours(root, secrets)
        recorded = load_recorded(root, secrets)
        reading = _assemble(drafts, sources, secrets) if root.entries else Reading()
        reading.runs = with_recorded(reading.runs, [one.finished() for one in recorded], root)
        for run in (run for run in reading.runs if not run.error):
            _add_findings(run, root.entries if len(reading.runs) == 1 else [], secrets)
    except Exception as error:
        reading = failed_reading(root, f"{root.path}: could not be read ({type(error).__name__}: {error})", secrets)
        reading.traceback = secrets.text(traceback.format_exc())
    reading.secrets = secrets
    return reading


def failed_reading(root: Root, error: str, secrets: Secrets | None = None) -> Reading:
    return Reading([redact(Run(name=root.name, path=root.path, error=error), secrets or Secrets())])


def _add_findings(run: Run, entries: list[Entry], secrets: Secrets) -> None:
    """They follow from all of its files together. A recorded run's own tags stay as they are."""
    if found := divergence_of(run, entries):
        run.divergence = replace(found, checkpoint=found.checkpoint and secrets.text(found.checkpoint))
    for key in run.metrics.keys() - run.history.keys():
        run.metrics[key] = run.metrics[key].but(chart_key=MACHINE_PREFIX + key.removeprefix(SYSTEM_PREFIX))
    health, parent = run.divergence.tags() if run.divergence else {}, run.ancestor.tags() if run.ancestor else {}
    run.tags |= {key: value for key, value in (cost_tags(run) | health | parent).items() if key not in run.tags}


def _drafts(sources: Sources) -> list[Draft]:
    histories = [] if sources.root.errors else fitted(sources.histories())
    drafts = drafts_of(sources, histories)
    _place_files_with_only_media(drafts, histories)
    return drafts


def _assemble(drafts: list[Draft], sources: Sources, secrets: Secrets) -> Reading:
    root = sources.root
    if sources.errors:
        return failed_reading(root, listed(sources.errors, 3), secrets)
    damaged = [damage for damage in sources.damaged if damage.entry.claim.role is not Role.SETTINGS]
    # A clone without its large files has the base models of a project too.
    only_lacks_weights = all(one.entry.claim.role is Role.WEIGHTS and one.cause == LFS_POINTER for one in damaged)
    if damaged and not drafts and not only_lacks_weights:
        causes = by_cause((one.entry.file.path, one.cause) for one in damaged)
        reading = failed_reading(root, "; ".join(causes), secrets)
        reading.half_written = all(damage.half_written for damage in damaged)
        return reading
    files = RunFiles(root.files, secrets) if drafts else None
    for draft in drafts:
        is_written_over = draft is not drafts[-1] and not draft.run.trial
        _complete(draft, sources, secrets, None if is_written_over else files)
    runs = [draft.run for draft in drafts]
    tell_apart(runs, _labels(drafts))
    reading = Reading([redact(run, secrets) for run in runs])
    _report_unused_files(reading, drafts, sources)
    return reading


def _place_files_with_only_media(drafts: list[Draft], histories: list[Source]) -> None:
    """A file that has pictures and no curve goes to the training that was running when its first one was logged."""
    used = {path for draft in drafts for path in draft.paths}
    for source in histories:
        if drafts and source.facts.attachments and not source.facts.series and source.entry.file.path not in used:
            begun = [draft for draft in drafts if draft.run.started <= source.facts.attachments[0].time]
            (begun[-1] if begun else drafts[0]).extra.append(source)


def _complete(draft: Draft, sources: Sources, secrets: Secrets, files: RunFiles | None) -> None:
    """Adds everything that the run's id must not depend on."""
    run, root = draft.run, sources.root
    ranked = [source.facts for source in most_trusted_first(draft.training, draft.extra)]
    add_figures(run, ranked)
    add_performance(run, ranked, draft.printed.history if draft.printed else {})
    add_restarts(run, ranked, draft.training.restarts)
    _add_surroundings(run, root, draft.sources)
    run.ancestor = ancestor_of(run, root, next((facts.parent for facts in ranked if facts.parent), None))
    oldest_first = sorted(draft.sources, key=lambda source: source.facts.started or 0)
    add_media(run, [source.facts.attachments for source in oldest_first], secrets)
    if files:
        files.add_to(run, secrets)
    run.unsettled.growing |= sources.denied
    run.notes += [f"left out {name}: not committed" for name in sources.uncommitted_names]
    if root.explain:
        run.files = {source.path: what_it_gave(source.facts) for source in draft.sources[::-1]}
        linked = {} if root.is_one_run else draft.training.reasons
        run.joined_because = {path: linked.get(path) or root.reason_for(path) for path in run.files}


def _labels(drafts: list[Draft]) -> list[str | None]:
    """What tells a root's runs apart: the trial's settings that differ, else a checkpoint or a file."""
    trials = [set(draft.run.trial.split(", ")) if draft.run.trial else set() for draft in drafts]
    common = set.intersection(*trials) if len(trials) > 1 else set()
    differences = [", ".join(sorted(trial - common)) for trial in trials]
    short_enough = all(len(label) <= _LONGEST_LABEL for label in differences)
    return [
        (label if short_enough else "") or draft.run.checkpoint or _first_file_or_folder(draft.training)
        for draft, label in zip(drafts, differences, strict=True)
    ]


def _first_file_or_folder(training: Training[Source]) -> str | None:
    if not training.pieces:
        return None
    entry, facts = training.pieces[0].entry, training.pieces[0].facts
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


def _add_surroundings(run: Run, root: Root, sources: list[Source]) -> None:
    """Adds its system metrics, its group, and the present path of its best checkpoint."""
    samples = by_key(_counted_on([source.facts.system for source in sources if source.facts.system]))
    run.metrics = {key: distinct(series) for key, series in samples.items()} | run.metrics
    if given := next(filter(None, (source.facts.group for source in sources)), None):
        run.group = Group(given)
    elif search := next(filter(None, (source.facts.search for source in sources)), None):
        folder = root.real(search)
        run.group = Group(name_of_folder(folder), digest(without_password(folder)))
    if recorded := run.tags.get("best_checkpoint"):
        run.best_checkpoint = _where_it_is_now(str(recorded), root)


def _counted_on(starts: list[list[Series]]) -> Iterator[Series]:
    """A start may number its samples from 0, knowing nothing of the one before."""
    next_number = 0
    for samples in sorted(starts, key=lambda samples: samples[0].times[0]):
        shift = max(next_number - (first_step(samples) or 0), 0)
        yield from (series.but(steps=series.steps + shift) for series in samples)
        next_number = (last_step(samples) or 0) + shift + 1


def _where_it_is_now(recorded: str, root: Root) -> str:
    """The training wrote the path from its own directory, perhaps on another machine."""
    names = names_in_path(recorded)
    checkpoints = {entry.claim.checkpoint for entry in root.entries}
    for depth in range(min(len(names), _DEEPEST_CHECKPOINT), 0, -1):
        for folder in dict.fromkeys([root.folder, *(entry.claim.root for entry in root.histories)]):
            path = posixpath.join(folder, *names[-depth:])
            if path in checkpoints or (not is_url(path) and os.path.exists(path)):
                return root.real(path)
    return recorded
