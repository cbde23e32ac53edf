"""Keeps a training's record up to date: `runbridge.json`, and the rows beside it. It holds no row in memory."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from bridge.callbacks.rows_file import RowsFile, is_being_written
from bridge.errors import FormatError, TerminalError
from bridge.formats import record_rows
from bridge.formats.record import FILE_NAME, VERSION, LoggedRow, Part, TrainingRecord, inline_lines, load_record
from bridge.model import Exit
from bridge.model.ending import MESSAGE_CHARS
from bridge.model.redaction import Secrets
from bridge.parsing import limits
from bridge.parsing.cells import leaves, number
from bridge.parsing.files import Folder
from bridge.support.locks import locked, machine_lock_file

_MOST_NOT_NUMBERS = 100


def _named_leaves(values: Mapping[str, Any]) -> list[tuple[str, Any]]:
    return [pair for key, value in values.items() if key != "step" for pair in leaves(str(key), value)]


def _numbers_among(named: list[tuple[str, Any]]) -> dict[str, float]:
    numbers = {}
    for name, leaf in named:
        with contextlib.suppress(ValueError, RuntimeError, TypeError):  # a tensor of several values
            if (found := number(leaf.item() if hasattr(leaf, "item") else leaf)) is not None:
                numbers[name] = found
    return numbers


def logged_row(step: int, values: Mapping[str, Any], moment: float | None) -> LoggedRow:
    return LoggedRow(step=step, time=moment, values=_numbers_among(_named_leaves(values)))


def record_in(folder: Path) -> TrainingRecord | None:
    with contextlib.suppress(FormatError, OSError):
        return load_record(Folder(folder.as_posix()).file(FILE_NAME))
    return None


def redact_record(record: TrainingRecord, secrets: Secrets) -> None:
    for field in ("params", "derived_params", "live_params", "tags", "logged_under"):
        setattr(record, field, secrets.params(getattr(record, field)))
    record.name = record.name and secrets.text(record.name)
    record.parent = record.parent and secrets.path(record.parent)
    for array in record.sharding.arrays if record.sharding else ():
        array.name = secrets.key(array.name)


def end_if_abandoned(folder: Path, command: TrainingRecord) -> None:
    """Gives the command's exit to a training of it that died too suddenly to record its own."""
    record = record_in(folder)
    if record and record.parts and not record.ended and (record.parts[-1].started or 0) >= command.started:
        record.exit, record.ended = command.exit, command.ended
        if command.exit and not is_being_written(folder / record.parts[-1].file):
            _replace(folder / FILE_NAME, record.as_json(), folder / f".{FILE_NAME}.draft")


def _new_rows_file(folder: Path) -> RowsFile:
    return RowsFile(folder / f"runbridge-{os.urandom(8).hex()}.rows")


