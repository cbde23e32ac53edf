"""What the numbers say of two records: whether they are of one training, and whether one goes on from the other."""

from __future__ import annotations

import re
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from bridge.model.points import Column, History, comparable, is_curve, same_values
from bridge.model.series import EXACT, Precision, Series

Steps = NDArray[np.int64]

TELLING_POINTS = 6
"""So many first values show whether one curve is a copy of another."""
COARSEST_ROUNDING = 0.006
"""As a share of a value, and of 0.1 for a smaller one."""
_SCHEDULE = re.compile(r"(?<![a-z])(lr|learning[_ ]rate)(?![a-z])", re.IGNORECASE)
_SAMPLED_VALUES = 100
_FEWEST_DECIMALS = 2
_EARLY_POINTS = 5


def is_schedule(key: str) -> bool:
    """Trainings share a schedule, so it shows no kinship."""
    return bool(_SCHEDULE.search(key))


def is_measured(series: Series) -> bool:
    """Whether another training would hardly have the same values. It would have the same counters and constants."""
    values = series.values[np.isfinite(series.values)][:_SAMPLED_VALUES]
    counts = np.array_equal(values, np.round(values)) and len(set(np.diff(values))) < 2
    constant = len(values) > 1 and len(set(values)) == 1
    return is_curve(series.key) and not (is_schedule(series.key) or counts or constant)


def _written(values: Column) -> tuple[int, int]:
    """The most decimals, and the most significant digits, that these values have as text."""
    finite = values[np.isfinite(values)]
    sample = finite[:: len(finite) // _SAMPLED_VALUES + 1].tolist() + finite[-1:].tolist()
    shapes = [Decimal(repr(value)).normalize().as_tuple() for value in sample]
    decimals = max((-int(shape.exponent) for shape in shapes), default=0)
    return max(decimals, 0), max((len(shape.digits) for shape in shapes), default=0)


def digits_of(values: Column) -> int:
    return _written(values)[1]


def rounding(coarse: Column, fine: Column, known: Precision = EXACT, column: Column | None = None) -> Precision | None:
    """How `coarse` was rounded from `fine`, value by value: to so many decimals, or to so many digits.

    None where the first values, or most of them, are no copies. `column` is the whole of which `coarse` is a part:
    beside 0.0174, a 0.02 was not rounded to two decimals.
    """
    options = [known]
    decimals, digits = _written(coarse)
    if column is not None:
        column_decimals, column_digits = _written(column)
        decimals, digits = max(decimals, column_decimals), max(digits, column_digits)
    left, right = comparable(coarse), comparable(fine)
    if digits < digits_of(fine):
        # `0.000` shows no decimals once it is a number, so the likelier ones are tried first.
        places = range(6, decimals - 1, -1) if decimals < _FEWEST_DECIMALS else [decimals]
        options += [Precision(absolute=0.5 * 10.0**-place) for place in places]
        options += [Precision(relative=5 * 10.0**-digits)] if digits > _FEWEST_DECIMALS else []
    best, same = max(((one, same_values(left, right, one)) for one in options), key=lambda pair: pair[1].sum())
    return best if len(same) and same[0] and 2 * same.sum() >= len(same) else None


def is_copy(left: Series, right: Series) -> bool:
    """Whether the two begin with the same measurements, whatever their keys, steps and rounding."""
    length = min(len(left), len(right))
    coarse, fine = sorted((left.values[:length], right.values[:length]), key=digits_of)
    if not length or (precision := rounding(coarse, fine)) is None:
        return False
    telling = length * digits_of(coarse) >= 5 and precision.absolute <= np.ptp(comparable(coarse)) / 4 + 1e-3
    return bool(telling and same_values(comparable(coarse), comparable(fine), precision).all())


def main_key(earlier: History, later: History) -> str | None:
    """Of the curves that both have, the one that the earlier logged most often."""
    shared = [key for key in earlier if key in later and is_curve(key)]
    return max(shared, key=lambda key: len(earlier[key]), default=None)


def _stride(steps: Steps) -> int:
    """The usual distance between two steps; 0 where there is only one."""
    distances = np.diff(np.unique(steps[:_SAMPLED_VALUES]))
    return int(np.sort(distances)[len(distances) // 2]) if len(distances) else 0


def is_at_the_start(later_steps: Steps, earlier_steps: Steps) -> bool:
    """Whether a log begins at a training's beginning, and not in the middle of the earlier log.

    It may log at another pace, and episodes end at other steps each time.
    """
    step, early = later_steps[0], earlier_steps[:_EARLY_POINTS]
    if step <= early[0]:
        return True
    if len(later_steps) > 1 and not _begins_midway(later_steps):
        # A resume from the very first checkpoint repeats the earlier log's next steps.
        return bool(step <= 1) or not np.array_equal(later_steps[:2], early[1:3])
    return bool(step < early.max() and step < earlier_steps[-1] / 10 and step not in early)


def _begins_midway(steps: Steps) -> bool:
    return bool(steps[0] > max(1.5 * _stride(steps), 1))


def begins_midway(series: Series) -> bool:
    return _begins_midway(series.steps)


def share_kept(earlier: Series, later: Series) -> float | None:
    """If `later` is `earlier` resumed, how much of the earlier's range it leaves standing. Else None."""
    first, last, resumed = int(earlier.steps[0]), int(earlier.steps[-1]), int(later.steps[0])
    pace = max(_stride(earlier.steps), _stride(later.steps)) or max(first, 1)
    if is_at_the_start(later.steps, earlier.steps) or not begins_midway(later) or resumed > last + 3 * pace:
        return None
    if later.times[0] < earlier.times[-1]:  # never so for an unknown time
        return None
    return min((resumed - first) / (last + 1 - first), 1.0)
