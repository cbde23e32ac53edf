"""Recognises a console log, and gives the facts of each job in it."""

from __future__ import annotations

import re
import time
from functools import partial

from bridge.adapters import Adapter, Claim, Refusal, Role
from bridge.formats.console.draft import Draft, counted_back
from bridge.formats.console.reader import Reader
from bridge.model import Facts, Hardware
from bridge.model.points import has_a_curve
from bridge.parsing import hints, limits
from bridge.parsing.files import File
from bridge.parsing.resuming import blocks_of, fed
from bridge.parsing.text import decode

_LOG_WORDS = frozenset({"log", "logs", "out", "output", "err", "stdout", "stderr", "console", "slurm", "nohup", "smi"})
_PROGRAM_OUTPUT = re.compile(r"\d\d:\d\d:\d\d|INFO|Warning: |\.py:\d|NVIDIA|\d%\||\x1b\[|\.{10} ")
_PACKED = (".gz", ".bz2", ".xz", ".zst")
_LOOK_AT_THE_END_BYTES = 1 << 20
_LONGEST_SILENCE_SECONDS = 600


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
        *(f"*.{suffix}[.-][0-9]*" for suffix in ("log", "txt", "out", "err")),
    )
    is_last_resort = True
    reads_beginnings = True

    def recognise(self, file: File) -> Claim | Refusal | None:
        """The first row may come after thousands of lines. A `.txt` file may be data, so it gets a shorter look."""
        if file.suffix in _PACKED:
            return Refusal("packed logs are not read", lost=hints.unrotated(file.stem) in file.folder.names)
        is_named_like_a_log = (
            file.suffix != ".txt" or file.included or bool(file.line_patterns) or hints.has(file.stem, _LOG_WORDS)
        )
        gets_a_long_look = is_named_like_a_log or _PROGRAM_OUTPUT.search(decode(file.head()))
        most = limits.CONSOLE_LOOK_BYTES if gets_a_long_look else limits.HEAD_BYTES
        reader = Reader(file.line_patterns)
        _look_at(file, 0, min(most, file.size), reader)
        if file.size > most and not reader.has_seen_a_training():
            last = _LOOK_AT_THE_END_BYTES if gets_a_long_look else limits.HEAD_BYTES
            _look_at(file, max(file.size - last, most) // 4 * 4, file.size, reader)
        jobs = _jobs(reader, file)
        is_ours = any(
            facts.makes_run or has_a_curve(facts.series) or (is_named_like_a_log and _says_something(facts))
            for facts in jobs
        )
        if file.line_patterns and not reader.has_seen_a_training() and not is_ours:
            return Refusal("no line of it fits the pattern")
        return Claim(file.path, Role.CONSOLE) if is_ours else None

    def read(self, file: File) -> Facts:
        reader = fed(file, partial(Reader, file.line_patterns), f"console {file.line_patterns}")
        reader.read_last_lines(may_go_on=file.fresh)
        *earlier, facts = _jobs(reader, file)
        facts.earlier = earlier
        return facts


def _look_at(file: File, start: int, end: int, reader: Reader) -> None:
    with file.open() as stream:
        stream.seek(start)
        reader.look_at(blocks_of(stream, end, at_once=1))
    if not reader.has_seen_a_training():
        reader.read_last_lines(may_go_on=file.fresh)


def _says_something(facts: Facts) -> bool:
    has_outputs = bool(facts.job and facts.job.outputs and facts.job.id)
    return bool(facts.series or facts.exit or facts.params or facts.software or facts.hardware.tags() or has_outputs)


def _jobs(reader: Reader, file: File) -> list[Facts]:
    reader.close()
    log = reader.log
    last_is_no_job = log.training is not log.job and not log.job.facts.exit  # only a closing nvidia-smi, say
    drafts = log.jobs[:-1] if last_is_no_job or log.is_full else log.jobs
    for before, draft in zip([None, *drafts], drafts, strict=False):
        reader.machines.complete(draft)
        if before and not draft.has_begun and not before.is_over and not before.facts.exit:
            _inherit_machine(draft, before)
        draft.info.id, draft.info.is_last = hints.job_id_in(file.name) or draft.info.id, draft is drafts[-1]
    _add_dates(drafts, file.modified)
    jobs = [draft.finish() for draft in drafts]
    jobs[-1].secrets = frozenset(log.secrets)
    last = drafts[-1]
    has_ended = last.facts.finished or last.facts.exit or last.info.paused
    last.info.is_live = not has_ended and time.time() - file.modified < _LONGEST_SILENCE_SECONDS
    if reader.ends_in_a_cut_row() and not file.fresh:
        last.facts.notes.append(f"left out the last line of {file.name}, which has no line break and may lack digits")
    if log.is_full:
        last.facts.warnings.append(f"left out the rest, which is {limits.past(limits.CONSOLE_JOBS, 'jobs')}")
    return jobs


def _add_dates(drafts: list[Draft], file_date: float) -> None:
    readings = [draft.clock.readings() for draft in drafts]
    last = next((found[-1][1] for found in reversed(readings) if found), None)
    for draft, found in zip(drafts, readings, strict=True):
        draft.info.dated_steps = [] if last is None else counted_back(found, last, file_date)


def _inherit_machine(training: Draft, before: Draft) -> None:
    """One program may train several models, on the machine that it described once."""
    if training.facts.hardware == Hardware():
        training.facts.hardware = before.facts.hardware
        training.facts.software = before.facts.software | training.facts.software
    training.info.id = training.info.id or before.info.id
