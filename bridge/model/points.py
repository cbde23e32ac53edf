"""When two points, or two histories, are the same."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bridge.model.series import EXACT, Precision, Series
from bridge.support.digests import digest

History = Mapping[str, Series]
Mask = NDArray[np.bool_]
Column = NDArray[np.float64]

# How much of a value a file has lost, from least to most. A text log with about five digits ranks before a float32
# copy, so that the tracker shows what a reader of the log sees.
_EXACT, _FINELY_ROUNDED, _FLOAT32, _ROUGHLY_ROUNDED = range(4)
_FINE_ROUNDING = 1e-4


def is_curve(key: str) -> bool:
    """False for the epoch. Every kind of row logs it, so it does not show which training or process wrote a file."""
    return key.rpartition("/")[2].lower() != "epoch"


def by_training_step(history: History) -> list[Series]:
    """Without twins such as `loss vs samples`, whose step counts something else."""
    return [series for key, series in history.items() if " vs " not in key or key.partition(" vs ")[0] not in history]


def comparable(values: Column) -> Column:
    """Makes `==` usable: an infinity becomes the largest float, as MLflow stores it, and NaN takes its place."""
    clipped = np.clip(values, -sys.float_info.max, sys.float_info.max)
    return np.where(np.isnan(values), np.inf, clipped)


def as_float32(values: Column) -> Column:
    with np.errstate(over="ignore"):
        return values.astype(np.float32).astype(np.float64)


def coarse(values: Column) -> Column:
    """Rounded to float32, so that a digest holds when an exact copy of a point turns up. Adding 0 turns -0 into 0."""
    return comparable(as_float32(values)) + 0.0


def same_values(left: Column, right: Column, precision: Precision) -> Mask:
    """Compares `comparable` values at the coarser side's precision."""
    same: Mask = left == right
    if same.all():
        return same
    finite = np.isfinite(left) & np.isfinite(right)
    left32, right32 = (np.clip(as_float32(side), -sys.float_info.max, sys.float_info.max) for side in (left, right))
    same |= finite & ((left32 == right) | (right32 == left))
    if precision.absolute or precision.relative:
        with np.errstate(over="ignore", invalid="ignore"):
            # The other side may be float32 on top of the rounding.
            slack = precision.absolute + (precision.relative + 2**-23) * np.maximum(np.abs(left), np.abs(right))
            same |= finite & (np.abs(left - right) <= slack)
    return same


def _pairs(series: Series) -> NDArray[np.complex128]:
    """Complex numbers sort by step and then by value, so one binary search finds a point."""
    pairs = np.empty(len(series), dtype=np.complex128)
    pairs.real, pairs.imag = series.steps, comparable(series.values)
    return pairs


def positions(wanted: Series, within: Series) -> NDArray[np.int64]:
    """For each wanted point, where `within` has the same point, or -1."""
    found = np.full(len(wanted), -1, dtype=np.int64)
    if not len(wanted) or not len(within):
        return found
    sought, present = _pairs(wanted), _pairs(within)
    order = np.argsort(present, kind="stable")
    present = present[order]
    above = np.searchsorted(present, sought)
    precision = wanted.precision.coarser(within.precision)
    # The nearest values lie on both sides of that place. The upper one goes last, as it may be the equal one.
    for near in (np.maximum(above - 1, 0), np.minimum(above, len(present) - 1)):
        at_step = np.flatnonzero(present.real[near] == sought.real)
        hits = at_step[same_values(present.imag[near[at_step]], sought.imag[at_step], precision)]
        found[hits] = order[near[hits]]
    return found


def held(wanted: Series, within: Series | None) -> Mask:
    """Which of the wanted points `within` has."""
    return np.zeros(len(wanted), dtype=bool) if within is None else positions(wanted, within) >= 0


def _first_equal(series: Series) -> NDArray[np.int64]:
    """For each point, where the first one with its step and value is."""
    return np.arange(len(series)) if (series.steps[1:] > series.steps[:-1]).all() else positions(series, series)


