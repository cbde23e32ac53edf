"""Puts the jobs in a root's console logs together: which resume a training, and which begin another."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from bridge.model import Exit, Series
from bridge.model.job import Job
from bridge.model.kinship import is_at_the_start, is_measured
from bridge.model.points import by_key, count, overlap
from bridge.model.settings import differing
from bridge.parsing import hints
from bridge.reading.consoles.launches import launch_of, launch_order
from bridge.reading.layout import first_known
from bridge.reading.sources import Source
from bridge.reading.timeline import UNKNOWN_CAUSE, Timeline

LATE_SECONDS = 60
"""A file that was written so much later than another is from a later job."""
_NOT_TRAINING = hints.EVALUATING | {"test", "infer", "inference", "predict", "export", "convert", "generate"}


def job_of(source: Source) -> Job:
    return source.facts.job or Job()


@dataclass(eq=False)
class _Start:
    """A job, with its companions: the same job as other logs have it, such as its errors or another rank."""

    source: Source
    companions: list[Source] = field(default_factory=list)

    @property
    def history(self) -> dict[str, Series]:
        return by_key(self.source.facts.series)

    def without_rows(self) -> _Start:
        facts, name = self.source.facts, self.source.entry.file.name
        notes = [*facts.notes, f"left out the few rows in {name}, which show no training"]
        self.source = self.source.with_facts(series=[], finished=None, notes=notes)
        return self

    def add(self, companion: Source, with_its_end: bool) -> None:
        facts, other = self.source.facts, companion.facts
        facts.hardware = first_known([facts.hardware, other.hardware])
        facts.params = facts.params or other.params
        if with_its_end and not facts.finished and (other.finished or _says_more(other.exit, facts.exit)):
            facts.exit, facts.finished = other.exit, bool(other.finished)
            job_of(self.source).is_live = False
        job_of(self.source).id = job_of(self.source).id or job_of(companion).id
        self.companions.append(_without_its_end(companion).with_facts(series=[]))


def _says_more(new: Exit | None, known: Exit | None) -> bool:
    """An exception or an interrupt often has a cause that another log names. `cancelled` is no such cause."""
    if new is None or known is None:
        return new is not None
    return known.reason in ("exception", "interrupted") and new.reason != "cancelled"


def trainings_of(jobs: list[Source]) -> list[Timeline]:
    """The oldest first. The last source of each says how it ended. Where no job trained, one has no history."""
    chains, idle = _chained(_without_copies(_starts(jobs)))
    _join_misordered(chains)
    idle = [start for start in idle if not hints.has(start.source.entry.file.stem, _NOT_TRAINING)]
    if idle and not chains:
        chains.append(idle)
    elif idle and not chains[-1][-1].source.facts.finished:
        chains[-1] += idle
    return list(map(_timeline, chains))


def _chained(starts: list[_Start]) -> tuple[list[list[_Start]], list[_Start]]:
    """The jobs of each training, and the jobs at the end that did not train."""
    chains: list[list[_Start]] = []
    idle: list[_Start] = []
    for start in starts:
        if not start.source.facts.series:
            idle.append(start)
        elif chain := _resumed_by(start, chains):
            chain += [*idle, start]
            idle = []
        elif start.source.facts.makes_run or _has_stopped(start.source):
            chains.append([start])
            idle = []
        else:
            idle.append(start.without_rows())
    return chains, idle


def _join_misordered(chains: list[list[_Start]]) -> None:
    """File dates may have put a resume before what it resumes."""
    for chain in sorted(chains, key=lambda chain: _main_curve(chain[0].history).steps[0]):
        in_other_files = [one for one in chains if not _files(one) & _files(chain)]
        if earlier := _resumed_by(chain[0], in_other_files, may_start_over=False):
            earlier += chain
            chains.remove(chain)


def _files(chain: list[_Start]) -> set[str]:
    return {start.source.entry.file.path for start in chain}


def _starts(jobs: list[Source]) -> list[_Start]:
    """In the order in which they ran. Of a launch's logs, the first with rows stands for all."""
    launches: dict[object, dict[str, list[Source]]] = defaultdict(lambda: defaultdict(list))
    for job in jobs:
        launches[launch_of(job.entry.file)][job.entry.file.path].append(job)
    found = []
    for files in launches.values():
        main, *others = sorted(files.values(), key=_precedence)
        starts = list(map(_Start, main))
        for other in others:
            # A file of errors lacks the jobs that had none, so it may be shorter. Else they are paired from the end.
            pairs = (
                zip(starts, other, strict=False)
                if len(other) < len(starts)
                else zip(starts[::-1], other[::-1], strict=False)
            )
            for start, companion in pairs:
                went_on = start.source.entry.file.modified > companion.entry.file.modified + LATE_SECONDS
                start.add(companion, with_its_end=not (went_on and start is starts[-1]))
        found.append(starts)
    return [
        start for starts in sorted(found, key=lambda one: launch_order(one[0].source.entry.file)) for start in starts
    ]


