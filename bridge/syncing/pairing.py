"""Pairs the runs of one folder with runs on a tracker, one to one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from bridge.syncing.counterpart import Counterpart
from bridge.syncing.local import Local
from bridge.syncing.matching import Match, extends, match, same_settings

A = TypeVar("A")
B = TypeVar("B")


class Pair(NamedTuple):
    local: Local
    other: Counterpart
    match: Match

    @property
    def is_here(self) -> bool:
        state = self.other.state
        return state is not None and state.locations[-1:] == [self.local.location]

    @property
    def merit(self) -> tuple[Any, ...]:
        """Live runs come before deleted ones; then the surest match, the nearest in length, and the newest."""
        state = self.other.state
        assert state
        nearness = -abs((self.local.last_step or 0) - (state.last_step or 0))
        sure = self.match >= Match.AGREES
        return not self.other.listed.deleted, sure, sure and self.is_here, self.match, nearness, state.created


def pair_up(local: Local, other: Counterpart) -> Pair | None:
    """The rules for whether `local` continues `other`, but for what the other's folder now holds."""
    if other.state is None:
        return None
    pair = Pair(local, other, match(local, other))
    if pair.match < (Match.COMPATIBLE if pair.is_here else Match.AGREES):
        return None
    known_here = local.location in other.state.locations
    return pair if (known_here and not other.listed.deleted) or same_settings(local, other) else None


def one_to_one(offers: Iterable[tuple[tuple[Any, ...], A, B]]) -> dict[A, B]:
    """Takes the best offers first."""
    chosen: dict[A, B] = {}
    taken: set[B] = set()
    for _, left, right in sorted(offers, key=lambda offer: offer[0], reverse=True):
        if left not in chosen and right not in taken:
            chosen[left] = right
            taken.add(right)
    return chosen


def paired(locals_: Sequence[Local], others: Sequence[Counterpart]) -> dict[Local, Pair]:
    """Digests settle most runs. Only the rest are read back."""
    result: dict[Local, Pair] = {}
    for quick in (True, False):
        used = {pair.other for pair in result.values()}
        pairs = {
            (local, other): pair
            for local in locals_
            for other in others
            if local not in result and other not in used
            if not quick or (other.state and not other.listed.deleted and extends(local, other.state))
            if (pair := pair_up(local, other))
        }
        offers = ((pair.merit, local, other) for (local, other), pair in pairs.items())
        result |= {local: pairs[local, other] for local, other in one_to_one(offers).items()}
    return result
