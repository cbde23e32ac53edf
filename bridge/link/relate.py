"""How two histories are related. `RULES` is the one table that decides it: the first rule with an answer holds.

The words of each answer are those that `inspect --explain` shows. They speak of the later history as "it".
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from bridge.link import steps
from bridge.link.compare import Comparison
from bridge.link.curves import at_common_steps
from bridge.link.thresholds import LATER_JOB_SECONDS, MOSTLY_KEPT, RANKS_APART_SECONDS
from bridge.link.training import Training
from bridge.model import Series
from bridge.model.piece import Piece, Trust
from bridge.model.points import History, Overlap, is_curve, overlap
from bridge.model.settings import differing, lasting
from bridge.parsing import hints
from bridge.support.properties import cached_property


class Nearness(IntEnum):
    """How close two histories lie. The further apart, the more evidence it takes to join them."""

    ONE_STREAM = 1
    """In one file, or in files that their format says are one log."""
    NUMBERED = 2
    """In files of one folder whose names differ only in a number at their end."""
    ONE_ROOT = 3
    """Among the files of one run's folder."""
    NEIGHBOURS = 4
    """In files or folders that would each be a run."""


@dataclass(frozen=True)
class Relation:
    why: str
    strength: float = 0
    """Of several relations of one kind, the strongest is taken."""


@dataclass(frozen=True)
class Copy(Relation):
    """Both hold the same steps of one training."""

    until: int | None = None
    """From this step on, the later history has points that a resume trained over."""


class Resume(Relation):
    """The later history goes on from the earlier."""


class Beside(Relation):
    """They hold different things of one training."""


class Rank(Relation):
    """They are of two processes of one job."""


class Rival(Relation):
    """They are of two trainings."""


class Unknown(Relation):
    """Nothing shows that they are of one training, so they stay apart."""


@dataclass
class Pair:
    earlier: Training[Any]
    """Or the more trusted."""
    later: Training[Any]
    nearness: Nearness
    witnesses: Sequence[History] = ()
    """The histories in the checkpoints around them."""

    @cached_property
    def are_one_log(self) -> bool:
        """Whether they may be parts of one log: the same kind of writer made both."""
        return self.earlier.writer is not None and self.earlier.writer == self.later.writer

    @property
    def needs_fitting(self) -> bool:
        """Whether their keys, steps and rounding may differ. The tables of one root have been fitted already."""
        return self.earlier.trust is not self.later.trust or self.nearness is Nearness.NEIGHBOURS

    @cached_property
    def are_streams(self) -> bool:
        """Whether their format has each process write files of its own."""
        return all(one.pieces[0].facts.stream for one in (self.earlier, self.later))

    @cached_property
    def settings_differ(self) -> bool:
        return bool(differing(self.earlier.settings, self.later.settings))

    @cached_property
    def settings_agree(self) -> bool:
        return bool(self.earlier.settings.keys() & self.later.settings.keys()) and not self.settings_differ

    @cached_property
    def curves(self) -> tuple[Series, Series] | None:
        """The main curve that both have."""
        key = steps.main_key(self.earlier.history, self.later.history)
        return (self.earlier.history[key], self.later.history[key]) if key else None

    @cached_property
    def overlap(self) -> Overlap:
        return overlap(self.earlier.history, in_names_of(self.earlier.history, self.later.history))

    @cached_property
    def comparison(self) -> Comparison:
        return Comparison(self.later.history, self.earlier.history)

    @property
    def are_two_jobs(self) -> bool:
        return len({self.earlier.pieces[-1].job.id, self.later.pieces[0].job.id} - {None}) > 1

    @property
    def ran_in_turn(self) -> bool:
        """Whether wall times show that one began after the other's last point."""
        before, after = self.earlier.span, self.later.span
        return bool(before and after and max(before[0], after[0]) > min(before[1], after[1]))


def relate(
    earlier: Training[Any], later: Training[Any], nearness: Nearness, witnesses: Sequence[History] = ()
) -> Relation:
    pair = Pair(earlier, later, nearness, witnesses)
    answers = (rule(pair) for applies, rules in RULES if applies(pair) for rule in rules)
    return next(filter(None, answers), Unknown("nothing shows that they are of one training"))


# What the files say outranks what the numbers suggest.