def _times_held(firsts: NDArray[np.int64], wanted: Series, within: Series) -> NDArray[np.int64]:
    """How often `within` has each point, counted at the first of equal ones."""
    where = positions(within, wanted)
    return np.bincount(firsts[where[where >= 0]], minlength=len(wanted))


def lacking(wanted: Series, within: Series | None) -> Mask:
    """Which of the wanted points `within` lacks. One that a recorded run has twice must be there twice."""
    absent, firsts = ~held(wanted, within), _first_equal(wanted)
    if within is None or (firsts == np.arange(len(wanted))).all():
        return absent
    order = np.argsort(firsts, kind="stable")
    equals_before = np.empty_like(firsts)
    equals_before[order] = _equals_before(firsts[order])
    return absent | ((equals_before > 0) & (equals_before >= _times_held(firsts, wanted, within)[firsts]))


def doubled(wanted: Series, within: Series) -> Mask:
    """The points that `within` has more often than they are wanted. Of equal ones, the first."""
    firsts = _first_equal(wanted)
    return _times_held(firsts, wanted, within) > np.bincount(firsts, minlength=len(wanted))


def surplus(stored: Series, wanted: Series) -> Mask:
    """The stored points that repeat a wanted one too often. The most exact stay, then the earliest."""
    where, firsts = positions(stored, wanted), _first_equal(wanted)
    matching = np.flatnonzero(where >= 0)
    groups, found = firsts[where[matching]], np.zeros(len(stored), dtype=bool)
    allowed = np.bincount(firsts, minlength=len(wanted))
    if (np.bincount(groups, minlength=len(wanted)) <= allowed).all():
        return found
    is_rounded = comparable(stored.values[matching]) != comparable(wanted.values[groups])
    order = np.lexsort((stored.times[matching], is_rounded, groups))
    found[matching[order]] = _equals_before(groups[order]) >= allowed[groups[order]]
    # Two wanted values of one step may have been rounded to the same.
    return found & (_times_at(stored.steps, stored.steps[matching]) > _times_at(stored.steps, wanted.steps))


def _equals_before(ordered: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.arange(len(ordered)) - np.searchsorted(ordered, ordered)


def _times_at(steps: NDArray[np.int64], ordered: NDArray[np.int64]) -> NDArray[np.int64]:
    """How often `ordered` has each of the steps."""
    return np.searchsorted(ordered, steps, side="right") - np.searchsorted(ordered, steps)


def exactly_in(series: Series, within: Series | None) -> Mask:
    """Like `held`, for two copies of what one tracker holds: no rounding lies between them."""
    return np.isin(_pairs(series), _pairs(within)) if within else np.zeros(len(series), dtype=bool)


def to_remove(stored: Series, going: Series, staying: Series | None) -> Mask:
    """The stored points that equal one of `going`, beyond as many equal ones as `staying` has."""
    named, exact = exactly_in(stored, going), stored.but(precision=EXACT)
    if not staying:
        return named
    return named & (~exactly_in(stored, staying) | surplus(exact, staying.but(precision=EXACT)))


def checksum_terms(series: Series) -> NDArray[np.uint64]:
    """A hash for each point. Their sum is a digest of a set of points, to which more can be added in any order."""
    mixed = coarse(series.values).view(np.uint64) ^ np.uint64(int(digest(series.key), 16))
    for part in (series.steps.view(np.uint64), np.uint64(1)):
        mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9) + part
        mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0x94D049BB133111EB)
    return mixed


def checksum(history: Iterable[Series], start: int = 0) -> int:
    """Trackers store it, so the method must never change."""
    return (start + sum(int(checksum_terms(series).sum()) for series in history)) % 2**64


def distinct(series: Series) -> Series:
    """Equal repeats are one point; the first keeps its time."""
    if (series.steps[1:] > series.steps[:-1]).all():
        return series
    return series.take(np.sort(np.unique(_pairs(series), return_index=True)[1]))


