"""Keeps `runbridge.json` up to date during a training."""

from __future__ import annotations

import contextlib
import math
import os
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bridge.adapters.record import FILE_NAME, LoggedRow, TrainingRecord, load_record
from bridge.errors import FormatError
from bridge.model import Exit
from bridge.model.ending import MESSAGE_CHARS
from bridge.model.redaction import Redactor
from bridge.parsing.cells import leaves, number
from bridge.parsing.files import Folder

_WRITE_EVERY_SECONDS = 30
_MOST_TIME_SPENT_WRITING = 0.01
"""As a share of the training's time."""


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


class RecordFile:
    def __init__(self, folder: Path, record: TrainingRecord, resumed_at: int | None) -> None:
        """`record` may come with the rows of a checkpoint. `resumed_at` is the first step that is trained anew."""
        self.folder, self.record = folder, record
        self._path = folder / FILE_NAME
        self._next_write, self._rows_written = 0.0, 0
        self._lock, self._writes_under_way = threading.RLock(), 0
        self._redactor = Redactor(record.params | record.derived_params)
        for field in ("params", "derived_params", "tags", "logged_under"):
            setattr(record, field, self._redactor.params(getattr(record, field)))
        if self._path.exists() and not self._continue_earlier(resumed_at):
            # It may be the only record of that training, and not yet synced.
            self._path.rename(folder / f"runbridge-{self._path.stat().st_mtime_ns // 1_000_000}.json")
        before = record_in(folder / record.continues) if record.continues and not record.system else record
        self._next_sample = before.system[-1].step + 1 if before and before.system else 0

    def _continue_earlier(self, resumed_at: int | None) -> bool:
        """Takes over the record that the folder has. Returns False where that is another training's."""
        if resumed_at is None or (earlier := record_in(self.folder)) is None:
            return False
        record = self.record
        if earlier.rows and record.rows and not _alike(earlier.rows[0], record.rows[0]):
            return False
        kept = [row for row in earlier.rows if row.step < resumed_at]
        record.rows = kept + [row for row in record.rows if not kept or row.step > kept[-1].step]
        record.abandoned = earlier.abandoned + [row for row in earlier.rows if row.step >= resumed_at]
        record.destination, record.tags = record.destination | earlier.destination, earlier.tags | record.tags
        for field in ("started", "system", "not_numbers", "continues", "resumes_after"):
            setattr(record, field, getattr(earlier, field))
        return True

    def log(self, step: int, values: Mapping[str, Any]) -> None:
        named = _named_leaves(values)
        row = LoggedRow(step=step, time=time.time(), values=_numbers_among(named))
        self.record.rows.append(row)
        for name, leaf in named:
            if name not in row.values and leaf is not None and name not in self.record.not_numbers:
                self.record.not_numbers.append(name)
        self.record.step = max(self.record.step, step)
        if self.record.finished:
            self.write()
        else:
            self._write_if_due()

    def add_sample(self, values: Mapping[str, float]) -> None:
        """Runs in the sampler's thread, so it also saves the last rows of a training that hangs."""
        if values:
            self.record.system.append(logged_row(self._next_sample, values, time.time()))
            self._next_sample += 1
        self._write_if_due()

    def tag(self, key: str, value: str) -> None:
        self.record.tags[key] = self._redactor.text(value)

    def set_exit(self, exit: Exit | None) -> None:
        message = exit and exit.message and self._redactor.text(exit.message)[:MESSAGE_CHARS]
        self.record.exit = exit and Exit(reason=exit.reason, message=message or None)

    def _write_if_due(self) -> None:
        """So that a training without checkpoints leaves its rows even if it is killed without notice."""
        if len(self.record.rows) > self._rows_written and time.monotonic() >= self._next_write:
            self.write()

    def write(self) -> None:
        with self._lock:
            began, self._rows_written = time.monotonic(), len(self.record.rows)
            self._next_write = began + _WRITE_EVERY_SECONDS if self._rows_written else began
            # A signal's handler may write while the write that it interrupted has its draft open.
            draft = self.folder / f".{FILE_NAME}.draft{self._writes_under_way or ''}"
            self._writes_under_way += 1
            try:
                self._replace_by_way_of(draft)
            finally:
                self._writes_under_way -= 1
            self._next_write = max(self._next_write, began + (time.monotonic() - began) / _MOST_TIME_SPENT_WRITING)

    def _replace_by_way_of(self, draft: Path) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with open(draft, "w", encoding="utf-8") as file:
            file.write(self.record.model_dump_json())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path)


def _alike(left: LoggedRow, right: LoggedRow) -> bool:
    pairs = ((value, right.values[key]) for key, value in left.values.items() if key in right.values)
    return left.step == right.step and all(a == b or (math.isnan(a) and math.isnan(b)) for a, b in pairs)
