"""The rows of a record: a file of JSON lines for each start of the training, which is only ever appended to.

{"step": 5, "time": 1.7e9, "values": {"loss": 0.5}}    a row; with "abandoned": true, one that a resume trained over
{"sample": 0, "time": 1.7e9, "values": {...}}          a sample of the machine's load
{"not_numbers": ["note"]}                              keys whose values were left out

A number may be NaN or Infinity. A last line that is cut short is not read.
"""

from __future__ import annotations

import json
import math
from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np

from bridge.errors import FormatError
from bridge.model import Series
from bridge.parsing import jsons, limits

ROWS_FILE = r"runbridge-[0-9a-f]{16}\.rows"


def row_line(step: int, time: float | None, values: Mapping[str, float], is_abandoned: bool = False) -> bytes:
    return _line({"step": step, "time": time, "values": values} | ({"abandoned": True} if is_abandoned else {}))


def sample_line(number: int, time: float | None, values: Mapping[str, float]) -> bytes:
    return _line({"sample": number, "time": time, "values": values})


def not_numbers_line(keys: list[str]) -> bytes:
    """For keys under which something else was logged."""
    return _line({"not_numbers": keys})


def record_line(record: str) -> bytes:
    """For `runbridge run`, which has its record among its samples. The latest counts."""
    return b'{"record":%s}\n' % record.encode()


def _line(row: dict[str, Any]) -> bytes:
    return json.dumps(row, separators=(",", ":")).encode() + b"\n"


class Curves:
    """Points as they come, in 24 bytes each."""

    def __init__(self) -> None:
        self._columns: dict[str, tuple[array[int], array[float], array[float]]] = {}

    def add(self, step: int, time: float | None, values: Mapping[str, float]) -> None:
        """Raises TypeError or ValueError for a row that is none of ours, and then adds nothing of it."""
        (step,) = array("q", [step])  # raises now, for one that is no whole number
        moment, numbers = math.nan if time is None else float(time), list(map(float, values.values()))
        for key, number in zip(values, numbers, strict=True):
            if key not in self._columns:
                limits.check(len(self._columns) + 1, limits.METRIC_KEYS, "metric keys")
                self._columns[key] = array("q"), array("d"), array("d")
            steps, column, times = self._columns[key]
            steps.append(step)
            column.append(number)
            times.append(moment)

    def series(self) -> list[Series]:
        return [Series.of(key, *map(np.asarray, columns)) for key, columns in self._columns.items()]


class Rows:
    """What one start of a training logged. It is fed a file's blocks, and can be cached between two of them."""

    def __init__(self) -> None:
        self.logged, self.abandoned, self.system = Curves(), Curves(), Curves()
        self.not_numbers: set[str] = set()
        self.record: Any = None
        self.first: dict[str, Any] | None = None
        self.last_step: int | None = None
        self.last_sample = -1
        self.damaged = self.too_far = 0
        self._unended = b""

    def feed(self, block: bytes) -> None:
        *lines, self._unended = (self._unended + block).replace(b"\r", b"\n").split(b"\n")
        for line in lines:
            if text := line.decode(errors="replace").strip(jsons.PADDING):
                self.add(_parsed(text))

    def take_last_line(self) -> None:
        """One without its break counts if it is whole. Else it is being written, or was cut by a kill."""
        if row := _parsed(self._unended.decode(errors="replace").strip(jsons.PADDING)):
            self.add(row)

    def add(self, row: Any) -> None:
        try:
            self._add(row)
        except (TypeError, ValueError, KeyError, AttributeError, OverflowError):
            self.damaged += 1

    def _add(self, row: dict[str, Any]) -> None:
        if "not_numbers" in row:
            self.not_numbers.update(map(str, row["not_numbers"]))
        elif "record" in row:
            self.record = row["record"]
        elif "sample" in row:
            self.system.add(row["sample"], row.get("time"), row["values"])
            self.last_sample = row["sample"]
        elif abs(step := row["step"]) > limits.STEP:
            self.too_far += 1
        elif row.get("abandoned"):
            self.abandoned.add(step, row.get("time"), row["values"])
        else:
            self.logged.add(step, row.get("time"), row["values"])
            self.first = self.first or row
            self.last_step = step if self.last_step is None else max(self.last_step, step)


def _parsed(line: str) -> Any:
    try:
        return jsons.parse(line)
    except FormatError:
        return None
