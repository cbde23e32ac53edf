"""Recognises a console log, and gives the facts of each job in it."""

from __future__ import annotations

import re
import time
from collections import Counter
from functools import partial

from bridge.adapters import Adapter, Claim, Refusal, Role
from bridge.formats.console import command
from bridge.formats.console.draft import Draft
from bridge.formats.console.meanings import Expectation
from bridge.formats.console.reader import Reader
from bridge.formats.tables.evidence import runs_like_a_curve
from bridge.model import Facts, Hardware, Series
from bridge.model.points import has_a_curve
from bridge.parsing import file_names, hints, limits
from bridge.parsing.files import LONGEST_SILENCE_SECONDS, File
from bridge.parsing.resuming import blocks_of, fed
from bridge.parsing.stated_times import shift_to_true_time
from bridge.parsing.text import decode, is_binary
from bridge.support.digests import digest

_LOG_WORDS = frozenset({"log", "logs", "out", "output", "err", "stdout", "stderr", "console", "slurm", "nohup", "smi"})
_PROGRAM_OUTPUT = re.compile(r"\d\d:\d\d:\d\d|INFO|Warning: |\.py:\d|NVIDIA|\d%\||\x1b\[|\.{10} ")
_PRINTED_MEASURE = re.compile(rb"(?:loss|acc|reward|epoch)\w{0,8}[ :=\[]{1,4}-?\d")
_SEARCHED_TEXT_BYTES = 4 * limits.MIB
_LOOK_AT_THE_END_BYTES = 1 << 20
_FEWEST_REPEATED_TRIALS = 5
_OLDEST_ROW_SECONDS = 2 * 365 * 86400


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
        *(f"console-*{suffix}" for suffix in (file_names.COMMAND_RECORD, file_names.COMMAND_OUTPUTS)),
        "*.[oe][0-9]*[0-9]",
        *(f"*.{suffix}[.-][0-9]*" for suffix in ("log", "txt", "out", "err")),
    )
    is_last_resort = True
    reads_any_name = True
    reads_beginnings = True

    def claim(self, file: File) -> Claim | Refusal | None:
        return command.claim(file)

    def recognise(self, file: File) -> Claim | Refusal | None:
        """The first row may come after thousands of lines. Any other text may be data, so it gets a shorter look."""
        is_named_like_a_log = file.included or bool(file.line_patterns) or _is_named_like_a_log(file)
        if not is_named_like_a_log and is_binary(file.head()):
            return None
        if is_named_like_a_log and file.size > limits.CONSOLE_LOOK_BYTES:
            reader = _first_look(file, limits.MIB)
            reader = reader if reader.has_seen_a_training() else _whole(file)
        else:
            gets_a_long_look = is_named_like_a_log or _may_be_printed(file)
            reader = _first_look(file, limits.CONSOLE_LOOK_BYTES if gets_a_long_look else limits.HEAD_BYTES)
        if file.line_patterns and not reader.log.jobs[0].rows and not reader.has_seen_a_training():
            refusal: Refusal | None = Refusal("no line of it fits the pattern")
        else:
            refusal = unread_history(reader)
        jobs = jobs_of(reader, file)
        if reader.has_seen_a_training() or any(has_a_curve(facts.series) for facts in jobs):
            return Claim(file.path, Role.CONSOLE)
        says_something = is_named_like_a_log and any(map(_says_something, jobs))
        return Claim(file.path, Role.CONSOLE) if says_something else refusal

    def read(self, file: File) -> Facts:
        recorded = command.recorded_beside(file)
        jobs = jobs_of(_whole(file, recorded), file)
        if recorded:
            recorded.add_to(jobs, file)
        *earlier, facts = jobs
        facts.earlier = earlier
        return facts


def _is_named_like_a_log(file: File) -> bool:
    """By any of its suffixes, or by its stem."""
    return hints.has(file.name, _LOG_WORDS) or bool(re.search(r"\.[oe]\d+$", file.name))


def _may_be_printed(file: File) -> bool:
    if file.size <= limits.HEAD_BYTES or _PROGRAM_OUTPUT.search(decode(file.head())):
        return True
    return bool(_PRINTED_MEASURE.search(file.part(0, _SEARCHED_TEXT_BYTES).lower()))


def expectation_of(file: File, speaks_of_training: bool = False) -> Expectation:
    is_likely = speaks_of_training or hints.split_in(file.name) == hints.TRAIN
    return Expectation.INCLUDED if file.included else Expectation.TRAINING if is_likely else Expectation.NONE


