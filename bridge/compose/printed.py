"""Adds a console log to the training that better files have. There it gives only what they lack.

- A key that only the log has is added if the other files share no curve with it, have far fewer points, or are only
  saved states that use the log's names.
- While the job runs, the log adds no points to an event file or a table, which may still catch up with exact values.
- A framework's log whose losses contradict the other files is a run of its own. So is any other log in which two
  measures have the names and the number of rows that those files have, but other values.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from bridge.compose.sources import Source
from bridge.link.compare import Comparison
from bridge.link.link import Pairing, pair_up
from bridge.link.relate import Beside
from bridge.link.thresholds import LATER_JOB_SECONDS, LONGEST_GAP_STRIDES
from bridge.link.training import Training
from bridge.model import Series
from bridge.model.points import by_key, held
from bridge.support.words import listed


@dataclass
class Joined:
    """What became of a root's printed trainings."""

    jobs: dict[Training[Source], list[Source]] = field(default_factory=dict)
    """For each training that better files have, the jobs that describe it, the latest first."""
    as_printed: dict[Training[Source], Training[Source]] = field(default_factory=dict)
    """For each of those, the printed training. It may have been synced before the better files were there."""
    only_printed: list[Training[Source]] = field(default_factory=list)
    """Those that no better file has."""


def join(printed: list[Training[Source]], better: list[Training[Source]], are_one: bool) -> Joined:
    """Adds points to the trainings in `better`. Those without a history are left alone."""
    pairings = pair_up([training for training in better if training.history], printed)
    if are_one and printed and better and not pairings:
        pairings = [Pairing(better[0], printed[0], Beside("the user has said so"))]
    joined = Joined(only_printed=[log for log in printed if all(log is not one.lesser for one in pairings)])
    for training, log, relation in pairings:
        training.reasons |= dict.fromkeys(log.paths, relation.why)
        if training in joined.jobs:  # a job that began again with the same values
            joined.jobs[training] += _without_points_and_end(log.pieces)
        else:
            found = Comparison(log.history, training.history)
            joined.jobs[training], joined.as_printed[training] = _add(log, training, found), log
    return joined


def _without_points_and_end(jobs: list[Source]) -> list[Source]:
    """The latest first."""
    return [job.with_facts(series=[], exit=None, finished=None, makes_run=False, notes=[]) for job in reversed(jobs)]


def _add(log: Training[Source], training: Training[Source], found: Comparison) -> list[Source]:
    """Adds to `training` what only the log has. Returns the log's jobs without their points, the latest first."""
    last, theirs = log.pieces[-1], training.history
    shows_the_end = _shows_the_end(log, training, found)
    # An event file lags by a flush, and a tracker cannot take a rounded value back.
    may_catch_up = last.job.is_live and last.entry.file.patient and not all(map(_grows_by_checkpoint, training.pieces))
    added = [] if may_catch_up else _lacking(log, training, found)
    for key, (name, precision) in found.matches.items():
        # The log may have been sent first. With its precision, those values are recognised in the better file.
        theirs[name] = theirs[name].but(precision=theirs[name].precision.coarser(precision))
        printed = log.history[key]
        if found.can_place(printed):
            training.abandoned += [found.in_their_terms(series) for series in log.abandoned if series.key == key]
        is_placed_alike = key == name and np.array_equal(printed.steps, found.on_their_steps(printed).steps)
        training.set_aside += [] if is_placed_alike else [printed]
    training.history = by_key([*theirs.values(), *added])
    training.restarts = max(log.restarts, training.restarts, key=len)

    notes = [note for note in last.facts.notes if not last.facts.steps_counted or not found.shared]
    placed = {key for key in found.matches if found.can_place(log.history[key])} | {series.key for series in added}
    if left := sorted(log.history.keys() - placed):
        notes.append(
            f"left out {listed(left, 3)} in {last.entry.short_path}, as better files have the training's curves"
        )
    ending = {"exit": last.facts.exit, "finished": last.facts.finished} if shows_the_end else {}
    if not shows_the_end:
        last.job.is_live &= bool(may_catch_up)
    latest, *earlier = _without_points_and_end(log.pieces)
    return [latest.with_facts(notes=notes, **ending), *earlier]


def _grows_by_checkpoint(source: Source) -> bool:
    return source.facts.snapshot or source.checkpoint is not None


def _lacking(log: Training[Source], training: Training[Source], found: Comparison) -> list[Series]:
    theirs, abandoned = training.history, by_key(training.abandoned)
    # The log's other keys may be the same curves in other units. They are added only where that is unlikely.
    is_richer = max(map(len, log.history.values()), default=0) > 2 * max(map(len, theirs.values()))
    has_same_names = any(key == match.key for key, match in found.matches.items())
    adds_keys = not found.shared or is_richer or (has_same_names and all(one.facts.snapshot for one in training.pieces))
    lacking = []
    for printed in filter(found.can_place, log.history.values()):
        if printed.key in found.matches:
            series = found.in_their_terms(printed)
            is_known = np.isin(series.steps, theirs[series.key].steps) | held(series, abandoned.get(series.key))
            lacking.append(series.take(~is_known))
        elif adds_keys and not found.named_like(printed):
            lacking.append(printed.but(steps=found.on_their_steps(printed).steps))
    return [series for series in lacking if len(series)]


def _shows_the_end(log: Training[Source], training: Training[Source], found: Comparison) -> bool:
    """Whether the log's end is the training's. It is not if that finished, or went on in a job with no log here."""
    if training.finished:
        return False
    matching = (log.history[key] for key in found.matches)
    printed = max(filter(found.can_place, matching), key=len, default=None)
    if printed is None or len(printed) < 2:
        written = max(job.written for job in log.pieces)
        return all(piece.written <= written + LATER_JOB_SECONDS for piece in training.pieces)
    before, last = found.on_their_steps(printed).steps[-2:]
    their_last = training.history[found.matches[printed.key].key].steps[-1]
    return bool(their_last <= last + LONGEST_GAP_STRIDES * (last - before))  # a dying job may not print its last rows
