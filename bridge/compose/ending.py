"""How a run ended, and when it began and ended, where several files say something about that."""

from __future__ import annotations

import time
from collections.abc import Iterable

import numpy as np

from bridge.adapters import Role
from bridge.compose.planned_end import Length, length_of
from bridge.compose.sources import Source
from bridge.link.training import Training
from bridge.model import Exit, Facts, Run
from bridge.model.points import by_key
from bridge.model.run import Span
from bridge.model.series import is_a_time
from bridge.parsing.files import LONGEST_SILENCE_SECONDS, SETTLE_SECONDS
from bridge.parsing.stated_times import WIDEST_ZONES_SECONDS, telling_rows
from bridge.scan.roots import Entry


def add_status(run: Run, training: Training[Source], extra: list[Source], used: list[Source]) -> None:
    """`used` has the training's sources and `extra`, the most trusted first."""
    run.says_finished = any(source.facts.finished for source in used)
    job = next((source.facts.job for source in used if source.facts.job), None)
    if exit := _last_exit(training, used):
        run.status, run.tags = exit.status, run.tags | exit.tags()
    elif _unfinished(training, extra):
        run.status = "killed" if job and not job.is_last else "running"
    elif job and job.is_live and not run.says_finished:
        # A job script may sync as its last line. So where other files have the history, a fresh log is not enough.
        is_all_there_is = any(source.facts.job for source in training.pieces)
        run.status = "running" if is_all_there_is or training.restarts else "finished"
    else:
        run.is_short = _has_stopped_short(run, training, used)
        run.status = "running" if run.is_short else "finished"


def _has_stopped_short(run: Run, training: Training[Source], used: list[Source]) -> bool:
    """For files that have no notion of an end. A script writes its results last."""
    if run.says_finished or any(source.facts.scores and source.scored_step is None for source in used):
        return False
    logs = [source.entry for source in training.pieces]
    own = (one for one in reversed(used) if one in training.pieces or is_written_by_the_job(one.entry, logs))
    settings = {key: value for one in own for key, value in (one.facts.derived_params | one.facts.params).items()}
    length = length_of(run, settings, any(source.facts.steps_counted for source in training.pieces))
    is_open = length is Length.LEVELLED_OFF and time.time() - run.modified < LONGEST_SILENCE_SECONDS
    run.unsettled.growing |= is_open
    return is_open or length is Length.SHORT


def _last_exit(training: Training[Source], used: list[Source]) -> Exit | None:
    """None where the training has been taken up again."""
    standing = []
    for source in sorted(used, key=lambda source: -(source.facts.ended or 0)):
        facts = source.facts
        moment = facts.ended or source.entry.file.modified + SETTLE_SECONDS
        restarted = any((other.facts.started or 0) > moment for other in used)
        went_on = facts.step is not None and facts.step < training.last_step
        if facts.exit and not restarted and not went_on and not facts.command:  # its command speaks for it
            standing.append(facts.exit)
    if not standing:
        return None
    standing.sort(key=lambda exit: exit.is_bare)
    if standing[0].reason != "interrupted":
        return standing[0]
    # A process only sees that it is told to stop. The scheduler's log says why.
    return next((exit for exit in standing if exit.status == "killed" and exit.reason != "interrupted"), standing[0])


def _unfinished(training: Training[Source], extra: list[Source]) -> bool:
    said = [source.facts for source in extra if source.facts.finished is not None]
    if any(facts.finished and (facts.step is None or facts.step >= training.last_step) for facts in said):
        return False
    return training.finished is False or (training.finished is None and bool(said))


# When a run began and ended: as its files recorded, or else as their dates suggest.