def merged(copies: Sequence[Series]) -> Series:
    """One key from several files: each point once, with the most exact value and the real wall time."""
    whole = distinct(copies[0])
    if len(copies) == 1:
        return whole
    # A chart keeps the name that a framework gives it, whichever file came first.
    whole = whole.but(chart_key=next((one.chart_key for one in copies if one.chart_key != one.key), whole.chart_key))
    ranks = _rounding_ranks(whole)
    for copy in map(distinct, copies[1:]):
        where, copy_ranks = positions(copy, whole), _rounding_ranks(copy)
        shared = where >= 0
        values, times = whole.values.copy(), whole.times.copy()
        better = np.flatnonzero(shared)[copy_ranks[shared] < ranks[where[shared]]]
        values[where[better]], ranks[where[better]] = copy.values[better], copy_ranks[better]
        undated = np.flatnonzero(shared)[np.isnan(times[where[shared]])]
        times[where[undated]] = copy.times[undated]
        order = np.argsort(np.concatenate([whole.steps, copy.steps[~shared]]), kind="stable")
        ranks = np.concatenate([ranks, copy_ranks[~shared]])[order]
        whole = whole.but(values=values, times=times).followed_by([copy.take(~shared)])
    return whole


def _rounding_ranks(series: Series) -> NDArray[np.int64]:
    """For each value, one of the ranks from _EXACT to _ROUGHLY_ROUNDED."""
    precision = series.precision
    if precision.absolute or precision.relative:
        rough = (precision.absolute > _FINE_ROUNDING * np.abs(series.values)) | (precision.relative > _FINE_ROUNDING)
        return np.where(rough, _ROUGHLY_ROUNDED, _FINELY_ROUNDED)
    return np.full(len(series), _FLOAT32 if precision.float32 else _EXACT)


class Overlap(NamedTuple):
    """How two histories compare where both have a key at a step."""

    shared: NDArray[np.int64]
    """The steps with a common point."""
    conflicts: NDArray[np.int64]
    """The steps at which a key has no common value."""

    @property
    def agrees(self) -> bool:
        return len(self.shared) > 0 and len(self.conflicts) == 0


def overlap(mine: History, theirs: History, abandoned: History | None = None) -> Overlap:
    """Where `theirs` has one of my abandoned points, that is neither shared nor a conflict."""
    shared, conflicts = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for key in mine.keys() & theirs.keys():
        other = theirs[key]
        equal = other.steps[held(other, mine[key])]
        excused = other.steps[held(other, (abandoned or {}).get(key))]
        shared.append(equal)
        doubtful = other.steps[~np.isin(other.steps, equal)]
        conflicts.append(doubtful[np.isin(doubtful, mine[key].steps) & ~np.isin(doubtful, excused)])
    return Overlap(np.unique(np.concatenate(shared)), np.unique(np.concatenate(conflicts)))


def by_key(series: Iterable[Series]) -> dict[str, Series]:
    """Joins what has the same key, as parts of one log."""
    grouped: dict[str, list[Series]] = defaultdict(list)
    for one in series:
        if len(one):
            grouped[one.key].append(one)
    return {key: parts[0].followed_by(parts[1:]) for key, parts in grouped.items()}


def first_step(history: Iterable[Series]) -> int | None:
    return min((int(series.steps[0]) for series in history if len(series)), default=None)


def last_step(history: Iterable[Series]) -> int | None:
    return max((int(series.steps[-1]) for series in history if len(series)), default=None)


def count(history: Iterable[Series]) -> int:
    return sum(map(len, history))


def abandoned_notes(abandoned: History) -> list[str]:
    return [f"left out {count(abandoned.values()):,} points that a restart trained over"] if abandoned else []


def has_a_curve(series: Iterable[Series]) -> bool:
    """Whether one of them is more than a score or two."""
    return any(len(one) > 2 for one in series)