def are_different_trials(pair: Pair) -> Relation | None:
    is_so = len({pair.earlier.trial, pair.later.trial} - {None}) > 1
    return Rival("it is another trial") if is_so else None


def are_told_apart_by_their_file(pair: Pair) -> Relation | None:
    """A console log's pieces are jobs, which may well be of one training."""
    numbers = {piece.path: piece.number for piece in pair.later.pieces if piece.trust is Trust.LOGGED}
    is_so = any(numbers.get(piece.path, piece.number) != piece.number for piece in pair.earlier.pieces)
    return Rival("its file holds it as another training") if is_so else None


# Parts of one log.


def ran_at_the_same_time(pair: Pair) -> Relation | None:
    earlier, later = pair.earlier, pair.later
    if pair.nearness is not Nearness.ONE_STREAM or later.trust is not Trust.LOGGED or pair.settings_differ:
        return None
    are_named_as_ranks = rank_of(earlier.pieces[0]) != rank_of(later.pieces[0])
    if not (earlier.span and later.span):
        is_so = are_named_as_ranks and earlier.history and later.history
        return Rank("it is named as another rank of the job") if is_so else None
    # Two machines' clocks differ a little, so a restart may seem to begin before the end.
    (start, end), (later_start, later_end) = earlier.span, later.span
    common = min(end, later_end) - max(start, later_start)
    if end < later.started < math.inf or 2 * common <= min(end - start, later_end - later_start):
        return None
    if pair.curves and len(pair.overlap.conflicts) and not are_named_as_ranks and not _keep_step(*pair.curves):
        return Rival("it ran at the same time, but not in step, and has other values")
    return Rank("it was written at the same time, by another rank of the job")


def _keep_step(mine: Series, theirs: Series) -> bool:
    left, right = (one.times for one in at_common_steps(mine, theirs))
    between_rows = np.median(np.diff(left)) if len(left) > 1 else 0
    return not len(left) or bool(np.median(np.abs(left - right)) <= max(RANKS_APART_SECONDS, between_rows / 2))


def are_streams_of_one_session(pair: Pair) -> Relation | None:
    """Such as `train/` and `validation/`."""
    piece = pair.later.pieces[0]
    is_another_stream = {one.stream for one in pair.earlier.pieces}.isdisjoint(one.stream for one in pair.later.pieces)
    is_so = piece.session == pair.earlier.pieces[0].session and is_another_stream
    return Beside("it is another part of what one process logged") if is_so else None


def one_logged_nothing(pair: Pair) -> Relation | None:
    if pair.earlier.history and pair.later.history:
        return None
    if pair.nearness is Nearness.ONE_STREAM or (pair.are_streams and pair.settings_agree):
        return Resume("it follows in the same log, and one of the two has no points", 1)
    return Unknown("one of the two has no points")


def is_the_same_process_twice(pair: Pair) -> Relation | None:
    """A program may write to a log of its own what the scheduler also keeps."""
    if not pair.curves or pair.curves[0].steps[0] != pair.curves[1].steps[0] or pair.earlier.paths & pair.later.paths:
        return None
    is_so = not (pair.are_two_jobs or pair.ran_in_turn or pair.settings_differ) and pair.overlap.agrees
    return Copy("it has the same rows", len(pair.overlap.shared)) if is_so else None


def begins_again(pair: Pair) -> Relation | None:
    """Two tables of one root are left to the rules for copies: one may be the other as it was before a resume."""
    is_one_stream = pair.nearness <= Nearness.NUMBERED
    if not (is_one_stream or pair.are_streams) or not steps.starts_over(pair.earlier.history, pair.later.history):
        return None
    if not steps.repeats(pair.earlier.history, pair.later.history):
        return Rival("it begins again from the start, with other values")
    if pair.settings_differ or pair.are_two_jobs:
        return Rival("it begins again from the start, as another job or with other settings")
    finished = pair.earlier.finished
    is_a_requeue = (not finished) if is_one_stream else (finished is False and pair.settings_agree)
    if is_a_requeue:
        return Resume("it begins the unfinished training again, with the same values", 1)
    return Rival("it repeats a training that is not known to have stopped short")


