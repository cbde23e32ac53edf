"""Tells the trainings in one root apart."""

from __future__ import annotations

import numpy as np

from bridge.model.points import is_curve, overlap
from bridge.reading.restarts import Chains
from bridge.reading.sources import Source
from bridge.reading.timeline import Timeline


def trainings(sources: list[Source]) -> tuple[list[Timeline], list[Source]]:
    """The trainings, the oldest first, and the sources that have no history to place them by."""
    snapshots = [source for source in sources if source.facts.snapshot and source.facts.series]
    pieces = [
        source for source in sources if not source.facts.snapshot and (source.facts.series or source.facts.stream)
    ]
    placed = {id(source) for source in snapshots + pieces}
    loose = [source for source in sources if id(source) not in placed]

    timelines = _merged_snapshots(snapshots)
    logs = sorted(Chains(timelines).of(pieces), key=lambda timeline: timeline.age_order)
    for log in reversed([log for log in logs if log.history]):
        candidates = [
            one for one in timelines if not (one.stream_formats & log.stream_formats or one.is_surely_not(log))
        ]
        if home := _home_of(log, candidates):
            home.merge(log)
        else:
            timelines.append(log)

    # A process that logged nothing is a run only where nothing else is.
    empty = [log for log in logs if not log.history]
    if not timelines and empty:
        loose += empty[-1].sources
        # It may have begun two files, of which only the earlier says how it ended.
        loose += [source for log in empty[-2:-1] for source in log.sources if source.facts.exit]
    return sorted(timelines, key=lambda timeline: timeline.age_order), loose


def _merged_snapshots(snapshots: list[Source]) -> list[Timeline]:
    """Each snapshot joins a longer one that agrees with it."""
    timelines: list[Timeline] = []
    for snapshot in sorted(map(Timeline.of, snapshots), key=lambda timeline: -timeline.last_step):
        candidates = (one for one in timelines if not one.is_surely_not(snapshot))
        if longer := next((one for one in candidates if overlap(one.history, snapshot.history).agrees), None):
            longer.merge(snapshot)
        else:
            timelines.append(snapshot)
    return timelines


def _home_of(log: Timeline, timelines: list[Timeline]) -> Timeline | None:
    """The timeline that records the same training. Renames or abandons parts of `log` to fit it."""
    compared = [(timeline, overlap(timeline.history, _in_names_of(timeline, log).history)) for timeline in timelines]
    agreeing = [(len(found.shared), timeline) for timeline, found in compared if found.agrees]
    home = max(agreeing, key=lambda pair: pair[0])[1] if agreeing else None
    if home is None and not log.finished:
        # The process that wrote this log may have been killed, and resumed by one that kept no such log.
        for timeline, found in compared:
            if len(found.conflicts) and np.count_nonzero(found.shared < found.conflicts[0]) >= 2:
                log.abandon(dict.fromkeys(log.history, int(found.conflicts[0])))
                home = timeline
                break
    if home is None:
        fitting = [timeline for timeline, found in compared if not len(found.conflicts) and _complements(timeline, log)]
        home = max(fitting, key=lambda timeline: timeline.age_order, default=None)
    if home:
        log.history = _in_names_of(home, log).history
    return home


def _in_names_of(timeline: Timeline, log: Timeline) -> Timeline:
    """A log may use the names that the framework gives its charts."""
    known = {
        series.chart_key: key for key, series in timeline.history.items() if series.chart_key not in timeline.history
    }
    names = {key: known[key] for key in log.history if key in known and known[key] not in log.history}
    if not names:
        return log
    return Timeline(
        history={(name := names.get(key, key)): series.but(key=name) for key, series in log.history.items()}
    )


def _complements(timeline: Timeline, log: Timeline) -> bool:
    """With no point in common: whether the log has other keys, or goes on where the timeline ends."""
    common = [key for key in log.history.keys() & timeline.history.keys() if is_curve(key)]
    return all(log.history[key].steps[0] > timeline.history[key].steps[-1] for key in common)
