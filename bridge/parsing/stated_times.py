"""Times that a log states as text. Most have no zone, so the file's own date is asked which one it is."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

WIDEST_ZONES_SECONDS = 15 * 3600
_EVENLY_KEPT, _GAPS_KEPT = 32, 16


def shift_to_true_time(last_stated: float, file_date: float) -> float:
    """What to add to times that were read as UTC. A file's date is its last line's, unless the file is a copy."""
    apart = file_date - last_stated
    return apart if abs(apart) < WIDEST_ZONES_SECONDS else 0


def telling_rows(steps: NDArray[np.int64], times: NDArray[np.float64]) -> list[tuple[int, float]]:
    """A few, in the order of their times: evenly spread, and on both sides of each resume and of the longest gaps."""
    order = np.argsort(times, kind="stable")
    steps, times = steps[order], times[order]
    breaks = np.r_[np.flatnonzero(np.diff(steps) < 0)[-_GAPS_KEPT:], np.argsort(np.diff(times))[-_GAPS_KEPT:]]
    spread = np.linspace(0, len(steps) - 1, min(len(steps), _EVENLY_KEPT)).round().astype(np.intp)
    kept = np.unique(np.r_[spread, breaks, breaks + 1])
    return list(zip(steps[kept].tolist(), times[kept].tolist(), strict=True))