def _precedence(jobs: list[Source]) -> tuple[object, ...]:
    file, with_rows = jobs[0].entry.file, [job for job in jobs if job.facts.series]
    is_known = any(job_of(job).is_of_a_framework for job in with_rows)
    return (
        not is_known,
        not with_rows,
        hints.rank_in(file.name) or 0,
        hints.has(file.name, frozenset({"err"})),
        file.name,
    )


def _without_copies(starts: list[_Start]) -> list[_Start]:
    """A program may write to a log of its own what the scheduler also keeps."""
    kept: list[_Start] = []
    alike: dict[object, list[_Start]] = defaultdict(list)
    for start in starts:
        curve = _main_curve(start.history) if start.source.facts.series else None
        first_point = curve and (curve.key, int(curve.steps[0]), repr(curve.values[0]))
        copied = next((one for one in alike[first_point] if curve and _is_copy(one, start)), None)
        if copied is None:
            kept.append(start)
            alike[first_point].append(start)
            continue
        if count(start.source.facts.series) > count(copied.source.facts.series):
            copied.source, start.source = start.source, copied.source
        copied.add(start.source, with_its_end=True)
        copied.companions += start.companions
    return kept


def _is_copy(one: _Start, other: _Start) -> bool:
    ids = {job_of(start.source).id for start in (one, other)} - {None}
    return _files([one]) != _files([other]) and len(ids) < 2 and overlap(one.history, other.history).agrees


def _main_curve(history: dict[str, Series]) -> Series:
    return max(history.values(), key=lambda one: (len(one), hints.is_loss(one.key), is_measured(one)))


def _resumed_by(later: _Start, chains: list[list[_Start]], may_start_over: bool = True) -> list[_Start] | None:
    return next((chain for chain in reversed(chains) if _resumes(later, chain, may_start_over)), None)


def _resumes(later: _Start, chain: list[_Start], may_start_over: bool) -> bool:
    first, last, mine = _main_curve(chain[0].history), chain[-1].source, later.history
    key = first.key if first.key in mine else next((key for key in mine if key in chain[0].history), None)
    if key is None or later.source.facts.format != chain[0].source.facts.format:
        return False
    steps, earlier_steps = mine[key].steps, chain[0].history[key].steps
    if steps[0] > earlier_steps[0]:
        # A resume goes on at a step that was logged, in the middle of the earlier log, or after its end.
        return steps[0] in earlier_steps or not is_at_the_start(steps, earlier_steps) or steps[0] > earlier_steps[-1]
    # A requeue before the first checkpoint begins again, as the same job and with the same values.
    is_requeue = job_of(last).id is not None and job_of(last).id == job_of(later.source).id and last.facts.exit
    same_settings = not differing(Timeline.of(last).settings, Timeline.of(later.source).settings)
    return bool(may_start_over and is_requeue and same_settings and overlap({key: mine[key]}, chain[0].history).agrees)


def _without_its_end(source: Source) -> Source:
    return source.with_facts(exit=None, finished=None)


def _timeline(chain: list[_Start]) -> Timeline:
    timeline = Timeline()
    for before, start in zip([None, *chain], chain, strict=False):
        facts, later = start.source.facts, Timeline.of(start.source)
        if before and job_of(start.source).is_aftermath and _has_stopped(start.source):
            facts.exit = before.source.facts.exit
        elif before and timeline.history and _is_a_restart(start.source, before.source):
            timeline.restarts.append(_cause_after(before.source))
        elif before and not facts.exit:  # nothing shows that it is a training
            facts.exit, facts.finished = before.source.facts.exit, before.source.facts.finished
        if timeline.history and later.history:
            timeline.abandon(_restart_steps(timeline, later))
        if timeline.history and not later.history and facts.finished is None and job_of(start.source).is_of_a_framework:
            facts.finished = False
        later.sources = [*start.companions, start.source if start is chain[-1] else _without_its_end(start.source)]
        timeline.extend(later)
    return timeline


def _is_a_restart(source: Source, before: Source) -> bool:
    """A job with only an exit is a restart only if the one before had stopped. Else the exit is that job's."""
    return bool(source.facts.series or job_of(source).is_of_a_framework or (source.facts.exit and _has_stopped(before)))


def _has_stopped(source: Source) -> bool:
    return bool(source.facts.exit or job_of(source).paused)


def _cause_after(source: Source) -> str:
    if source.facts.exit:
        return source.facts.exit.reason
    return "planned" if job_of(source).paused else "extended" if source.facts.finished else UNKNOWN_CAUSE


def _restart_steps(earlier: Timeline, later: Timeline) -> dict[str, int]:
    """Each key is cut where the later job begins it, and those on the main axis also where it begins the training."""
    main = _main_curve(earlier.history)
    resumed = later.history[main.key].steps[0] if main.key in later.history else np.inf
    steps = {}
    for key, series in earlier.history.items():
        own = later.history[key].steps[0] if key in later.history else np.inf
        step = min(own, resumed if series.step_key == main.step_key else np.inf)
        if step <= series.steps[-1]:
            steps[key] = int(step)
    return steps
