"""Divides a console log into its jobs. The grammars report to it what each line says."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from bridge.formats.console.draft import Draft, RowKind, RowReader
from bridge.formats.console.rows import Fit, Track
from bridge.link.cut import follows
from bridge.link.thresholds import MOST_JOBS_AT_ONCE
from bridge.model.redaction import Secrets
from bridge.parsing import limits

_MOST_KNOWN_OUTLINES = 20_000

Listener = Callable[[str], bool]
"""Takes each further line of a block, and says whether the block goes on."""


class Transcript:
    def __init__(self, is_in_order: bool) -> None:
        self.is_in_order = is_in_order
        """False where stdout and stderr are known to have come by separate ways."""
        self.job = Draft()
        """The latest."""
        self.jobs = [self.job]
        self.grammars: list[RowReader] = []
        self.label, self.line, self.outline, self.is_whole = "", "", b"", True
        """The current line: its launcher's label, its text, its outline (see `reader.py`), and whether it ended."""
        self.time = math.nan
        """When the current line was printed, if it has a stamp."""
        self.is_taken = False
        """A rule for rows has taken the current line."""
        self.has_taken_a_row = False
        self.newly_begun: Draft | None = None
        """The job that has just got its first row. The reader resets this and `has_taken_a_row`."""
        self.listeners: dict[str, Listener] = {}
        """By label."""
        self.secrets = Secrets()
        """A job script may echo its environment, and an error may repeat a value from it without its name."""
        self.is_full = False
        """It has reached the limit on jobs, and the rest of the log is not read."""
        self._repeated: list[tuple[RowKind, int, list[float], float]] = []
        """The latest rows, which had the very values of earlier ones. They may turn out to begin another job."""
        self._interrupting: Draft | None = None
        """An earlier job that has printed the last row, as it is still running."""

    def listen(self, method: Callable[..., bool], *arguments: object) -> None:
        """Gives `method` the next lines of this process. It takes no closure, as the transcript is pickled."""
        self.listeners[self.label] = partial(method, *arguments)

    def leave_to_the_general_rule(self) -> None:
        """For a line that other programs print too."""
        self.is_taken = False

    def flush(self) -> None:
        for grammar in self.grammars:
            grammar.flush()

    def begin(self, grammar: RowReader | None) -> Draft:
        """For a line that a program prints only as it starts."""
        job = self.may_begin()
        job.has_begun, job.grammar = True, grammar or job.grammar
        return job

    def may_begin(self) -> Draft:
        """For a line that mostly comes before a training, but may also interrupt one. The next row decides."""
        self.flush()
        return self.new_job() if self.job.rows or self.job.facts.exit or self.job.is_over else self.job

    def new_job(self) -> Draft:
        self.is_full = len(self.jobs) >= limits.CONSOLE_JOBS
        self.job = Draft()
        self.jobs.append(self.job)
        return self.job

    @property
    def training(self) -> Draft:
        """The job that the next row probably belongs to: the latest, unless `may_begin` only opened it on suspicion."""
        is_tentative = not self.job.rows and not self.job.has_begun and not self.job.is_over and len(self.jobs) > 1
        return self.jobs[-2] if is_tentative and self.jobs[-2].rows and not self.jobs[-2].is_over else self.job

    def row(
        self, grammar: RowReader, step: int, values: dict[str, float], axis: str = "step", trains: bool = True
    ) -> Draft | None:
        """Adds a row, and returns the job that took it, or None.

        `trains` is False for an evaluation, whose step may go back without meaning that another job has begun.
        """
        kind, numbers = (axis, tuple(values)), list(values.values())
        if step > limits.STEP:
            self.training.left_out[limits.past(limits.STEP, "a step")] += 1
            return None
        job = self._job_for(grammar, kind, step, numbers, trains) if values else None
        if job:
            job.grammar, self.has_taken_a_row = grammar, True
            if not job.rows:
                self.newly_begun = job
            job.add_row(kind, step, numbers, self.label, self.time)
            if trains:
                job.reach(step, self.line)
        return job

    def steady_track(self, grammar: RowReader, kind: RowKind) -> Track | None:
        """The track that has taken the latest row, if `row` would simply add each further one at the job's pace."""
        job, track = self.job, self.job.tracks.get(kind)
        is_plain = job.grammar is grammar and not (job.is_over or job.lines_of_other_ranks or self._interrupting)
        return track if track and is_plain and track.ends_at(job.last_step, self.label) and not self._repeated else None

    def _job_for(
        self, grammar: RowReader, kind: RowKind, step: int, numbers: list[float], trains: bool
    ) -> Draft | None:
        job = self.training
        if trains:
            self._interrupting = self._still_running(grammar, kind, step) if len(self.jobs) > 1 else None
        if self._interrupting and job.rows:
            return (
                self._interrupting if self._interrupting.fit(kind, step, numbers, self.label) is Fit.GOES_ON else None
            )
        if job.rows and job.grammar is not grammar:
            return self._job_for_another_grammar(job)
        if trains and job is not self.job and job.is_guessed and job.is_new_to(kind, step):
            return self.job
        fit = job.fit(kind, step, numbers, self.label)
        if fit is Fit.OF_ANOTHER_RANK and not job.is_over:
            has_room = len(job.lines_of_other_ranks) < _MOST_KNOWN_OUTLINES
            job.lines_of_other_ranks.add((self.label, self.outline if has_room else b""))
            return None
        if job.is_over or (trains and fit is Fit.GOES_BACK) or (trains and job.is_done and fit is not Fit.GOES_ON):
            if job.is_done and job is self.job and not job.is_over and fit is Fit.REPEATS:
                return None
            later = self._job_after(job)
            later.info.is_aftermath = job.is_over and fit is Fit.GOES_ON and job.cancelled_at is not None
            self._add_repeated_rows(later, step)
            return later
        if fit is not Fit.GOES_ON:
            if trains and step < (job.last_step or 0):
                self._hold_back(kind, step, numbers)
            return None
        if trains and self._repeated:
            self._repeated = []
        if job is not self.job:  # the training goes on, so the tentative job was none
            self.jobs.pop()
            self.job = job
        return job

    def _still_running(self, grammar: RowReader, kind: RowKind, step: int) -> Draft | None:
        """Two jobs may append to one file. A row that does not follow the latest job's may follow another's."""
        latest = self.training
        if latest.last_step is None or follows(step, latest.last_step, latest.stride):
            return None
        for job in reversed(self.jobs[-MOST_JOBS_AT_ONCE:]):
            is_running = job.grammar is grammar and not (job.is_over or job.is_done or job.facts.exit)
            # A step that goes back may as well be a resume, until that job has been seen to run on.
            is_running &= step > latest.last_step or job.has_run_beside_another
            if job is not latest and is_running and kind in job.tracks and job.last_step is not None:
                pace = max(job.stride, latest.stride)
                if follows(step, job.last_step, pace) and not follows(step, latest.last_step, pace):
                    job.has_run_beside_another = True
                    return job
        return None

    def _hold_back(self, kind: RowKind, step: int, numbers: list[float]) -> None:
        if self._repeated and step < self._repeated[-1][1]:
            self._repeated = []
        self._repeated.append((kind, step, numbers, self.time))

    def _add_repeated_rows(self, later: Draft, next_step: int) -> None:
        """A training with the same seed begins with the same values."""
        repeated, self._repeated = self._repeated, []
        leads_up_to_it = repeated and repeated[-1][1] < next_step and not later.rows
        for kind, step, numbers, time in repeated if leads_up_to_it else ():
            if later.fit(kind, step, numbers, self.label) is Fit.GOES_ON:
                later.add_row(kind, step, numbers, self.label, time)
                later.reach(step, "")

    def _job_after(self, job: Draft) -> Draft:
        return self.new_job() if job is self.job else self.job

    def _job_for_another_grammar(self, job: Draft) -> Draft | None:
        if job.is_guessed and job.has_few_rows() and job is self.job:  # they were only start-up messages
            job.tracks, job.rows, job.last_step, job.planned_step = {}, 0, None, None
            job.unread.clear()
            return job
        if job.is_guessed or job.is_done or job.is_over or job is not self.job:
            return self._job_after(job)
        job.left_out["they are of another program than the job's first rows"] += 1
        return None
