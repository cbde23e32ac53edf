"""Shares a log's lines out among its jobs. The grammars write to it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from bridge.adapters.console.draft import Draft, Kind
from bridge.adapters.console.grammar import Grammar
from bridge.adapters.console.rows import Fit
from bridge.parsing import limits

_MOST_KNOWN = 20_000

Listener = Callable[[str], bool]
"""Takes each further line of a block, and says whether the block goes on."""


class Transcript:
    def __init__(self) -> None:
        self.job = Draft()
        self.jobs = [self.job]
        self.grammars: list[Grammar] = []
        self.label, self.line, self.outline, self.is_whole = "", "", b"", True
        """Of the line at hand."""
        self.is_taken = False
        """A rule for rows has taken the line at hand."""
        self.listeners: dict[str, Listener] = {}
        """By label."""
        self.secrets: set[str] = set()
        self.is_full = False

    def listen(self, method: Callable[..., bool], *arguments: object) -> None:
        """For a block of lines that this process prints next. A closure would not do, as the transcript is cached."""
        self.listeners[self.label] = partial(method, *arguments)

    def leave_to_the_general_rule(self) -> None:
        """For a line that other programs print too."""
        self.is_taken = False

    def flush(self) -> None:
        for grammar in self.grammars:
            grammar.flush()

    def begin(self, grammar: Grammar | None) -> Draft:
        """For a line that a program prints only as it starts."""
        job = self.may_begin()
        job.has_begun, job.grammar = True, grammar or job.grammar
        return job

    def may_begin(self) -> Draft:
        """For a line that mostly comes before a training, but may also interrupt one. The next row decides."""
        self.flush()
        return self.open() if self.job.rows or self.job.facts.exit or self.job.is_over else self.job

    def open(self) -> Draft:
        self.is_full = len(self.jobs) >= limits.CONSOLE_JOBS
        self.job = Draft()
        self.jobs.append(self.job)
        return self.job

    @property
    def training(self) -> Draft:
        """The job that the next row is likely to be of."""
        is_open = not self.job.rows and not self.job.has_begun and not self.job.is_over and len(self.jobs) > 1
        return self.jobs[-2] if is_open and self.jobs[-2].rows and not self.jobs[-2].is_over else self.job

    def row(
        self, grammar: Grammar, step: int, values: dict[str, float], axis: str = "step", trains: bool = True
    ) -> Draft | None:
        """The job that took it. A row that only evaluates does not show by its step that another job has begun."""
        kind, numbers = (axis, tuple(values)), list(values.values())
        job = self._job_for(grammar, kind, step, numbers, trains) if values and step <= limits.STEP else None
        if job:
            job.grammar = grammar
            job.add_row(kind, step, numbers, self.label)
            if trains:
                job.reach(step, self.line)
        return job

    def _job_for(self, grammar: Grammar, kind: Kind, step: int, numbers: list[float], trains: bool) -> Draft | None:
        job = self.training
        if job.rows and job.grammar is not grammar:
            return self._job_for_another_grammar(job)
        fit = job.fit(kind, step, numbers, self.label)
        if fit is Fit.OF_ANOTHER_RANK and not job.is_over:
            job.other_ranks_lines.add((self.label, self.outline if len(job.other_ranks_lines) < _MOST_KNOWN else b""))
            return None
        if job.is_over or (trains and fit is Fit.GOES_BACK) or (trains and job.is_done and fit is not Fit.GOES_ON):
            if job.is_done and job is self.job and not job.is_over and fit is Fit.REPEATS:
                return None
            later = self.job if job is not self.job else self.open()
            later.job.is_aftermath = job.is_over and fit is Fit.GOES_ON and job.cancelled_at is not None
            return later
        if fit is not Fit.GOES_ON:
            return None
        if job is not self.job:
            self.jobs.pop()
            self.job = job
        return job

    def _job_for_another_grammar(self, job: Draft) -> Draft | None:
        is_guessed = job.grammar is not None and job.grammar.format == Grammar.format
        if is_guessed and job.has_few_rows() and job is self.job:  # they were words of the start-up
            job.tracks, job.rows, job.last_step, job.planned = {}, 0, None, None
            return job
        if is_guessed or job.is_done or job.is_over or job is not self.job:
            return self.job if job is not self.job else self.open()
        job.left_out["they are of another program than the job's first rows"] += 1
        return None
