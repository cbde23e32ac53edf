"""What `runbridge run` records beside a command's console: how it was started, its load, and how it ended.

Each start has a number, and under a launcher each rank has files of its own, as in `console-1.rank3.log`:

- `console-1.log` is what the command printed, with a time such as `2026-03-01T10:00:05.123Z` before each line.
- `console-1.runbridge` has JSON lines: samples of the load, and `{"record": {...}}` at the start and the end.
- `console-1.outputs` has a line for each folder that it is known to have written to, as a path from this one.
"""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError

from bridge.adapters import Claim, Refusal, Role
from bridge.errors import CutShortError, FormatError
from bridge.formats import record_rows
from bridge.formats.record import RANK, TrainingRecord, refuse_if_newer
from bridge.model import Exit, Facts, Series
from bridge.model.edits import Edits
from bridge.model.job import JOB_TAG, Start
from bridge.model.run import SAMPLE_KEY
from bridge.parsing.file_names import COMMAND_CONSOLE, COMMAND_OUTPUTS, COMMAND_RECORD, start_number
from bridge.parsing.files import LONGEST_SILENCE_SECONDS, File
from bridge.parsing.resuming import fed
from bridge.parsing.text import decode

VERSION = 1
_FOR_EACH_TRAINING = ("name", "params", "derived_params", "tags", "hardware", "destination", "group")


class CommandRecord(TrainingRecord):
    """With `finished` and an `exit`, the command was told to stop, and then ended with status 0."""

    format: int = VERSION
    is_requeued: bool = False
    ranks: int = 1
    streams: int = 1
    """With two, the order of the lines of stdout among those of stderr is not exact."""
    samples_the_machine: bool = True
    console_bytes: int | None = None
    """The size of the console's file, once the command has ended."""


def record_of(document: Any) -> CommandRecord:
    refuse_if_newer(document, VERSION)
    try:
        record = CommandRecord.model_validate(document)
    except ValidationError as error:
        raise FormatError(f"its {COMMAND_RECORD} file is damaged: {error.errors()[0]['msg']}") from None
    return record


def claim(file: File) -> Claim | Refusal | None:
    if file.suffix in (COMMAND_RECORD, COMMAND_OUTPUTS) and COMMAND_CONSOLE.fullmatch(console := f"{file.stem}.log"):
        is_there = console in file.folder.names
        where = "is read along with" if is_there else "belongs beside"
        return Refusal(f"it {where} {console}", lost=not is_there and not file.fresh, routine=is_there)
    if not start_number(file.name, file.folder.names):
        return None
    for suffix in (COMMAND_RECORD, COMMAND_OUTPUTS):  # they change while the console is silent
        with contextlib.suppress(FileNotFoundError):
            beside = file.sibling(file.stem + suffix)
            file.stamp, file.modified = f"{file.stamp} {beside.stamp}", max(file.modified, beside.modified)
    return Claim(file.path, Role.CONSOLE)


def recorded_beside(console: File) -> Recorded | None:
    if not start_number(console.name, console.folder.names):
        return None
    rows, outputs = fed(console.sibling(console.stem + COMMAND_RECORD), record_rows.Rows, "record"), ""
    with contextlib.suppress(FileNotFoundError, CutShortError):
        outputs = decode(console.sibling(console.stem + COMMAND_OUTPUTS).read())
    rows.take_last_line()
    return rows.record and Recorded(record_of(rows.record), rows.system.series(), outputs.splitlines())


class Recorded(NamedTuple):
    record: CommandRecord
    samples: list[Series]
    outputs: list[str]

    def is_all_in(self, console: File) -> bool:
        """The console may have grown since it was listed."""
        return self.record.console_bytes is not None and console.size >= self.record.console_bytes

    def add_to(self, jobs: Sequence[Facts], console: File) -> None:
        """One command may train several models. Each gets the samples of its time, and the last one the end."""
        record, trainings = self.record, [job for job in jobs if job.series and job.makes_run] or [jobs[-1]]
        has_ended = self.is_all_in(console)
        is_live = not has_ended and time.time() - console.modified < LONGEST_SILENCE_SECONDS
        for job in filter(None, (facts.job for facts in jobs)):
            job.id = job.id or (str(record.tags[JOB_TAG]) if JOB_TAG in record.tags else None)
            job.start = Start(record.started, record.ended, self.outputs, record.is_requeued)
            job.is_live = is_live and job.is_last
        ends = [*map(_last_time, trainings[:-1]), math.inf]
        for training, since, until in zip(trainings, [record.started, *ends], ends, strict=False):
            training.command = self._facts(since, until)
        last = trainings[-1]
        assert last.command
        # Until it has ended or printed rows, nothing shows which run it is.
        last.command.makes_run, last.command.finished = not is_live, False
        if has_ended:
            last.command.exit = last.exit = _exit(record, last, jobs[-1].exit)
            last.command.finished = last.finished = not last.exit and not (last.job and last.job.paused)
            last.command.ended, last.command.attempts = record.ended, [(last.command.started or 0, record.ended or 0)]
        if record.lost_rows:
            last.warnings.append("some of the command's output is missing, as the disk did not take it")

    def _facts(self, since: float, until: float) -> Facts:
        record = self.record
        samples = (one.take((since < one.times) & (one.times <= until)) for one in self.samples)
        return Facts(
            format="command",
            rank=RANK,
            started=since,
            system=[one.but(step_key=SAMPLE_KEY) for one in samples if len(one)],
            edits=Edits(drop=tuple(record.drop), rename=record.rename),
            **{name: getattr(record, name) for name in _FOR_EACH_TRAINING},
        )


def _last_time(job: Facts) -> float:
    return max((moment for series in job.series if not math.isnan(moment := series.times[-1])), default=0)


def _exit(record: CommandRecord, training: Facts, printed: Exit | None) -> Exit | None:
    """How the command ended decides. What it printed last may say why."""
    if record.exit is None or (record.finished and training.finished):
        return None
    if printed and (record.exit.status == "failed" or printed.reason not in ("exception", "interrupted")):
        return printed
    return record.exit
