"""Why a job stopped: messages from SLURM or a launcher, and tracebacks."""

from __future__ import annotations

import re
from collections.abc import Iterator

from bridge.formats.console.draft import Severity
from bridge.formats.console.grammar import Found, Grammar, rule
from bridge.model import Exit
from bridge.model.ending import Reason

_CAUSES: dict[str, Reason] = {
    "TIME LIMIT": "time_limit",
    "PREEMPTION": "preempted",
    "JOB REQUEUE": "preempted",
    "NODE FAILURE": "node_failure",
}
_ERROR = re.compile(r" ?(?:\w{1,60}\.){0,12}([A-Z]\w{0,80})(?:: ?.*)?")
_LAUNCHER_ERRORS = ("ChildFailedError", "CalledProcessError", "ProcessExitedException", "ProcessRaisedException")
_LONGEST_TRACEBACK = 1000


def has_slurm_message(line: str) -> bool:
    return "*** " in line and (" CANCELLED " in line or " FAILED (" in line)


class Endings(Grammar):
    _is_harmless = False
    _is_chained = False
    """Both describe the next traceback."""

    def _end(self, exit: Exit, severity: Severity, is_over: bool) -> None:
        self.log.flush()
        job = self.log.job
        if job.cancelled_at and severity is Severity.MEMORY:  # no signal causes that, so the job had started again
            job = self.log.new_job()
        if job.info.is_aftermath and exit.reason != "interrupted" and severity is not Severity.LAUNCHER:
            job.info.is_aftermath = False
        job.end(exit, severity)
        job.is_over |= is_over

    @rule(
        (" CANCELLED ", " FAILED ("),
        r"\*\*\* (JOB|STEP) (\d{1,20})\S{0,30} (?:ON \S{1,200} )?"
        r"(CANCELLED(?: AT (\S{1,40}))?(?: DUE (?:TO|to) ([A-Za-z\d ,/-]{0,100}?))?|FAILED \([^()]{0,80}\))"
        r"(?: on \S{1,200})? \*\*\*",
        closed=True,
    )
    def cancelled(self, found: Found) -> None:
        scope, job_id, message, moment, cause = found.groups()
        self.log.flush()
        job, jobs = self.log.job, self.log.jobs
        minute = (moment or "once")[:16]
        if job.info.is_aftermath and jobs[-2].cancelled_at == minute:
            job.is_over, job.cancelled_at = True, minute
            job.end(jobs[-2].facts.exit or Exit(reason="cancelled"), Severity.SCHEDULER)
            return
        if job.cancelled_at not in (None, minute) and (cause or scope == "JOB"):
            job = self.log.new_job()
        reason = next((reason for words, reason in _CAUSES.items() if (cause or "").startswith(words)), None)
        job.info.id, job.info.is_aftermath = job_id, False
        if cause == "TASK FAILURE" or message.startswith("FAILED"):  # the task's own error says more
            job.end(Exit(reason="exception", message=message), Severity.LAUNCHER)
            job.is_over = True
            return
        job.end(Exit(reason=reason or "cancelled", message=message), Severity.SCHEDULER if reason else Severity.ERROR)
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
            job = self.log.new_job()
        job.end(Exit(reason="out_of_memory", message=found[0]), Severity.MEMORY)
        job.is_over, job.info.is_aftermath = True, False

    @rule("OutOfMemoryError: ", r"^ ?(?:\w{1,30}\.){0,4}OutOfMemoryError: .*")
    def out_of_device_memory(self, found: Found) -> None:
        """Its traceback may be torn apart by those of other ranks."""
        self._end(Exit(reason="out_of_memory", message=found[0].strip()), Severity.MEMORY, is_over=False)

    @rule(
        ("failed (exitcode: ", "exits with return code", "Killing subprocess", ": Exited with exit code"),
        r"failed \(exitcode: -?\d{1,4}\)|exits with return code = -?\d{1,4}|Killing subprocess \d{1,10}"
        r"|(?<=: )tasks? [\d,-]{1,200}: Exited with exit code \d{1,4}",
    )
    def launcher_gave_up(self, found: Found) -> None:
        self._end(Exit(reason="exception", message=found[0]), Severity.LAUNCHER, is_over=True)

    @rule(
        ("early stop", "earlystop", "early-stop", "early_stop", "stopping early", "stopped early", "training early"),
        r"(?i)^(?!.*(?:counter|patience *[:=]|[:=] *(?:true|false|none)))(?:.*\W)?(?:early[ _-]?stop(?:ping|ped)?"
        r"(?: triggered| reached| activated| at| after| on|\W*$)|stop(?:ping|ped) (?:the )?(?:training )?early)",
    )
    def early_stop(self, found: Found) -> None:
        self.log.flush()
        self.log.training.is_done |= self.log.training.has_trained()

    @rule(("Exception ignored in", "--- Logging error ---"), r"Exception ignored in|--- Logging error ---")
    def harmless(self, found: Found) -> None:
        self._is_harmless = True

    @rule("above exception", r"During handling of the above exception|above exception was the direct cause")
    def chained(self, found: Found) -> None:
        self._is_chained = True

    @rule("Traceback (most recent call last)", r"Traceback \(most recent call last\):\s*$")
    def traceback(self, found: Found) -> None:
        is_harmless, is_chained = self._is_harmless, self._is_chained
        self._is_harmless = self._is_chained = False
        self.log.listen(self._line_of_traceback, is_harmless, is_chained, iter(range(_LONGEST_TRACEBACK)))

    def _line_of_traceback(self, is_harmless: bool, is_chained: bool, lines_left: Iterator[int], line: str) -> bool:
        error = _ERROR.fullmatch(line.rstrip())
        if error and not is_harmless:
            self._raised(error[1], error[0].strip(), is_chained)
        return not error and next(lines_left, None) is not None

    def _raised(self, kind: str, line: str, is_chained: bool) -> None:
        exit, job = Exit.of_error(kind, line), self.log.job
        if kind == "SignalException":  # torchrun was told to stop
            exit = Exit(reason="interrupted", message=line)
        if is_chained and job.severity is Severity.ERROR and not job.cancelled_at:
            job.severity = Severity.NONE
        if kind in _LAUNCHER_ERRORS:
            self._end(exit, Severity.LAUNCHER, is_over=True)
        else:
            self._end(exit, Severity.MEMORY if exit.reason == "out_of_memory" else Severity.ERROR, is_over=False)
