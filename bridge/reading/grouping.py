"""Tells the trainings in one root apart."""

from __future__ import annotations

import numpy as np

from bridge.model.points import overlap
from bridge.reading.restarts import chains
from bridge.reading.sources import Source
from bridge.reading.threads import Thread, is_curve


def trainings(sources: list[Source]) -> tuple[list[Thread], list[Source]]:
    """The trainings, the oldest first, and the sources that have no history to place them by."""
    snapshots = [source for source in sources if source.facts.snapshot and source.facts.series]
    pieces = [
        source for source in sources if not source.facts.snapshot and (source.facts.series or source.facts.stream)
    ]
    placed = {id(source) for source in snapshots + pieces}
    loose = [source for source in sources if id(source) not in placed]

    threads: list[Thread] = []
    for snapshot in sorted(map(Thread.of, snapshots), key=lambda thread: -thread.last_step):
        if longer := next((thread for thread in threads if overlap(thread.history, snapshot.history).agrees), None):
            longer.merge(snapshot)
        else:
            threads.append(snapshot)

    logs = chains(pieces, threads)
    for log in reversed([log for log in logs if log.history]):
        if home := _home_of(log, [thread for thread in threads if not thread.stream_formats & log.stream_formats]):
            home.merge(log)
        else:
            threads.append(log)

    # A process that logged nothing is a run only where nothing else is.
    empty = [log for log in logs if not log.history]
    if not threads and empty:
        loose += empty[-1].sources
    return sorted(threads, key=lambda thread: thread.age_order), loose


def _home_of(log: Thread, threads: list[Thread]) -> Thread | None:
    """The thread that records the same training. Renames or abandons parts of `log` to fit it."""
    compared = [(thread, overlap(thread.history, _in_names_of(thread, log).history)) for thread in threads]
    agreeing = [(len(found.shared), thread) for thread, found in compared if found.agrees]
    home = max(agreeing, key=lambda pair: pair[0])[1] if agreeing else None
    for thread, found in compared if home is None and not log.finished else []:
        # The process that wrote this log was killed, and the one that resumed kept no such log.
        if len(found.conflicts) and np.count_nonzero(found.shared < found.conflicts[0]) >= 2:
            log.abandon(dict.fromkeys(log.history, int(found.conflicts[0])))
            home = thread
            break
    if home is None:
        fitting = [thread for thread, found in compared if not len(found.conflicts) and _complements(thread, log)]
        home = max(fitting, key=lambda thread: thread.age_order, default=None)
    if home:
        log.history = _in_names_of(home, log).history
    return home


def _in_names_of(thread: Thread, log: Thread) -> Thread:
    """A log may use the names that the framework gives its charts."""
    known = {series.chart_key: key for key, series in thread.history.items() if series.chart_key not in thread.history}
    names = {key: known[key] for key in log.history if key in known and known[key] not in log.history}
    if not names:
        return log
    return Thread(history={(name := names.get(key, key)): series.but(key=name) for key, series in log.history.items()})


def _complements(thread: Thread, log: Thread) -> bool:
    """With no point in common: whether the log has other keys, or goes on where the thread ends."""
    common = [key for key in log.history.keys() & thread.history.keys() if is_curve(key)]
    return all(log.history[key].steps[0] > thread.history[key].steps[-1] for key in common)
