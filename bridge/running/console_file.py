"""Writes one start's files: its console with a time before each line, and beside it its record and its load."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Mapping
from datetime import datetime, timezone
from pathlib import Path

from bridge.callbacks.rows_file import RowsFile
from bridge.formats import record_rows
from bridge.formats.console.command import CommandRecord
from bridge.model.redaction import Secrets
from bridge.parsing.file_names import COMMAND_CONSOLE, COMMAND_RECORD

_MOST_WAITING_CHUNKS = 200
_LONGEST_HELD_BYTES = 1 << 20
_RANKS_APART_SECONDS = 120
_CUT = b"\b"
"""Ends a line that was cut off, so that a reader knows that its last number may lack digits."""


class ConsoleFile:
    def __init__(self, folder: Path, record: CommandRecord, rank: int, secrets: Secrets) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.record, self._secrets, self._lock = record, secrets, threading.Lock()
        self._unended: dict[object, tuple[bytes, float]] = {}
        """For each stream, its last line so far and when that last grew. So two streams never share a line."""
        ranked = f".rank{rank}" * (record.ranks > 1)
        for number in itertools.count(_number_for(folder, ranked)):
            with contextlib.suppress(FileExistsError):  # another command was quicker
                self._console = RowsFile(folder / f"console-{number}{ranked}.log", _MOST_WAITING_CHUNKS)
                break
        self.path = self._console.path
        self._rows = RowsFile(self.path.with_suffix(COMMAND_RECORD))
        self._write_the_record()

    def _write_the_record(self) -> None:
        self._rows.append(record_rows.record_line(self.record.as_json()))

    def add(self, stream: object, data: bytes) -> None:
        now = time.time()
        held, held_since = self._unended.get(stream, (b"", now))
        if held.endswith(b"\r") and data.startswith(b"\n"):
            held = held[:-1]
        # A `\r` at the very end may be half of a line break.
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        if not end and len(held) + len(data) < _LONGEST_HELD_BYTES:
            self._unended[stream] = held + data, now
            return
        lines, rest = (data[:end], data[end:]) if end else (data + _CUT + b"\n", b"")
        self._unended[stream] = rest, now
        # A bar's frame is ended by the next, but was complete long before.
        self._write(held + lines, held_since if held and data[0] in b"\r\n\b" else now, now)

    def _write(self, lines: bytes, first: float, others: float) -> None:
        stamp, lines = _stamp(others), self._secrets.masked_among(lines).replace(b"\r\n", b"\n")
        stamped = lines[:-1].replace(b"\n", b"\n" + stamp).replace(b"\r", b"\r" + stamp)
        with self._lock:
            self._console.append(b"".join([_stamp(first), stamped, lines[-1:]]))

    def add_sample(self, values: Mapping[str, float]) -> None:
        if values:
            self._rows.append(record_rows.sample_line(self.record.next_sample, time.time(), values))
            self.record.next_sample += 1
        with self._lock:
            self._console.catch_up()
        self._rows.make_durable()

    def end(self) -> None:
        """Call it once `record` has the end, and the streams are drained."""
        for held, moment in sorted(self._unended.values(), key=lambda line: line[1]):
            if held:
                self._write(held + _CUT * bool(self.record.exit and not held.endswith(b"\r")) + b"\n", moment, moment)
        with contextlib.suppress(OSError):
            self._console.make_durable()
        self.record.lost_rows, self.record.console_bytes = not self._console.is_whole, self.path.stat().st_size
        self._write_the_record()
        self._rows.make_durable()

    def discard(self) -> None:
        for file in (self._rows, self._console):
            file.path.unlink()


def _stamp(moment: float) -> bytes:
    return f"{datetime.fromtimestamp(moment, timezone.utc).isoformat(timespec='milliseconds')[:-6]}Z ".encode()


def _number_for(folder: Path, ranked: str) -> int:
    """The next. A rank takes the latest instead, if other ranks have only just begun with that."""
    found = list(filter(None, map(COMMAND_CONSOLE.fullmatch, os.listdir(folder))))
    latest = max((int(one["number"]) for one in found), default=0)
    others = [folder / one[0] for one in found if int(one["number"]) == latest and one["rank"]]
    is_fresh = others and time.time() - others[0].stat().st_mtime < _RANKS_APART_SECONDS
    return latest if ranked and is_fresh and folder / f"console-{latest}{ranked}.log" not in others else latest + 1
