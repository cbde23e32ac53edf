"""How a run ended, and when it began and ended, where several files say something about that."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from bridge.adapters import Role
from bridge.compose.sources import Source
from bridge.link.training import Training
from bridge.model import Exit, Run
from bridge.model.series import is_a_time
from bridge.parsing.files import SETTLE_SECONDS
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
        run.status = "finished"


def _last_exit(training: Training[Source], used: list[Source]) -> Exit | None:
    """None where the training has been taken up again."""
    standing = []
    for source in sorted(used, key=lambda source: -(source.facts.ended or 0)):
        facts = source.facts
        moment = facts.ended or source.entry.file.modified + SETTLE_SECONDS
        restarted = any((other.facts.started or 0) > moment for other in used)
        went_on = facts.step is not None and facts.step < training.last_step
        if facts.exit and not restarted and not went_on:
            standing.append(facts.exit)
    if not standing:
        return None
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
    else:
        _estimate(run, training, used, list(checkpoints))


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
    jobs = [source.facts.job for source in training.pieces if source.facts.job]
    if printed := [dated for job in jobs for dated in job.dated_steps]:
        run.started = min(run.started, *(date for _, date in printed))
        run.ended = run.ended if jobs[-1].is_last else max(run.started, printed[-1][1])
        run.dating.dated_steps = _rising(printed)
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
