"""Reads a console log as a stream of lines, and hands each line to the grammars that know it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable

from bridge.adapters import frameworks
from bridge.adapters.base import Adapter, Claim, Refusal, Role
from bridge.adapters.console import clock
from bridge.adapters.console.draft import Draft
from bridge.adapters.console.endings import SCHEDULERS_MARK, Endings
from bridge.adapters.console.general import General
from bridge.adapters.console.grammar import Found, Rule
from bridge.adapters.console.machines import Machines
from bridge.adapters.console.mentions import Mentions
from bridge.adapters.console.transcript import Transcript
from bridge.model import Facts, Hardware
from bridge.model.redaction import Redactor
from bridge.parsing import console_text, hints, limits
from bridge.parsing.console_text import UNFINISHED, label_and_text
from bridge.parsing.files import File

_OF_A_JOB = frozenset({"log", "logs", "out", "output", "err", "stdout", "stderr", "console", "slurm", "nohup", "smi"})
_LOOK_AT_TEXT_BYTES, _LOOK_AT_THE_END_BYTES = 256 << 10, 1 << 20
_LONGEST_SILENCE_SECONDS = 600
_QUICK_BLOCK_LINES = 2000


class Console(Adapter):
    patterns = (
        "*.out",
        "*.err",
        "*.log",
        "*.txt",
        "*.stdout",
        "*.stderr",
        "stdout",
        "stderr",
        "log",
        "*.[oe][0-9]*[0-9]",
    )
    is_last_resort = True
    reads_beginnings = True

    def recognise(self, file: File) -> Claim | Refusal | None:
        """The first row may come after thousands of lines. A `.txt` file is more often data, and gets a short look."""
        is_named_so = file.suffix != ".txt" or file.included or hints.has(file.stem, _OF_A_JOB)
        most = limits.CONSOLE_LOOK_BYTES if is_named_so else _LOOK_AT_TEXT_BYTES
        reader = _Reader()
        reader.read(console_text.blocks(file, most=most), until=reader.has_seen_a_training)
        if is_named_so and file.size > most and not reader.has_seen_a_training():
            reader.read(console_text.blocks(file, start=(file.size - _LOOK_AT_THE_END_BYTES) // 4 * 4))
        jobs = reader.jobs(file)
        is_ours = any(facts.makes_run or (is_named_so and _says_something(facts)) for facts in jobs)
        return Claim(file.path, Role.CONSOLE) if is_ours else None

    def read(self, file: File) -> Facts:
        reader = _Reader()
        reader.read(console_text.blocks(file))
        *earlier, facts = reader.jobs(file)
        facts.earlier = earlier
        return facts


def _says_something(facts: Facts) -> bool:
    has_outputs = bool(facts.job and facts.job.outputs and facts.job.id)
    return bool(facts.series or facts.exit or facts.params or facts.software or facts.hardware.tags() or has_outputs)


class _Reader:
    def __init__(self) -> None:
        self._log = log = Transcript()
        self._machines = Machines(log)
        log.grammars = [grammar(log) for grammar in frameworks.CONSOLES]
        self._of_any_job = [pair for one in (Endings(log), self._machines, Mentions(log)) for pair in one.rules()]
        self._of_rows = [pair for one in (*log.grammars, General(log)) for pair in one.rules()]
        """A line goes to the first of these that fits."""

    def has_seen_a_training(self) -> bool:
        return any(not job.has_few_rows() for job in self._log.jobs)

    def read(self, blocks: Iterable[str], until: Callable[[], bool] = lambda: False) -> None:
        log = self._log
        for block in blocks:
            # Most rules have no cue in most blocks, and most lines have none of the others.
            lowered = block.lower()
            for_any, for_rows = (_cued(rules, lowered) for rules in (self._of_any_job, self._of_rows))
            cues = {cue for cues, _, _ in for_any + for_rows for cue in cues}
            if not cues and not log.listeners:
                continue
            for number, (line, low) in enumerate(zip(block.split("\n"), lowered.split("\n"), strict=True)):
                found = {cue for cue in cues if cue in low}
                if found or log.listeners:
                    self._read_line(line, found, for_any, for_rows)
                if log.is_full or (number % _QUICK_BLOCK_LINES == 0 and until()):
                    return

    def _read_line(self, line: str, cues: set[str], for_any: list[_Cued], for_rows: list[_Cued]) -> None:
        log = self._log
        log.label, text = label_and_text(line[-limits.CONSOLE_LINE_CHARS :])
        is_whole = not text.endswith(UNFINISHED)
        log.line = text = text.rstrip(UNFINISHED)
        if is_whole and (listener := log.listeners.get(log.label)) and not listener(text):
            log.listeners.pop(log.label)
        # SLURM writes straight after what the job had printed, which may be half a number.
        log.is_whole = is_whole and not (SCHEDULERS_MARK in text and " CANCELLED " in text)
        for rule_cues, rule, act in for_rows:
            fits = (log.is_whole or rule.closed) and not cues.isdisjoint(rule_cues)
            if fits and (found := rule.pattern.search(text)):
                log.is_taken = True
                act(found)
                if log.is_taken:
                    break
        for rule_cues, rule, act in for_any:
            if (is_whole or rule.closed) and not cues.isdisjoint(rule_cues) and (found := rule.pattern.search(text)):
                act(found)

    def jobs(self, file: File) -> list[Facts]:
        log = self._log
        log.flush()
        for listener in log.listeners.values():
            listener("")
        is_an_afterword = log.training is not log.job and not log.job.facts.exit  # such as a last nvidia-smi
        drafts = log.jobs[:-1] if is_an_afterword or log.is_full else log.jobs
        readings = [draft.clock.readings() for draft in drafts]
        moments = [seconds for found in readings for _, seconds in found[-1:]]
        before: Draft | None = None
        for draft, found in zip(drafts, readings, strict=True):
            self._machines.complete(draft)
            if before and not draft.has_begun and not before.is_over and not before.facts.exit:
                _add_its_process(draft, before)
            if moments and math.isfinite(file.modified):
                draft.job.dated_steps = clock.counted_back(found, moments[-1], file.modified)
            draft.job.id = draft.job.id or hints.job_id_in(file.name)
            draft.job.is_last, before = draft is drafts[-1], draft
        jobs = [_without_secrets(draft.finish(), log.secrets) for draft in drafts]
        last = drafts[-1]
        has_ended = last.facts.finished or last.facts.exit or last.job.paused
        last.job.is_live = not has_ended and time.time() - file.modified < _LONGEST_SILENCE_SECONDS
        if log.is_full:
            last.facts.warnings.append(f"left out the rest, which is {limits.past(limits.CONSOLE_JOBS, 'jobs')}")
        return jobs


_Cued = tuple[frozenset[str], Rule, Callable[[Found], None]]


def _cued(rules: list[tuple[Rule, Callable[[Found], None]]], lowered: str) -> list[_Cued]:
    """The rules that have a cue in the text, each with those cues."""
    found = ((frozenset(cue for cue in rule.cues if cue in lowered), rule, act) for rule, act in rules)
    return [one for one in found if one[0]]


def _add_its_process(training: Draft, before: Draft) -> None:
    """One program may train several models, on the machine that it described once."""
    if training.facts.hardware == Hardware():
        training.facts.hardware = before.facts.hardware
        training.facts.software = before.facts.software | training.facts.software
    training.job.id = training.job.id or before.job.id


def _without_secrets(facts: Facts, secrets: set[str]) -> Facts:
    """The run's own redaction knows only the secrets among its params."""
    if secrets:
        redactor = Redactor(known=secrets)
        facts.params = redactor.params(facts.params)
        if facts.exit and facts.exit.message:
            facts.exit = facts.exit.model_copy(update={"message": redactor.without_known(facts.exit.message)})
    return facts
