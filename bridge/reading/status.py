"""Decides a run's status, where several files say something about its end."""

from __future__ import annotations

from bridge.link.training import Training
from bridge.model import Exit, Run
from bridge.parsing.files import SETTLE_SECONDS
from bridge.reading.sources import Source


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
