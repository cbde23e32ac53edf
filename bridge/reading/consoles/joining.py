"""Gives each printed training to the run that better files make of it. There it adds only what they lack."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from bridge.model import Series
from bridge.model.points import by_key, held
from bridge.reading.consoles.chaining import LATE_SECONDS, job_of
from bridge.reading.likeness import Likeness, contradicts, has_the_name_of, likeness
from bridge.reading.sources import Source
from bridge.reading.timeline import Timeline
from bridge.support.words import listed

_LOST_ROWS = 3
"""A job that dies may not get to print its last rows."""

_Pairs = dict[Timeline, tuple[Timeline, Likeness]]


@dataclass
class Joined:
    """What became of a root's printed trainings."""

    sources: dict[Timeline, list[Source]] = field(default_factory=dict)
    """For each better record, the jobs that describe it, the latest first."""
    as_printed: dict[Timeline, Timeline] = field(default_factory=dict)
    """For each better record, the printed training. It may have been synced before there was a better one."""
    only_printed: list[Timeline] = field(default_factory=list)
    """Those that no better file records."""


def join(printed: list[Timeline], better: list[Timeline]) -> Joined:
    """Adds points to the timelines in `better`. Those without a history are left alone."""
    pairs, unpaired = _paired(printed, [timeline for timeline in better if timeline.history])
    joined = Joined(only_printed=unpaired)
    for timeline, (log, found) in pairs.items():
        joined.sources[timeline], joined.as_printed[timeline] = _add(log, timeline, found), log
    return joined


def _paired(printed: list[Timeline], better: list[Timeline]) -> tuple[_Pairs, list[Timeline]]:
    """The printed training of each better record that has one, and the printed trainings that are left."""
    compared = [(likeness(log.history, one.history), at, log, one) for at, log in enumerate(printed) for one in better]
    pairs: _Pairs = {}
    free = list(printed)
    # The pairs with most points in common go first, and among those the latest log.
    for found, _, log, timeline in sorted(compared, key=lambda one: (one[0].points, one[1]), reverse=True):
        if found.points and log in free and timeline not in pairs:
            pairs[timeline] = log, found
            free.remove(log)
    # A job that began again with the same values is the same training.
    for found, _, log, timeline in compared:
        if log in free and timeline in pairs and found.points and not _differs(log, timeline, found):
            pairs[timeline][0].sources[:0] = map(_without_points_and_end, log.sources)
            free.remove(log)
    # With no point in common, the latest record takes the latest log that does not contradict it.
    latest = next((timeline for timeline in reversed(better) if timeline not in pairs), None)
    if latest and (unlike := next((log for log in reversed(free) if _may_be_of(log, latest)), None)):
        pairs[latest] = unlike, likeness(unlike.history, latest.history)
        free.remove(unlike)
    return pairs, free


def _differs(log: Timeline, timeline: Timeline, found: Likeness) -> bool:
    theirs = timeline.history
    points = (found.in_their_terms(log.history[key], theirs[name]) for key, (name, _) in found.keys.items())
    return not all(held(series, theirs[series.key]).all() for series in points)


def _may_be_of(log: Timeline, timeline: Timeline) -> bool:
    """For a log that shares no point with the record. Only a known framework's rows can contradict it."""
    last = log.sources[-1]
    ended_before = last.entry.file.modified + LATE_SECONDS < min(one.entry.file.modified for one in timeline.sources)
    if ended_before and last.entry.file.modified + LATE_SECONDS < timeline.started < np.inf:
        return False
    is_known = any(job_of(source).is_of_a_framework and not source.facts.steps_counted for source in log.sources)
    return not (is_known and contradicts(log.history, timeline.history))


def _without_points_and_end(source: Source) -> Source:
    return source.with_facts(series=[], exit=None, finished=None, makes_run=False)


