"""The file in which a run keeps the points that were taken back.

It is an object with `format` (1) and a list `taken_back`. Each entry has a `reason`, the time at which it was `found`,
the metric's `key`, and the `steps`, `values` and `times` of its points. `reading` is a digest of the history that
showed them as wrong. Where a mend is due, the last entries name points that are still on the run.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from datetime import datetime, timezone
from typing import Any, NamedTuple

from bridge.errors import FileStoreError
from bridge.model import Series
from bridge.model.points import by_key
from bridge.support.words import non_finite_text

FILE_NAME = "runbridge/taken-back.json"
_FORMAT = 1


class TakenBack(NamedTuple):
    reason: str
    series: Series
    """Its key is the tracker's."""
    reading: str
    """A digest of the history that showed these points as wrong."""
    found: str
    """When that was."""

    @classmethod
    def now(cls, reason: str, series: Series, reading: str) -> TakenBack:
        return cls(reason, series, reading, datetime.now(timezone.utc).isoformat(timespec="seconds"))


def points_in(entries: Iterable[TakenBack]) -> dict[str, Series]:
    return by_key(entry.series for entry in entries)


def as_file(entries: Iterable[TakenBack]) -> bytes:
    lines = (json.dumps(_as_json(entry), ensure_ascii=False) for entry in entries)
    return (f'{{"format": {_FORMAT}, "taken_back": [\n' + ",\n".join(lines) + "\n]}\n").encode()


def _as_json(entry: TakenBack) -> dict[str, Any]:
    series = entry.series
    return {
        "reason": entry.reason,
        "found": entry.found,
        "reading": entry.reading,
        "key": series.key,
        "steps": series.steps.tolist(),
        "values": [value if math.isfinite(value) else non_finite_text(value) for value in series.values.tolist()],
        "times": [time if math.isfinite(time) else None for time in series.times.tolist()],
    }


def from_file(content: bytes | None) -> list[TakenBack]:
    """Raises FileStoreError for a file that cannot be added to without a loss."""
    if content is None:
        return []
    try:
        document = json.loads(content)
        if document["format"] > _FORMAT:
            raise FileStoreError(f"the run's file {FILE_NAME} is from a newer runbridge; upgrade")
        if document["format"] != _FORMAT:
            raise ValueError
        return [
            TakenBack(
                one["reason"],
                Series.of(one["key"], one["steps"], list(map(float, one["values"])), one["times"]),
                one["reading"],
                one["found"],
            )
            for one in document["taken_back"]
        ]
    except (ValueError, TypeError, LookupError):
        raise FileStoreError(f"the run's file {FILE_NAME} is damaged; remove it") from None
