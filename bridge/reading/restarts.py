"""Puts the pieces of a log in order: which resume it, and which are another training."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from bridge.model.kinship import is_at_the_start, is_schedule, main_key, share_kept
from bridge.model.points import is_curve, overlap
from bridge.model.settings import differing
from bridge.parsing import hints
from bridge.reading import ranks
from bridge.reading.sources import Source
from bridge.reading.timeline import UNKNOWN_CAUSE, Timeline


class Chains:
    """Chains the pieces of logs into trainings."""

    def __init__(self, snapshots: list[Timeline]) -> None:
        self.snapshots = snapshots

    def of(self, pieces: list[Source]) -> list[Timeline]:
        """One timeline for each training that the pieces record."""
        result: list[Timeline] = []
        for later in sorted(self._within_sessions(pieces), key=_order):
            earlier_ones = (
                one for one in reversed(result) if _format(one) == _format(later) and not one.is_surely_not(later)
            )
            if resumed := next((one for one in earlier_ones if self.resumes(one, later)), None):
                self.append_resume(resumed, later)
            else:
                result.append(later)
        return result

    def _within_sessions(self, pieces: list[Source]) -> list[Timeline]:
        """Chains the pieces of each stream, and then joins each session's streams."""
        sessions: dict[tuple[str, str], dict[str, list[Timeline]]] = defaultdict(lambda: defaultdict(list))
        in_order = sorted(pieces, key=lambda one: (one.facts.started or 0, one.entry.claim.step or 0, one.number))
        for later in ranks.jobs(in_order):
            piece = later.sources[0]
            earlier = sessions[piece.facts.format, piece.facts.session or piece.stream][piece.stream]
            if earlier and not self.is_another_training(earlier[-1], later):
                self.append_resume(earlier[-1], later)
            else:
                earlier.append(later)
        return [timeline for streams in sessions.values() for timeline in _side_by_side(streams)]

    def is_another_training(self, earlier: Timeline, later: Timeline) -> bool:
        """For two files in one folder."""
        if earlier.is_surely_not(later):
            return True
        if not _starts_over(earlier, later):
            return False
        return bool(earlier.finished or differing(earlier.settings, later.settings)) or not _repeats(earlier, later)

    def resumes(self, earlier: Timeline, later: Timeline) -> bool:
        """For two processes that each wrote a folder or a table of their own."""
        both_have_settings = bool(earlier.settings and later.settings)
        alike = both_have_settings and not differing(earlier.settings, later.settings)
        are_streams = all(one.sources[0].facts.stream for one in (earlier, later))
        if not (earlier.history and later.history):
            return alike and are_streams
        key = main_key(earlier.history, later.history)
        if _starts_over(earlier, later) or (not key and later.first_step <= earlier.first_step):
            return alike and earlier.finished is False and _repeats(earlier, later)
        if are_streams and (alike or self.is_shown_to_resume(earlier, later)):
            return True
        kept = key and share_kept(earlier.history[key], later.history[key])
        # Two folders share a root only if `neighbours` has already seen that one goes on from the other.
        were_joined = later.sources[0].entry.claim.root not in {source.entry.claim.root for source in earlier.sources}
        return bool(kept) and (were_joined or (float(kept or 0) >= 0.5 and not both_have_settings))

    def is_shown_to_resume(self, earlier: Timeline, later: Timeline) -> bool:
        if (after := later.sources[0].facts.resumes_after) is not None and after <= earlier.last_step:
            return True
        # Where a setting changed on resume, a checkpoint that holds both parts also shows that they belong together.
        before = {key: series.take(series.steps < later.first_step) for key, series in earlier.history.items()}
        return any(
            overlap(snapshot.history, before).agrees and len(overlap(snapshot.history, later.history).shared)
            for snapshot in self.snapshots
        )

    def append_resume(self, earlier: Timeline, later: Timeline) -> None:
        steps = self.restart_steps(earlier, later)
        # A writer may also begin a new file in mid-training. But only a new process trains over steps, or has settings.
        trains = main_key(earlier.history, later.history) and later.first_step < later.last_step
        if trains and (steps or later.settings):
            stopped = earlier.sources[-1].facts.exit
            earlier.restarts.append(stopped.reason if stopped else UNKNOWN_CAUSE)
        earlier.abandon(steps)
        if not earlier.history and earlier.abandoned:
            earlier.sources.clear()  # nothing is left of what they say, their times included
        earlier.extend(later)

    def restart_steps(self, earlier: Timeline, later: Timeline) -> dict[str, int]:
        """For each earlier key, the step from which the later piece replaces it. Empty where it only adds.

        A key may count epochs, samples or seconds where the main one counts batches, so each is cut on its own axis.
        """
        declared, restart = later.sources[0].facts.restarts_at, restart_of(earlier, later)
        if declared is None and (restart is None or _starts_over(earlier, later)):
            return {}  # where it starts over, it repeats the same values
        curves = [key for key in earlier.history if is_curve(key)] or list(earlier.history)
        if not curves:
            return {}
        main = earlier.history[restart or max(curves, key=lambda key: len(earlier.history[key]))]
        start = declared if declared is not None else int(later.history[main.key].steps[0])
        moment = main.times[main.steps >= start][:1]
        steps = {}
        for key, series in earlier.history.items():
            by_time = len(moment) and np.isfinite(moment[0]) and np.isfinite(series.times).all()
            replaced = (
                series.times >= moment[0] if by_time else (series.steps >= start) & (series.step_key == main.step_key)
            )
            if key in later.history and later.history[key].steps[0] > series.steps[0]:
                replaced = replaced | (series.steps >= later.history[key].steps[0])
            if key == main.key:
                replaced = series.steps >= start
            if replaced.any():
                steps[key] = int(series.steps[replaced].min())
        return steps


