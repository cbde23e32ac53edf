"""Which points on a tracker a sync has sent. A point has no author, so the state's checksum must show it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from bridge.identity.state import State
from bridge.model import Series
from bridge.model.points import Mask, checksum, checksum_terms

_Masks = dict[str, Mask]


class Sorted(NamedTuple):
    """One metric's stored points, by what the files say of them."""

    series: Series
    right: Mask
    shown_wrong: Mask
    unknown: Mask
    """No row of the files is this point."""
    suspect: Mask
    """Those of `unknown` that the files speak against."""


def proven_own(points: Mapping[str, Sorted], state: State, totals: Collection[str], known: Collection[str]) -> _Masks:
    """For each metric, which of the `unknown` points are runbridge's. `known` are the metrics that the files have."""
    own = {name: np.zeros_like(one.right) for name, one in points.items()}
    for are_totals in (False, True):
        part = {name: one for name, one in points.items() if (name in totals) == are_totals}
        if not any(one.unknown.any() for one in part.values()):
            continue
        found = (_fitting(part, guess, state, are_totals) for guess in _guesses(part, state, known))
        proven = next(filter(None, found), None)
        own |= proven or _of_a_killed_sync(part, state, known)
    return own


def _guesses(points: Mapping[str, Sorted], state: State, known: Collection[str]) -> Iterator[_Masks]:
    """What may have been sent: all; all but people's own metrics and what lies outside the files' steps; the least."""
    yield {name: one.unknown for name, one in points.items()}
    first, last = state.first_step or 0, state.last_step or 0
    yield {
        name: one.unknown
        & (one.series.steps >= first)
        & (one.series.steps <= last)
        & (name in known or one.suspect.any())
        for name, one in points.items()
    }
    yield {name: one.suspect for name, one in points.items()}


def _fitting(points: Mapping[str, Sorted], guess: _Masks, state: State, are_totals: bool) -> _Masks | None:
    """The guess, if the state bears it out, without up to two points that someone has added."""
    for counts_wrong_rows in (True, False):  # a sync that found them wrong has left them out of the state
        sent = [
            one.series.take(one.right | guess[name] | (one.shown_wrong & counts_wrong_rows))
            for name, one in points.items()
        ]
        if state.own is None:  # formats 1 and 2 have only the number of points
            if not are_totals and sum(map(len, sent)) == state.points:
                return guess
            continue
        terms = {name: checksum_terms(one.series) for name, one in points.items()}
        guessed = {term for name, mask in guess.items() for term in terms[name][mask].tolist()}
        too_much = (checksum(sent) - state.own[are_totals]) % 2**64
        for one, other in ((term, (too_much - term) % 2**64) for term in (0, *guessed)):
            if other == 0 or other in guessed:
                added = np.array([one, other], dtype=np.uint64)
                return {name: mask & ~np.isin(terms[name], added) for name, mask in guess.items()}
    return None


def _of_a_killed_sync(points: Mapping[str, Sorted], state: State, known: Collection[str]) -> _Masks:
    """Its state says only how far it was sending. Up to there, a point that is alone at its step is one of those."""
    if not state.pending:
        return {}
    reach = max(state.last_step or 0, state.extras_until or 0)
    own = {}
    for name in points.keys() & known:
        one = points[name]
        steps, rivals = one.series.steps, one.series.steps[one.right | one.unknown]
        is_alone = np.searchsorted(rivals, steps, side="right") - np.searchsorted(rivals, steps) == 1
        own[name] = one.suspect & is_alone & (steps <= reach)
    return own
