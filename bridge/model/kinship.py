"""What the numbers say of two records: whether they are of one training, and whether one goes on from the other."""

from __future__ import annotations

import re
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from bridge.model.points import Column, History, Mask, as_float32, comparable, is_curve, same_values
from bridge.model.series import EXACT, Precision, Series

Steps = NDArray[np.int64]

TELLING_POINTS = 6
"""How many of its first values are enough to show that one curve is a copy of another."""
COARSEST_ROUNDING = 0.006
"""The most that rounding may have moved a value, as a share of it. A value below 0.1 counts as 0.1."""
_SCHEDULE = re.compile(r"(?<![a-z])(lr|learning[_ ]rate)(?![a-z])", re.IGNORECASE)
_TELLING_DIGITS = 6
_SAMPLE_SIZE = 100
_FEWEST_DECIMALS = 2
_EARLY_POINTS = 5


def is_schedule(key: str) -> bool:
    """Different trainings often have the same learning rates, so those do not show that two records are of one."""
    return bool(_SCHEDULE.search(key))


def is_measured(series: Series) -> bool:
    """Whether its values are peculiar to one training, which those of a counter, a constant or a schedule are not."""
    values = series.values[np.isfinite(series.values)][:_SAMPLE_SIZE]
    is_counter = np.array_equal(values, np.round(values)) and len(set(np.diff(values))) < 2
    is_constant = len(values) > 1 and len(set(values)) == 1
    return is_curve(series.key) and not (is_schedule(series.key) or is_counter or is_constant)


def _decimals_and_digits(values: Column) -> tuple[int, int]:
    """The most decimals, and the most significant digits, that these values have as text."""
    finite = values[np.isfinite(values)]
    sample = finite[:: len(finite) // _SAMPLE_SIZE + 1].tolist() + finite[-1:].tolist()
    shapes = [Decimal(repr(value)).normalize().as_tuple() for value in sample]
    decimals = max((-int(shape.exponent) for shape in shapes), default=0)
    return max(decimals, 0), max((len(shape.digits) for shape in shapes), default=0)


def digits_of(values: Column) -> int:
    return _decimals_and_digits(values)[1]


def rounding(coarse: Column, fine: Column, known: Precision = EXACT, column: Column | None = None) -> Precision | None:
    """The precision to which `coarse` was rounded from `fine`: a number of decimals, or of significant digits.

    None unless the first value and at least half of all values match at that precision. `column` is the whole curve
    that `coarse` is a part of. It may show more digits: beside 0.0174, a 0.02 was not rounded to two decimals.
    """
    options = [known]
    decimals, digits = _decimals_and_digits(coarse)
    if column is not None:
        column_decimals, column_digits = _decimals_and_digits(column)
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
    # With few digits, or a rounding that hides how the curve moves, different trainings would match by chance.
    is_telling = length * digits_of(coarse) >= 5 and precision.absolute <= np.ptp(comparable(coarse)) / 4 + 1e-3
    return bool(is_telling and same_values(comparable(coarse), comparable(fine), precision).all())


def same_in_order(left: Series, right: Series) -> Mask:
    """For each of `left`'s points, whether `right` has that value at the same position, whatever its key and step."""
    length, same = min(len(left), len(right)), np.zeros(len(left), dtype=bool)
    values = comparable(left.values[:length]), comparable(right.values[:length])
    same[:length] = same_values(*values, left.precision.coarser(right.precision))
    return same


def found_by_value(series: Series, within: Series) -> Mask:
    """Which values `within` has at any step. None, unless they have so many digits that chance is ruled out."""
    if digits_of(series.values) < _TELLING_DIGITS:
        return np.zeros(len(series), dtype=bool)
    return np.isin(as_float32(series.values), as_float32(within.values))


def main_key(earlier: History, later: History) -> str | None:
    """Of the curves that both have, the one that the earlier logged most often."""
    shared = [key for key in earlier if key in later and is_curve(key)]
    return max(shared, key=lambda key: len(earlier[key]), default=None)


def stride(steps: Steps) -> int:
    """The usual distance between two steps; 0 where there is only one."""
    distances = np.diff(np.unique(steps[:_SAMPLE_SIZE]))
    return int(np.sort(distances)[len(distances) // 2]) if len(distances) else 0


def is_at_the_start(later_steps: Steps, earlier_steps: Steps) -> bool:
    """Whether a log begins at a training's beginning, and not in the middle of the earlier log.

    The first steps need not be equal: it may log at another pace, and episodes end at other steps each time.
    """
    step, early = later_steps[0], earlier_steps[:_EARLY_POINTS]
    if step <= early[0]:
        return True
    if len(later_steps) > 1 and not _begins_midway(later_steps):
        # A resume from the very first checkpoint repeats the earlier log's next steps.
        return bool(step <= 1) or not np.array_equal(later_steps[:2], early[1:3])
    return bool(step < early.max() and step < earlier_steps[-1] / 10 and step not in early)


def _begins_midway(steps: Steps) -> bool:
    return bool(steps[0] > max(1.5 * stride(steps), 1))


def begins_midway(series: Series) -> bool:
    return _begins_midway(series.steps)


def share_kept(earlier: Series, later: Series) -> float | None:
    """The share of `earlier`'s step range that lies before the resume. None unless `later` is a resume of it."""
    first, last, resumed = int(earlier.steps[0]), int(earlier.steps[-1]), int(later.steps[0])
    pace = max(stride(earlier.steps), stride(later.steps)) or max(first, 1)
    if is_at_the_start(later.steps, earlier.steps) or not begins_midway(later) or resumed > last + 3 * pace:
        return None
    if later.times[0] < earlier.times[-1]:  # false where either time is unknown
        return None
    return min((resumed - first) / (last + 1 - first), 1.0)