def _first_look(file: File, most: int) -> Reader:
    """At its first bytes, and if those show no training, at its last."""
    reader = Reader(file.line_patterns, expectation_of(file))
    end = max(file.size - min(most, _LOOK_AT_THE_END_BYTES), most) // 4 * 4
    for start, stop in [(0, min(most, file.size)), *([(end, file.size)] if file.size > most else [])]:
        with file.open() as stream:
            stream.seek(start)
            reader.look_at(blocks_of(stream, stop, at_once=1))
        if not reader.has_seen_a_training():
            reader.read_last_lines(may_go_on=file.fresh)
    return reader


def _whole(file: File, recorded: command.Recorded | None = None) -> Reader:
    """Where lines far apart have shown only late that they are rows, the log is read a second time."""
    may_go_on = file.fresh and not (recorded and recorded.is_all_in(file))
    is_in_order = not recorded or recorded.record.streams == 1
    begin = partial(Reader, file.line_patterns, expectation_of(file, bool(recorded)), is_in_order)
    reader = fed(file, begin, f"console {begin.args}")
    reader.read_last_lines(may_go_on)
    if reader.general and (corrections := reader.general.survey.corrections()):
        survey = reader.general.survey
        survey.is_settled = True
        reader = fed(file, partial(begin, survey), f"console {digest(repr(corrections))}", variant=" again")
        reader.read_last_lines(may_go_on)
    return reader


def unread_history(reader: Reader) -> Refusal | None:
    """For a text that gave no run."""
    unread = sum((job.unread for job in reader.log.jobs), Counter[str]())
    if not unread:
        why = reader.why_a_table_is_unread()
        return Refusal(why, lost=True) if why else None
    first, lines = unread.most_common(1)[0]
    what = f"{lines:,} lines like {first} have a rising counter, but no loss or score"
    return Refusal(f"{what}; if they are a training's, name the file with --include", lost=True)


def _says_something(facts: Facts) -> bool:
    has_outputs = bool(facts.job and facts.job.outputs and facts.job.id)
    return bool(facts.series or facts.exit or facts.params or facts.software or facts.hardware.tags() or has_outputs)


def jobs_of(reader: Reader, file: File) -> list[Facts]:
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
    if not file.included:
        _leave_out_repeated_trials(jobs)
    jobs[-1].secrets = frozenset(log.secrets)
    last = drafts[-1]
    last.facts.open_step = reader.open_step
    has_ended = last.facts.finished or last.facts.exit or last.info.paused
    last.info.is_live = not has_ended and time.time() - file.modified < LONGEST_SILENCE_SECONDS
    if reader.ends_in_a_cut_row and not file.fresh:
        last.facts.notes.append(f"left out the last line of {file.name}, which has no line break and may lack digits")
    if why := reader.why_a_table_is_unread():
        last.facts.warnings.append(f"left out some rows, as {why}")
    if log.is_full:
        last.facts.warnings.append(f"left out the rest, which is {limits.past(limits.CONSOLE_JOBS, 'jobs')}")
    return jobs


def _leave_out_repeated_trials(jobs: list[Facts]) -> None:
    """Playing some episodes with each checkpoint looks like many trainings, but no reward leads anywhere."""
    scored = (job for job in jobs if any(hints.is_measure(one.key) for one in job.series))
    without_a_loss = [job for job in scored if not any(hints.is_loss(one.key) for one in job.series)]
    flat = sum(not any(map(_shows_learning, job.series)) for job in without_a_loss)
    if flat >= _FEWEST_REPEATED_TRIALS and 2 * flat > len(without_a_loss):
        for job in without_a_loss:
            job.series, job.makes_run, job.warnings = [], False, []
        why = "their scores lead nowhere; if they are trainings, name the file with --include"
        jobs[-1].warnings.append(f"took {len(without_a_loss):,} rounds of rows for evaluations, as {why}")


def _shows_learning(series: Series) -> bool:
    return hints.is_measure(series.key) and runs_like_a_curve(series.values.tolist())


def _add_dates(drafts: list[Draft], file_date: float) -> None:
    readings = [draft.clock.readings() for draft in drafts]
    if last := next((found[-1][1] for found in reversed(readings) if found), None):
        shift = 0 if last.has_a_zone else file_date - last.seconds
        shift = shift_to_true_time(last.seconds, file_date) if last.has_a_year and not last.has_a_zone else shift
        for draft, found in zip(drafts, readings, strict=True):
            dated = ((step, moment.seconds + shift) for step, moment in found)
            draft.facts.dated_steps = [one for one in dated if 0 <= last.seconds + shift - one[1] < _OLDEST_ROW_SECONDS]


def _inherit_machine(training: Draft, before: Draft) -> None:
    """One program may train several models, on the machine that it described once."""
    if training.facts.hardware == Hardware():
        training.facts.hardware = before.facts.hardware
        training.facts.software = before.facts.software | training.facts.software
    if before.info.has_guessed_params and training.rows and not training.facts.params:
        training.facts.params = dict(before.facts.params)
    training.info.id = training.info.id or before.info.id
