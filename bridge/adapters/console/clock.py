"""Estimates when a log's rows were printed. Its times are local and have no zone, so only their differences count."""

from __future__ import annotations

import contextlib
import re
from datetime import datetime, timezone

_TIME = r"[ T](\d\d):(\d\d):(\d\d)"
_DATE_AND_TIME = re.compile(rf"(?:(\d{{4}})[-/](\d\d)[-/](\d\d)|\b[IWEF](\d\d)(\d\d)){_TIME}")
_A_LEAP_YEAR = "2000"  # absl prints no year
_MOST_KEPT = 32
_LINE_START_CHARS = 400
_OLDEST_ROW_SECONDS = 2 * 365 * 86400


def seconds_in(text: str) -> float | None:
    if found := _DATE_AND_TIME.search(text):
        date = found.group(1, 2, 3) if found[1] else (_A_LEAP_YEAR, *found.group(4, 5))
        year, month, day, hour, minute, second = map(int, (*date, *found.group(6, 7, 8)))
        with contextlib.suppress(ValueError):
            return datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc).timestamp()
    return None


class Clock:
    """Keeps the lines of a few rows, evenly spread, and reads their times only at the end."""

    def __init__(self) -> None:
        self._kept: list[tuple[int, str]] = []
        self._last: list[tuple[int, str]] = []
        self._rows, self._stride = 0, 1

    def note(self, step: int, line: str) -> None:
        self._last = [(step, line[:_LINE_START_CHARS])]
        if self._rows % self._stride == 0:
            self._kept += self._last
            if len(self._kept) > _MOST_KEPT:
                self._kept, self._stride = self._kept[::2], 2 * self._stride
        self._rows += 1

    def readings(self) -> list[tuple[int, float]]:
        """Steps with their printed times. Empty where the times do not rise."""
        found = [(step, seconds_in(line)) for step, line in dict.fromkeys(self._kept + self._last)]
        known = [(step, seconds) for step, seconds in found if seconds is not None]
        return known if known == sorted(known, key=lambda reading: reading[1]) else []


def counted_back(readings: list[tuple[int, float]], last_seconds: float, file_date: float) -> list[tuple[int, float]]:
    """Each step's wall time, if the log's last reading was printed at the file's date."""
    ages = [(step, last_seconds - seconds) for step, seconds in readings]
    return [(step, file_date - age) for step, age in ages if 0 <= age < min(_OLDEST_ROW_SECONDS, file_date)]