def follows_in_its_stream(pair: Pair) -> Relation | None:
    """So do two processes' folders with the same settings. But one script may print several kinds of training."""
    if not pair.curves and pair.later.trust is Trust.PRINTED:
        return None
    is_later = pair.curves or pair.later.first_step > pair.earlier.first_step
    if pair.nearness is Nearness.ONE_STREAM:
        why = "it goes on in the same log"
    elif pair.are_streams and pair.settings_agree and is_later:
        why = "it goes on with the same settings"
    else:
        return None
    return Resume(why, not pair.curves or not steps.leaves_a_gap(pair.curves[0].steps, pair.curves[1].steps))


def is_shown_to_resume(pair: Pair) -> Relation | None:
    """Even where a setting has changed."""
    earlier, later = pair.earlier, pair.later
    if not pair.are_streams or not (pair.curves or later.first_step > earlier.first_step):
        return None
    if (after := later.pieces[0].facts.resumes_after) is not None and after <= earlier.last_step:
        return Resume("it says that it resumes after a step of the earlier log", 1)
    before = {key: series.take(series.steps < later.first_step) for key, series in earlier.history.items()}
    if any(overlap(whole, before).agrees and len(overlap(whole, later.history).shared) for whole in pair.witnesses):
        return Resume("a checkpoint holds both it and the earlier log", 1)
    return None


def continues_the_steps(pair: Pair) -> Relation | None:
    if not pair.curves or not (kept := steps.share_kept(*pair.curves)):
        return None
    (earlier, later), mine, theirs = pair.curves, lasting(pair.earlier.settings), lasting(pair.later.settings)
    if differing(mine, theirs):
        return Rival("its steps follow on, but its settings differ")
    shares_settings, has_a_gap = bool(mine.keys() & theirs.keys()), steps.leaves_a_gap(earlier.steps, later.steps)
    if pair.nearness is not Nearness.ONE_ROOT and not shares_settings and steps.leaps(earlier, later):
        return Rival("its steps follow on, but its values do not")
    is_next_file = pair.nearness is Nearness.NUMBERED and steps.keep_one_pace(earlier.steps, later.steps)
    if has_a_gap and (not is_next_file or pair.are_two_jobs):
        return None
    # The more points a resume would replace, the more signs it needs.
    signs_needed = (
        0 if kept == 1 or is_next_file or pair.nearness is Nearness.ONE_ROOT else 1 if kept >= MOSTLY_KEPT else 2
    )
    if shares_settings + _are_named_alike(pair.earlier.pieces[-1].path, pair.later.pieces[0].path) < signs_needed:
        return None
    # As in a stream, the next file goes on from the latest training, however much of that it trains again.
    return Resume("it continues the earlier log's steps", 0 if has_a_gap else 1 if is_next_file else round(kept, 1))


def _are_named_alike(earlier: str, later: str) -> bool:
    """Whether the paths differ only in numbers, or the earlier lies in the folder of the later."""
    return re.sub(r"\d+", "", earlier) == re.sub(r"\d+", "", later) or earlier.startswith(later[: later.rfind("/") + 1])


# Histories whose keys and steps are the training's own.


def are_two_streams_of_a_format(pair: Pair) -> Relation | None:
    """A training writes one stream of a format, so two of them are two trainings, even with the same numbers."""
    is_so = pair.earlier.stream_formats & pair.later.stream_formats
    return Rival("it is a second log of its kind") if is_so else None


def share_points(pair: Pair) -> Relation | None:
    return Copy("it has the same points", len(pair.overlap.shared)) if pair.overlap.agrees else None


def share_points_until_a_resume(pair: Pair) -> Relation | None:
    """The process that wrote the log may have been killed, and resumed by one that kept no such log."""
    shared, conflicts = pair.overlap
    if pair.later.finished or not pair.later.writer or not len(conflicts) or (shared < conflicts[0]).sum() < 2:
        return None
    return Copy("it has the same points, until a resume trained over them", until=int(conflicts[0]))


def have_other_values(pair: Pair) -> Relation | None:
    return Rival("it has other values at the same steps") if len(pair.overlap.conflicts) else None


def complement_each_other(pair: Pair) -> Relation | None:
    earlier, later = pair.earlier.history, pair.later.history
    common = [key for key in later.keys() & earlier.keys() if is_curve(key)]
    if any(later[key].steps[0] <= earlier[key].steps[-1] for key in common):
        return None
    return Beside("it lies with the run, and has other keys or later steps")