def add_times(run: Run, training: Training[Source], used: list[Source], checkpoints: Iterable[Entry]) -> None:
    recorded = [moment for source in used for moment in (source.facts.started, source.facts.ended) if moment]
    for series in run.metrics.values():
        if len(known := series.times[np.isfinite(series.times)]):
            recorded += [known.min(), known.max()]
    recorded = [float(moment) for moment in recorded if is_a_time(moment)]
    for facts in (source.facts for source in training.pieces):
        for series in facts.series:
            if len(series) and np.isfinite(series.times[0]):
                first = int(series.steps[0]), float(series.times[0])
                run.dating.first_logged[facts.format] = min(first, run.dating.first_logged.get(facts.format, first))
    run.modified = max(source.entry.file.modified for source in used)
    run.times_estimated = not recorded
    if recorded:
        run.started, run.ended = min(recorded), max(recorded)
        if over := max(by_key(training.abandoned).values(), key=len, default=None):
            run.dating.stated = telling_rows(over.steps[is_a_time(over.times)], over.times[is_a_time(over.times)])
        run.dating.attempts = _attempts(training, used)
    else:
        _estimate(run, training, used, list(checkpoints))


def _attempts(training: Training[Source], used: list[Source]) -> list[Span]:
    """A checkpoint's times are those of its saving. A job's own file may know nothing of the waits in between."""
    for sources in (training.pieces + [one for one in used if one.facts.attempts], used):
        files = (source.facts for source in sources if not source.checkpoint)
        if spans := [span for facts in files for span in facts.attempts or filter(None, [_span_of(facts)])]:
            return spans
    return []


def _span_of(facts: Facts) -> Span | None:
    ends = [time for series in (*facts.series, *facts.abandoned) if len(series) for time in series.times[[0, -1]]]
    moments = [float(moment) for moment in (facts.started, facts.ended, *ends) if moment and is_a_time(moment)]
    return (min(moments), max(moments)) if len(set(moments)) > 1 else None


def _estimate(run: Run, training: Training[Source], used: list[Source], checkpoints: list[Entry]) -> None:
    logs = [source.entry for source in training.pieces or used]
    written = [*logs, *checkpoints, *(source.entry for source in used if is_written_by_the_job(source.entry, logs))]
    runtime = next((source.facts.runtime for source in used if source.facts.runtime), 0)
    run.ended = max(entry.file.modified for entry in logs)
    run.dating.runtime = runtime if 0 < runtime < run.ended else None
    run.started = min(
        *(entry.file.modified for entry in written if entry.file.modified > 0),
        run.ended - (run.dating.runtime or 0),
        run.ended,
    )
    dated_logs = [source.facts for source in training.pieces if source.facts.dated_steps]
    if stated := sorted((dated for facts in dated_logs for dated in facts.dated_steps), key=lambda dated: dated[1]):
        last_job = next((source.facts.job for source in reversed(training.pieces) if source.facts.job), None)
        was_written_later = (last_job and not last_job.is_last) or run.ended > stated[-1][1] + WIDEST_ZONES_SECONDS
        run.started = min(run.started, stated[0][1])
        run.ended = max(run.started, stated[-1][1]) if was_written_later else run.ended
        if run.ended < stated[0][1] - WIDEST_ZONES_SECONDS:  # an archive may give its files any date
            run.started, run.ended = stated[0][1], stated[-1][1]
        run.dating.stated, run.dating.dated_steps = stated, _rising(stated)
        run.dating.attempts = [(facts.dated_steps[0][1], facts.dated_steps[-1][1]) for facts in dated_logs]
        return
    dated = sorted((entry.claim.step, entry.file.modified) for entry in checkpoints if entry.claim.step)
    dates = [date for _, date in dated]
    if dates == sorted(dates):  # else they are those of a copy
        run.dating.dated_steps = [(step, date) for step, date in dated if run.started < date < run.ended]


def _rising(dated: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """Without the steps that a restart trained over."""
    kept: list[tuple[int, float]] = []
    for step, date in reversed(dated):
        if not kept or (step < kept[-1][0] and date <= kept[-1][1]):
            kept.append((step, date))
    return kept[::-1]


def is_written_by_the_job(entry: Entry, logs: list[Entry]) -> bool:
    """Settings beside code or further up may have been typed months earlier."""
    claim, folder = entry.claim, entry.file.folder
    if claim.role is Role.JOB or claim.checkpoint:
        return True
    has_code = any(name.endswith((".py", ".ipynb", ".sh")) for name in folder.names)
    is_with_a_log = any(folder.path in (log.file.folder.path, log.claim.root) for log in logs)
    return claim.role is Role.SETTINGS and is_with_a_log and not has_code
