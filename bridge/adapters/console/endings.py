"""A job's last words: from SLURM, from a launcher, or a traceback."""

from __future__ import annotations

import re
from collections.abc import Iterator

from bridge.adapters.console.draft import Weight
from bridge.adapters.console.grammar import Found, Grammar, rule
from bridge.model import Exit
from bridge.model.ending import Reason

_CAUSES: dict[str, Reason] = {
    "TIME LIMIT": "time_limit",
    "PREEMPTION": "preempted",
    "JOB REQUEUE": "preempted",
    "NODE FAILURE": "node_failure",
}
_ERROR = re.compile(r" ?(?:\w{1,60}\.){0,12}([A-Z]\w{0,80})(?:: ?.*)?")
_OF_THE_LAUNCHER = ("ChildFailedError", "CalledProcessError", "ProcessExitedException", "ProcessRaisedException")
_LONGEST_TRACEBACK = 1000


def has_schedulers_words(line: str) -> bool:
    return " CANCELLED " in line and "*** " in line


class Endings(Grammar):
    _is_harmless = False
    _follows_from_the_last = False

    def _end(self, exit: Exit, weight: Weight, is_over: bool) -> None:
        self.log.flush()
        job = self.log.job
        if job.cancelled_at and weight is Weight.MEMORY:  # no signal causes that, so the job had started again
            job = self.log.open()
        if job.job.is_aftermath and exit.reason != "interrupted" and weight is not Weight.LAUNCHER:
            job.job.is_aftermath = False
        job.end(exit, weight)
        job.is_over |= is_over

    @rule(
        " CANCELLED ",
        r"\*\*\* (JOB|STEP) (\d{1,20})\S{0,30} (?:ON \S{1,200} )?"
        r"(CANCELLED(?: AT (\S{1,40}))?(?: DUE TO ([A-Z ,]{0,100}[A-Z]))?)(?: on \S{1,200})? \*\*\*",
        closed=True,
    )
    def cancelled(self, found: Found) -> None:
        _, job_id, message, moment, cause = found.groups()
        self.log.flush()
        job, jobs = self.log.job, self.log.jobs
        minute = (moment or "once")[:16]
        if job.job.is_aftermath and jobs[-2].cancelled_at == minute:
            job.is_over, job.cancelled_at = True, minute
            job.end(jobs[-2].facts.exit or Exit(reason="cancelled"), Weight.SCHEDULER)
            return
        if job.cancelled_at not in (None, minute) and (cause or found[1] == "JOB"):
            job = self.log.open()
        reason = next((reason for words, reason in _CAUSES.items() if (cause or "").startswith(words)), None)
        job.job.id, job.job.is_aftermath = job_id, False
        job.end(Exit(reason=reason or "cancelled", message=message), Weight.SCHEDULER if reason else Weight.ERROR)
        job.is_over, job.cancelled_at = True, minute

    @rule(
        ("oom_kill", "oom-kill", "job memory limit", ": Out Of Memory"),
        r"Detected \d{1,6} oom[-_]kill event|Exceeded job memory limit|(?<=: )tasks? [\d,-]{1,200}: Out Of Memory",
        closed=True,
    )
    def out_of_host_memory(self, found: Found) -> None:
        self.log.flush()
        job = self.log.job
        if job.facts.exit and job.facts.exit.reason in _CAUSES.values():
            job = self.log.open()
        job.end(Exit(reason="out_of_memory", message=found[0]), Weight.MEMORY)
        job.is_over, job.job.is_aftermath = True, False

    @rule("OutOfMemoryError: ", r"^ ?(?:\w{1,30}\.){0,4}OutOfMemoryError: .*")
    def out_of_device_memory(self, found: Found) -> None:
        """Its traceback may be torn apart by those of other ranks."""
        self._end(Exit(reason="out_of_memory", message=found[0].strip()), Weight.MEMORY, is_over=False)

    @rule(
        ("failed (exitcode: ", "exits with return code", "Killing subprocess", ": Exited with exit code"),
        r"failed \(exitcode: -?\d{1,4}\)|exits with return code = -?\d{1,4}|Killing subprocess \d{1,10}"
        r"|(?<=: )tasks? [\d,-]{1,200}: Exited with exit code \d{1,4}",
    )
    def launcher_gave_up(self, found: Found) -> None:
        self._end(Exit(reason="exception", message=found[0]), Weight.LAUNCHER, is_over=True)

    @rule(("Exception ignored in", "--- Logging error ---"), r"Exception ignored in|--- Logging error ---")
    def harmless(self, found: Found) -> None:
        self._is_harmless = True

    @rule("above exception", r"During handling of the above exception|above exception was the direct cause")
    def chained(self, found: Found) -> None:
        self._follows_from_the_last = True

    @rule("Traceback (most recent call last)", r"Traceback \(most recent call last\):\s*$")
    def traceback(self, found: Found) -> None:
        is_harmless, replaces = self._is_harmless, self._follows_from_the_last
        self._is_harmless = self._follows_from_the_last = False
        self.log.listen(self._until_the_error, is_harmless, replaces, iter(range(_LONGEST_TRACEBACK)))

    def _until_the_error(self, is_harmless: bool, replaces: bool, lines: Iterator[int], line: str) -> bool:
        error = _ERROR.fullmatch(line.rstrip())
        if error and not is_harmless:
            self._raised(error[1], error[0].strip(), replaces)
        return not error and next(lines, None) is not None

    def _raised(self, kind: str, line: str, replaces: bool) -> None:
        exit, job = Exit.of_error(kind, line), self.log.job
        if kind == "SignalException":  # torchrun was told to stop
            exit = Exit(reason="interrupted", message=line)
        if replaces and job.weight is Weight.ERROR and not job.cancelled_at:
            job.weight = Weight.NONE
        if kind in _OF_THE_LAUNCHER:
            self._end(exit, Weight.LAUNCHER, is_over=True)
        else:
            self._end(exit, Weight.MEMORY if exit.reason == "out_of_memory" else Weight.ERROR, is_over=False)