# Two console logs of one root.


def evaluates_the_training(pair: Pair) -> Relation | None:
    """A script may print its evaluations to a second file."""
    earlier, later = pair.earlier.history, pair.later.history
    if pair.earlier.paths & pair.later.paths or any(map(is_curve, earlier.keys() & later.keys())):
        return None
    if not any(map(_is_trained_on, earlier)) or any(map(_is_trained_on, later)):
        return None
    mine = steps.main_curve(later)
    counted_alike = (series for series in earlier.values() if series.step_key == mine.step_key)
    is_so = any(mine.steps[-1] <= series.steps[-1] + steps.stride(series.steps) for series in counted_alike)
    return Beside("it has only evaluations, at steps of the run") if is_so else None


def _is_trained_on(key: str) -> bool:
    return hints.has_objective(key) and hints.split_in(key) in (None, hints.TRAIN)


# A console log or a recorded run, beside a more trusted history.


def has_its_measurements(pair: Pair) -> Relation | None:
    """A printed loss may be a mean, so there any curve is enough."""
    found = pair.comparison
    is_so = found.shared if pair.later.trust is Trust.PRINTED else found.mostly_agrees
    return Copy("it has the run's measurements", found.shared) if is_so and not pair.are_two_jobs else None


def was_printed_before_the_training(pair: Pair) -> Relation | None:
    ended, earlier = pair.later.pieces[-1].written + LATER_JOB_SECONDS, pair.earlier
    is_so = ended < min(piece.written for piece in earlier.pieces) and ended < earlier.started < math.inf
    return Rival("it was written before the training began") if is_so else None


def printed_other_values(pair: Pair) -> Relation | None:
    """Where no framework's grammar read the rows, what their steps count is a guess, and so more must differ."""
    is_known = any(piece.job.is_of_a_framework and not piece.facts.steps_counted for piece in pair.later.pieces)
    is_so = pair.comparison.loss_cannot_be_theirs() if is_known else pair.comparison.namesakes_differ()
    return Rival("it has printed other values") if is_so else None


def was_printed_beside_it(pair: Pair) -> Relation | None:
    return Beside("it was printed with the run, and nothing contradicts it")


Rule = Callable[[Pair], Relation | None]
RULES: list[tuple[Callable[[Pair], bool], list[Rule]]] = [
    (lambda pair: True, [are_different_trials, are_told_apart_by_their_file]),
    (
        lambda pair: pair.are_one_log,
        [
            ran_at_the_same_time,
            are_streams_of_one_session,
            one_logged_nothing,
            is_the_same_process_twice,
            begins_again,
            follows_in_its_stream,
            is_shown_to_resume,
            continues_the_steps,
        ],
    ),
    (
        lambda pair: not pair.needs_fitting and pair.later.trust is Trust.LOGGED,
        [
            are_two_streams_of_a_format,
            share_points,
            share_points_until_a_resume,
            have_other_values,
            complement_each_other,
        ],
    ),
    (lambda pair: not pair.needs_fitting and pair.later.trust is Trust.PRINTED, [evaluates_the_training]),
    (lambda pair: pair.needs_fitting, [has_its_measurements]),
    (
        lambda pair: pair.needs_fitting and pair.later.trust is Trust.PRINTED and pair.nearness is Nearness.ONE_ROOT,
        [was_printed_before_the_training, printed_other_values, was_printed_beside_it],
    ),
]


def in_names_of(theirs: History, mine: History) -> dict[str, Series]:
    """A log may use the names that the framework gives its charts."""
    known = {series.chart_key: key for key, series in theirs.items() if series.chart_key not in theirs}
    names = {key: known[key] for key in mine if key in known and known[key] not in mine}
    return {names.get(key, key): series.but(key=names[key]) if key in names else series for key, series in mine.items()}


def rank_of(piece: Piece) -> int | None:
    """As its name or its folder's gives it."""
    *_, folder, name = ["", *piece.path.split("/")]
    in_folder = hints.rank_in(folder) if piece.session != piece.stream else None
    return hints.rank_in(name) if in_folder is None else in_folder
