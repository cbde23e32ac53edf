"""The jobs in a root's console logs: which files each has written, and how each training's jobs ended."""

from __future__ import annotations

from collections import defaultdict

from bridge.compose.figures import first_known
from bridge.compose.sources import Source
from bridge.link import link
from bridge.link.thresholds import LATER_JOB_SECONDS
from bridge.link.training import UNKNOWN_CAUSE, Training
from bridge.model import Exit
from bridge.model.points import count
from bridge.parsing import hints
from bridge.scan.places import launch_of, launch_order

_NOT_TRAINING = hints.EVALUATING | {"test", "infer", "inference", "predict", "export", "convert", "generate"}


def printed_trainings(logs: list[Source]) -> list[Training[Source]]:
    """The oldest first. The last piece of each says how it ended. Where no job trained, one has no history."""
    jobs = list(map(_fullest_copy, link.jobs(_in_launch_order(logs))))
    linked = list(filter(_shows_a_training, link.chained([Training.of(job) for job in jobs if job.facts.series])))
    recaps = link.recaps(linked)
    evaluations = link.evaluations([one for one in linked if one not in recaps])
    no_trainings = {job for one in (*recaps, *(pairing.lesser for pairing in evaluations)) for job in one.pieces}
    jobs = [job for job in jobs if job not in no_trainings]
    training_of = {job: training for training in linked for job in training.pieces}
    # A job without rows is an attempt of the training that the next one resumes, or else of the last.
    attempts: dict[Source, list[Source]] = {}
    idle: list[Source] = []
    for job in jobs:
        if job in training_of:
            attempts[job], idle = [job] if job is training_of[job].pieces[0] else [*idle, job], []
        else:
            idle.append(_without_rows(job))
    chains = {
        training: [one for job in training.pieces for one in attempts[job]]
        for training in (training_of[job] for job in attempts if job is training_of[job].pieces[0])
    }
    if idle := [job for job in idle if not hints.has(job.entry.file.stem, _NOT_TRAINING)]:
        last = list(chains.values())[-1] if chains else chains.setdefault(Training(), [])
        last += [] if last and last[-1].facts.finished else idle
    for training, chain in chains.items():
        _add_ends(training, chain)
    for training, evaluation, relation in evaluations:
        training.history |= {key: series for key, series in evaluation.history.items() if key not in training.history}
        training.pieces[:0] = [job.with_facts(exit=None, finished=None) for job in evaluation.pieces]
        training.reasons |= dict.fromkeys(evaluation.paths, relation.why)
    return list(chains)


def _shows_a_training(training: Training[Source]) -> bool:
    return any(job.facts.makes_run or _has_stopped(job) for job in training.pieces)


def _without_rows(job: Source) -> Source:
    if not job.facts.series:
        return job
    notes = [*job.facts.notes, f"left out the few rows in {job.entry.file.name}, which show no training"]
    return job.with_facts(series=[], finished=None, notes=notes)


# The files of one job.


def _in_launch_order(logs: list[Source]) -> list[Source]:
    """Of a launch's logs, such as its output, its errors and its ranks, the first with rows stands for all."""
    launches: dict[object, dict[str, list[Source]]] = defaultdict(lambda: defaultdict(list))
    for job in sorted(logs, key=_older_lines_first):
        launches[launch_of(job.entry.file)][hints.unrotated(job.path)].append(job)
    found = []
    for files in launches.values():
        jobs, *others = sorted(files.values(), key=_precedence)
        for other in others:
            # A file of errors lacks the jobs that had none, so it may be shorter. Else they are paired from the end.
            order = 1 if len(other) < len(jobs) else -1
            for job, companion in zip(jobs[::order], other[::order], strict=False):
                went_on = job is jobs[-1] and job.written > companion.written + LATER_JOB_SECONDS
                _add_companion(job, companion, with_its_end=not went_on)
        found.append(jobs)
    return [job for jobs in sorted(found, key=lambda jobs: launch_order(jobs[0].entry.file)) for job in jobs]


def _older_lines_first(job: Source) -> tuple[bool, float, int]:
    """Of a rotated log. A higher number is older, and a date is not."""
    ending = job.path.removeprefix(hints.unrotated(job.path))[1:].partition(".")[0]
    return not ending, job.written if ending else 0, -int(ending) if ending.isdigit() and len(ending) < 4 else 0


def _precedence(jobs: list[Source]) -> tuple[object, ...]:
    name, with_rows = jobs[0].entry.file.name, [job for job in jobs if job.facts.series]
    is_known = any(job.job.is_of_a_framework for job in with_rows)
    return not is_known, not with_rows, hints.rank_in(name) or 0, hints.has(name, frozenset({"err"})), name


def _fullest_copy(copies: Training[Source]) -> Source:
    fullest, *others = sorted(copies.pieces, key=lambda job: -count(job.facts.series))
    for other in others:
        _add_companion(fullest, other, with_its_end=True)
        fullest.companions.extend(other.companions)
    return fullest


def _add_companion(job: Source, companion: Source, with_its_end: bool) -> None:
    facts, other = job.facts, companion.facts
    facts.hardware = first_known([facts.hardware, other.hardware])
    facts.params = facts.params or other.params
    if with_its_end and not facts.finished and (other.finished or _says_more(other.exit, facts.exit)):
        facts.exit, facts.finished = other.exit, bool(other.finished)
        job.job.is_live = False
    job.job.id = job.job.id or companion.job.id
    job.companions.append(companion.with_facts(series=[], exit=None, finished=None))


def _says_more(new: Exit | None, known: Exit | None) -> bool:
    """An exception or an interrupt often has a cause that another log names. `cancelled` is no such cause."""
    if new is None or known is None:
        return new is not None
    return known.reason in ("exception", "interrupted") and new.reason != "cancelled"


# How they ended.


def _add_ends(training: Training[Source], chain: list[Source]) -> None:
    """Gives the training all of its jobs, and the causes of its restarts. Only the last job keeps its end."""
    training.pieces, training.restarts, has_rows = [], [], False
    for before, job in zip([None, *chain], chain, strict=False):
        facts = job.facts
        if before and job.job.is_aftermath and _has_stopped(job):
            facts.exit = before.facts.exit
        elif before and has_rows and _is_a_restart(job, before):
            training.restarts.append(_cause_after(before))
        elif before and not facts.exit and not facts.command:  # nothing shows that it is a training
            facts.exit, facts.finished = before.facts.exit, before.facts.finished
        if has_rows and not facts.series and facts.finished is None and job.job.is_of_a_framework:
            facts.finished = False
        has_rows |= bool(facts.series)
        training.pieces += [*job.companions, job if job is chain[-1] else job.with_facts(exit=None, finished=None)]


def _is_a_restart(job: Source, before: Source) -> bool:
    """A job with only an exit is a restart only if the one before had stopped. Else the exit is that job's."""
    was_rotated = job.path != before.path and hints.unrotated(job.path) == hints.unrotated(before.path)
    if was_rotated and not _has_stopped(before):
        return False
    return bool(job.facts.series or job.job.is_of_a_framework or (job.facts.exit and _has_stopped(before)))


def _has_stopped(job: Source) -> bool:
    return bool(job.facts.exit or job.job.paused)


def _cause_after(job: Source) -> str:
    if job.facts.exit:
        return job.facts.exit.reason
    return "planned" if job.job.paused else "extended" if job.facts.finished else UNKNOWN_CAUSE
