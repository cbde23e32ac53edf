"""What the values of two curves say: whether they are the same measurements, and how one was rounded."""

from __future__ import annotations

import re
from decimal import Decimal

import numpy as np

from bridge.link.thresholds import DIGITS_BEYOND_CHANCE, FEWEST_TELLING_DIGITS, TELLING_POINTS
from bridge.model.points import Column, Mask, as_float32, comparable, is_curve, positions, same_values
from bridge.model.series import EXACT, Precision, Series

_SCHEDULE = re.compile(r"(?<![a-z])(lr|learning[_ ]rate)(?![a-z])", re.IGNORECASE)
_SAMPLE_SIZE = 100
_FEWEST_DECIMALS = 2


def is_schedule(key: str) -> bool:
    """Different trainings often have the same learning rates, so those do not show that two logs are of one."""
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


def most_rounding(values: Column) -> Precision:
    """How far these values may be from the true ones, by the digits that they show."""
    decimals, digits = _decimals_and_digits(values)
    return Precision(absolute=0.5 * 10.0**-decimals, relative=5 * 10.0**-digits + 2**-23)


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


def at_common_steps(left: Series, right: Series) -> tuple[Series, Series]:
    """Both curves, cut down to one point at each of the first steps that they share."""
    if len(right) < len(left):
        return at_common_steps(right, left)[::-1]
    start = int(np.searchsorted(left.steps, right.steps[0]))
    steps = np.unique(left.steps[start : start + _SAMPLE_SIZE])
    there = np.minimum(np.searchsorted(right.steps, steps), len(right) - 1)
    is_common = right.steps[there] == steps
    here, there = np.searchsorted(left.steps, steps[is_common]), there[is_common]
    # Where a step has several values, one that both curves hold is compared with itself.
    if _has_repeats(left, here):
        here = np.where((same := positions(right.take(there), left)) >= 0, same, here)
    if _has_repeats(right, there):
        there = np.where((same := positions(left.take(here), right)) >= 0, same, there)
    return left.take(here), right.take(there)


def _has_repeats(series: Series, firsts: np.typing.NDArray[np.intp]) -> bool:
    return bool((np.searchsorted(series.steps, series.steps[firsts], side="right") > firsts + 1).any())


def rounding_of(mine: Series, theirs: Series) -> Precision | None:
    """How `mine` rounds `theirs` at their common steps. None where they have none, or other values there."""
    left, right = at_common_steps(mine, theirs)
    return rounding(left.values, right.values, mine.precision, mine.values) if len(left) else None


def is_copy(left: Series, right: Series) -> bool:
    """Whether they have the same measurements in order, as far as both go, whatever their keys, steps and rounding."""
    length = min(len(left), len(right))
    coarse, fine = sorted((left.values[:length], right.values[:length]), key=digits_of)
    if not length or (precision := rounding(coarse, fine)) is None:
        return False
    # With few digits, or a rounding that hides how the curve moves, different trainings would match by chance.
    has_digits = length * digits_of(coarse) >= FEWEST_TELLING_DIGITS
    finite = coarse[np.isfinite(coarse)]
    shows_its_moves = precision.absolute <= (np.ptp(finite) if len(finite) else 0) / 4 + 1e-3
    return bool(has_digits and shows_its_moves and same_values(comparable(coarse), comparable(fine), precision).all())


def begin_alike(mine: Series, theirs: Series) -> bool:
    """Like `is_copy`, for the first points of a measured curve. A resume may have changed the later ones."""
    return is_measured(mine) and is_copy(mine.take(slice(TELLING_POINTS)), theirs)


def lies_within(part: Series, whole: Series) -> bool:
    """Whether `whole` has all of these measurements in a row, at whichever steps."""
    candidates = comparable(whole.values[: max(len(whole) - len(part) + 1, 0)])
    first = np.full(len(candidates), comparable(part.values[:1]))
    starts = np.flatnonzero(same_values(candidates, first, whole.precision.coarser(part.precision)))
    return any(is_copy(part, whole.take(slice(at, None))) for at in starts[:_SAMPLE_SIZE])


def same_in_order(left: Series, right: Series) -> Mask:
    """For each of `left`'s points, whether `right` has that value at the same position, whatever its key and step."""
    length, same = min(len(left), len(right)), np.zeros(len(left), dtype=bool)
    values = comparable(left.values[:length]), comparable(right.values[:length])
    same[:length] = same_values(*values, left.precision.coarser(right.precision))
    return same


def found_by_value(series: Series, within: Series) -> Mask:
    """Which values `within` has at any step. None, unless they have so many digits that chance is ruled out."""
    if digits_of(series.values) < DIGITS_BEYOND_CHANCE:
        return np.zeros(len(series), dtype=bool)
    return np.isin(as_float32(series.values), as_float32(within.values))