def restart_of(earlier: Timeline, later: Timeline) -> str | None:
    """The most often logged key whose steps the later piece trains again. None where it only adds."""
    curves = {key: series for key, series in earlier.history.items() if is_curve(key)}
    shared = [key for key in curves if key in later.history and later.history[key].steps[0] <= curves[key].steps[-1]]
    longest = max(map(len, curves.values()), default=0)
    # An evaluation after training repeats the last step, but without the training's own keys.
    trains = later.first_step < later.last_step or all(
        key in later.history for key, series in curves.items() if len(series) == longest
    )
    return max(shared, key=lambda key: len(curves[key])) if shared and trains else None


def _starts_over(earlier: Timeline, later: Timeline) -> bool:
    """Whether most of the main curves begin anew. It is not enough that an evaluation's count does."""
    if restart_of(earlier, later) is None:
        return False
    shared = [key for key in earlier.history if key in later.history and is_curve(key)]
    longest = max(len(earlier.history[key]) for key in shared)
    main = [key for key in shared if len(earlier.history[key]) == longest]
    anew = [is_at_the_start(later.history[key].steps, earlier.history[key].steps) for key in main]
    return 2 * sum(anew) > len(anew)


def _repeats(earlier: Timeline, later: Timeline) -> bool:
    """Whether the measurements are the same, as after a requeue before the first checkpoint. Timings may differ."""
    same = [
        overlap({key: series}, later.history).agrees
        for key, series in earlier.history.items()
        if key in later.history and hints.is_measure(key) and not is_schedule(key)
    ]
    return all(same) if same else overlap(earlier.history, later.history).agrees


def _format(timeline: Timeline) -> str:
    return timeline.sources[0].facts.format


def _order(timeline: Timeline) -> tuple[object, ...]:
    """File dates are lost in a copy, so without a recorded time the steps and the names give the order."""
    recorded = any(source.facts.started for source in timeline.sources)
    first = timeline.sources[0]
    if recorded:
        return timeline.age_order[0], timeline.last_step, "", 0
    return 0, timeline.first_step, first.entry.file.path, first.number


def _side_by_side(streams: dict[str, list[Timeline]]) -> list[Timeline]:
    """Joins a session's streams, such as `train/` and `validation/`."""
    joined: list[tuple[set[str], Timeline]] = []
    every = [(stream, timeline) for stream, timelines in streams.items() for timeline in timelines]
    for stream, timeline in sorted(every, key=lambda pair: pair[1].started):
        if joined and stream not in joined[-1][0] and not joined[-1][1].is_surely_not(timeline):
            joined[-1][0].add(stream)
            joined[-1][1].extend(timeline)
        else:
            joined.append(({stream}, timeline))
    return [timeline for _, timeline in joined]