class Progress:
    """How far a record's training had come. It reads only the two ends of the rows."""

    def __init__(self, folder: Path, record: TrainingRecord) -> None:
        self.first_row = record.rows[0] if record.rows else _first_row(folder / part.file for part in record.parts)
        self.last_step = record.step
        self.next_sample = max(record.next_sample, record.system[-1].step + 1 if record.system else 0)
        for part in record.parts[-1:]:
            with contextlib.suppress(OSError, FormatError), open(folder / part.file, "rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - limits.LINE_BYTES, 0))
                (end := record_rows.Rows()).feed(file.read())
                self.last_step = max(self.last_step, end.last_step or 0)
                self.next_sample = max(self.next_sample, end.last_sample + 1)


def _first_row(paths: Iterable[Path]) -> LoggedRow | None:
    for path in paths:
        with contextlib.suppress(OSError, FormatError), open(path, "rb") as file:
            for line in file:
                (rows := record_rows.Rows()).feed(line)
                if rows.first:
                    return LoggedRow.model_validate(rows.first)
    return None


class RecordFile:
    def __init__(self, folder: Path, record: TrainingRecord, resumed_at: int | None, secrets: Secrets) -> None:
        """`record` may come with the rows of a checkpoint. `resumed_at` is the first step that is trained anew.

        Where a live training has its record in `folder`, this one goes into a new folder below it.
        """
        self.record, self._secrets, self._pid = record, secrets, os.getpid()
        self._lock, self._writes_under_way = threading.RLock(), 0
        self._not_numbers: set[str] = set()
        redact_record(record, secrets)
        with _taking_turns():
            self.folder = _free_folder(folder)
            self.folder.mkdir(parents=True, exist_ok=True)
            self._rows = _new_rows_file(self.folder)
            self._take_the_folder(resumed_at if self.folder == folder else None)
            self.write()

    def _take_the_folder(self, resumed_at: int | None) -> None:
        record, path = self.record, self.folder / FILE_NAME
        earlier, from_checkpoint, started = record_in(self.folder), record.rows, record.started
        progress = earlier and Progress(self.folder, earlier)
        record.rows = []
        if earlier and progress and resumed_at is not None and _begin_alike(progress.first_row, from_checkpoint):
            self._go_on_with(earlier, progress)
            from_checkpoint = [
                row for row in from_checkpoint if row.step > progress.last_step or not progress.first_row
            ]
            record.step = max(record.step, resumed_at - 1)
        else:
            resumed_at = None
            if path.exists():  # it may be the only record of that training, and not yet synced
                path.rename(self.folder / _earlier_name(earlier.started if earlier else path.stat().st_mtime))
            if record.continues and (before := record_in(self.folder / record.continues)):
                record.next_sample = Progress(self.folder / record.continues, before).next_sample
        record.parts.append(Part(file=self._rows.path.name, resumed_at=resumed_at, started=started))
        for row in from_checkpoint:
            self._rows.append(record_rows.row_line(row.step, row.time, row.values))

    def _go_on_with(self, earlier: TrainingRecord, progress: Progress) -> None:
        record = self.record
        record.parts, record.next_sample = list(earlier.parts), progress.next_sample
        if earlier.format < VERSION:
            with contextlib.closing(_new_rows_file(self.folder)) as moved:
                moved.path.write_bytes(b"".join(inline_lines(earlier)))
                moved.make_durable()
            record.parts = [Part(file=moved.path.name)]
        for part in record.parts[-1:]:
            part.ended = earlier.ended
            part.stopped_by = earlier.exit.reason if earlier.exit else "extended" if earlier.finished else None
        record.parent = earlier.parent or record.parent
        record.destination, record.tags = record.destination | earlier.destination, earlier.tags | record.tags
        record.drop, record.rename = list(dict.fromkeys(earlier.drop + record.drop)), record.rename | earlier.rename
        for field in ("started", "continues", "resumes_after", "lost_rows"):
            setattr(record, field, getattr(earlier, field))

    @property
    def is_in_a_forked_child(self) -> bool:
        """Such a process may add rows. Only its parent writes `runbridge.json`, and syncs."""
        return os.getpid() != self._pid

    def log(self, step: int, values: Mapping[str, Any]) -> None:
        named = _named_leaves(values)
        numbers = _numbers_among(named)
        self._rows.append(record_rows.row_line(step, time.time(), numbers))
        self.record.step = max(self.record.step, step)
        if len(numbers) < len(named) and len(self._not_numbers) < _MOST_NOT_NUMBERS:
            others = {name for name, leaf in named if name not in numbers and leaf is not None} - self._not_numbers
            self._not_numbers |= others
            if others:
                self._rows.append(record_rows.not_numbers_line(sorted(others)))

    def add_sample(self, values: Mapping[str, float]) -> None:
        """Also flushes the rows. It runs in the sampler's thread, so they reach the disk even if training hangs."""
        if values:
            self._rows.append(record_rows.sample_line(self.record.next_sample, time.time(), values))
            self.record.next_sample += 1
        self._rows.make_durable()
        if not (self.folder / FILE_NAME).exists():
            self.write()

    def tag(self, key: str, value: str) -> None:
        self.record.tags[key] = self._secrets.text(value)

    def set_exit(self, exit: Exit | None) -> None:
        message = exit and exit.message and self._secrets.text(exit.message)[:MESSAGE_CHARS]
        self.record.exit = exit and Exit(reason=exit.reason, message=message or None)

    def write(self) -> None:
        """Writes `runbridge.json`, which is as small after ten million rows as after one."""
        if self.is_in_a_forked_child:
            return
        with self._lock:
            self._rows.make_durable()
            self.record.parts = [part for part in self.record.parts if (self.folder / part.file).exists()]
            self.record.lost_rows, self._rows.lost_lines = self.record.lost_rows + self._rows.lost_lines, 0
            # A signal's handler may write while the write that it interrupted has its draft open.
            draft = self.folder / f".{self._rows.path.stem}.draft{self._writes_under_way or ''}"
            self._writes_under_way += 1
            try:
                if name := self._own_name():
                    _replace(self.folder / name, self.record.as_json(), draft)
            finally:
                self._writes_under_way -= 1

    def _own_name(self) -> str | None:
        """A training on another machine may have missed the lock, and taken the folder. None if it resumed this one."""
        there = record_in(self.folder)
        files = [part.file for part in there.parts] if there else []
        if self._rows.path.name in files[:-1]:
            return None
        is_ours = there is None or there.started == self.record.started
        return FILE_NAME if is_ours else _earlier_name(self.record.started)

    def close(self) -> None:
        """The folder is then free for another training. Rows can still be added."""
        self._rows.close()


@contextlib.contextmanager
def _taking_turns() -> Iterator[None]:
    """Keeps two trainings that start at once on this machine from both finding a folder free."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(TerminalError):
            stack.enter_context(locked(machine_lock_file("record"), most_seconds=5))
        yield


def _free_folder(folder: Path) -> Path:
    there = record_in(folder)
    if not (there and there.parts and is_being_written(folder / there.parts[-1].file)):
        return folder
    below = (folder / f"job-{number}" for number in itertools.count(2))
    return next(one for one in below if not (one / FILE_NAME).exists())


def _earlier_name(started: float) -> str:
    return f"runbridge-{abs(round(started * 1000))}.json"


def _replace(path: Path, text: str, draft: Path) -> None:
    try:
        with open(draft, "w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _begin_alike(recorded: LoggedRow | None, from_checkpoint: list[LoggedRow]) -> bool:
    if recorded is None or not from_checkpoint:
        return True
    saved = from_checkpoint[0]
    pairs = ((value, saved.values[key]) for key, value in recorded.values.items() if key in saved.values)
    return recorded.step == saved.step and all(a == b or (math.isnan(a) and math.isnan(b)) for a, b in pairs)