def _add(log: Timeline, timeline: Timeline, found: Likeness) -> list[Source]:
    """Adds to `timeline` what only the log has. Returns the log's jobs without their points, the latest first."""
    last, theirs = log.sources[-1], timeline.history
    shows_the_end = _shows_the_end(log, timeline, found)
    # An event file lags by a flush, and a tracker cannot take a rounded value back.
    may_catch_up = (
        job_of(last).is_live
        and last.entry.file.patient
        and not all(_grows_by_checkpoint(one) for one in timeline.sources)
    )
    added = [] if may_catch_up else _lacking(log, timeline, found)
    for key, (name, precision) in found.keys.items():
        # The log may have been sent first. With its precision, those values are recognised in the better file.
        if any(map(_grows_by_checkpoint, timeline.sources)) or any(series.key == name for series in added):
            theirs[name] = theirs[name].but(precision=theirs[name].precision.coarser(precision))
        abandoned = (found.in_their_terms(series, theirs[name]) for series in log.abandoned if series.key == key)
        timeline.abandoned += list(abandoned)
        printed = log.history[key]
        is_placed_alike = key == name and np.array_equal(
            printed.steps, found.in_their_terms(printed, theirs[name]).steps
        )
        timeline.set_aside += [] if is_placed_alike else [printed]
    timeline.history = by_key([*theirs.values(), *added])
    timeline.restarts = max(log.restarts, timeline.restarts, key=len)

    notes = [note for note in last.facts.notes if not last.facts.steps_counted or not found.points]
    if left := sorted(log.history.keys() - found.keys.keys() - {series.key for series in added}):
        notes.append(
            f"left out {listed(left, 3)} in {last.entry.short_path}, as better files have the training's curves"
        )
    ending = {"exit": last.facts.exit, "finished": last.facts.finished} if shows_the_end else {}
    if not shows_the_end:
        job_of(last).is_live &= bool(may_catch_up)
    latest, *earlier = map(_without_points_and_end, reversed(log.sources))
    return [latest.with_facts(notes=notes, **ending), *(source.with_facts(notes=[]) for source in earlier)]


def _grows_by_checkpoint(source: Source) -> bool:
    return source.facts.snapshot or source.checkpoint is not None


def _lacking(log: Timeline, timeline: Timeline, found: Likeness) -> list[Series]:
    theirs, abandoned, lacking = timeline.history, by_key(timeline.abandoned), []
    for key, (name, _) in found.keys.items():
        series = found.in_their_terms(log.history[key], theirs[name])
        lacking.append(series.take(~np.isin(series.steps, theirs[name].steps) & ~held(series, abandoned.get(name))))
    # The log's other keys may be the record's curves in other units. They are added only where that is unlikely.
    is_richer = max(map(len, log.history.values()), default=0) > 2 * max(map(len, theirs.values()))
    has_same_names = any(key == name for key, (name, _) in found.keys.items())
    if not found.points or is_richer or (has_same_names and all(source.facts.snapshot for source in timeline.sources)):
        for key, series in log.history.items():
            is_new = key not in found.keys and not any(has_the_name_of(series, other) for other in theirs.values())
            if is_new and found.has_rule:
                lacking.append(series.but(steps=found.rule.applied_to(series.steps)))
    return [series for series in lacking if len(series)]


def _shows_the_end(log: Timeline, timeline: Timeline, found: Likeness) -> bool:
    """Whether the log's end is the training's. It is not if that finished, or went on in a job with no log here."""
    if timeline.finished:
        return False
    key = max(found.keys, key=lambda key: len(log.history[key]), default=None)
    if key is None or len(log.history[key]) < 2:
        written = max(source.entry.file.modified for source in log.sources)
        return all(source.entry.file.modified <= written + LATE_SECONDS for source in timeline.sources)
    before, last = found.rule.applied_to(log.history[key].steps[-2:])
    return bool(timeline.history[found.keys[key][0]].steps[-1] <= last + _LOST_ROWS * (last - before))
