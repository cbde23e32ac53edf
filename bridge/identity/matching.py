"""Weighs the rules for one run on disk and one run on the tracker, and pairs such runs one to one."""

from __future__ import annotations

import math
from collections.abc import Iterable
from enum import IntEnum
from typing import Any, TypeVar

from bridge.identity import rules
from bridge.identity.disk_run import DiskRun
from bridge.identity.tracker_run import TrackerRun
from bridge.model.points import overlap

A = TypeVar("A")
B = TypeVar("B")
Merit = tuple[Any, ...]
"""A sort key: the greater, the better two runs suit each other."""


class Match(IntEnum):
    NONE = 0
    FITS = 1
    """No point can be compared, but all else fits. Enough in the run's own folder only."""
    AGREES = 2
    EXTENDS = 3
    """The run on disk holds exactly what was sent, and maybe more."""


def match(disk: DiskRun, tracker: TrackerRun) -> Match:
    found = _match_by_keys(disk, tracker)
    if found >= Match.AGREES:
        return found
    is_older = not rules.began_at_another_time(disk, tracker) and rules.holds_what_was_taken_back(disk, tracker)
    if is_older or (rules.has_its_values_elsewhere(disk, tracker) and not rules.a_setting_differs(disk, tracker)):
        return Match.AGREES
    return found


def _match_by_keys(disk: DiskRun, tracker: TrackerRun) -> Match:
    if rules.began_at_another_time(disk, tracker) or rules.began_with_another_value(disk, tracker):
        return Match.NONE
    if rules.holds_all_that_was_sent(disk, tracker) or rules.has_the_same_facts(disk, tracker):
        return Match.EXTENDS
    same_machine = rules.was_sent_from_this_machine(tracker)
    if not disk.history or tracker.state.last_step is None:
        fits = same_machine or rules.shares_a_fact(disk, tracker)
    elif rules.lies_wholly_later(disk, tracker):
        is_akin = same_machine or rules.follows_on(disk, tracker) or rules.shares_a_fact(disk, tracker)
        fits = is_akin and rules.shares_a_key(disk, tracker)
    elif _histories_agree(disk, tracker):
        return Match.AGREES
    else:
        fits = rules.was_sent_before_its_curves(disk, tracker) or rules.is_the_same_job_requeued(disk, tracker)
    return Match.FITS if fits and not rules.a_setting_differs(disk, tracker) else Match.NONE


def first_conflict(disk: DiskRun, tracker: TrackerRun) -> int | None:
    """The first step at which a key has no common value."""
    return next(map(int, overlap(disk.identifying, tracker.known_points(disk)).conflicts), None)


def _histories_agree(disk: DiskRun, tracker: TrackerRun) -> bool:
    conflict = first_conflict(disk, tracker)
    if conflict is None:
        return rules.shares_a_point_before(math.inf, disk, tracker)
    if rules.completes_a_cut_number(conflict, disk, tracker):
        return True
    return rules.shares_a_point_before(conflict, disk, tracker) and (
        rules.resumed_from_the_last_checkpoint(conflict, tracker)
        or rules.files_show_the_restart(conflict, disk, tracker)
        or rules.is_copy_from_before_a_resume(conflict, disk, tracker)
    )


def merit_of(disk: DiskRun, tracker: TrackerRun, is_here: bool) -> Merit | None:
    """How well `disk` continues `tracker`; None where it does not. `is_here`: the run was sent from this folder."""
    if rules.has_another_recorded_id(disk, tracker) or (not is_here and rules.ran_at_another_time(disk, tracker)):
        return None
    found = match(disk, tracker)
    if found < (Match.FITS if is_here else Match.AGREES):
        return None
    # A param may change on resume. But for a run from another folder, or a deleted one, it means a new training.
    at_home = is_here or rules.has_been_here(disk, tracker)
    is_surely_the_same = at_home and (not tracker.deleted or rules.began_at_the_same_time(disk, tracker))
    if not is_surely_the_same and rules.a_setting_differs(disk, tracker):
        return None
    if not at_home and not rules.shares_enough_to_have_moved(disk, tracker):
        return None
    state = tracker.state
    gap = abs((disk.last_step or 0) - (state.last_step or 0))
    # One log may hold trainings with the very same values, which only their names tell apart.
    is_namesake = is_here and disk.run.name == tracker.run.name
    return found >= Match.AGREES, not tracker.deleted, -gap, is_namesake, state.points, state.created


def one_to_one(offers: Iterable[tuple[Merit, A, B]]) -> dict[A, B]:
    """Takes the best offers first."""
    chosen: dict[A, B] = {}
    taken: set[B] = set()
    for _, left, right in sorted(offers, key=lambda offer: offer[0], reverse=True):
        if left not in chosen and right not in taken:
            chosen[left] = right
            taken.add(right)
    return chosen
