"""Links a root's pieces into trainings, from the closest relations to the loosest: ranks, resumes, other logs."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

from bridge.link import steps
from bridge.link.compare import Comparison
from bridge.link.curves import is_measured
from bridge.link.cut import epoch_length, resume_cut
from bridge.link.relate import (
    Beside,
    Copy,
    Nearness,
    Rank,
    Relation,
    Resume,
    in_names_of,
    rank_of,
    relate,
)
from bridge.link.training import UNKNOWN_CAUSE, Training
from bridge.model.piece import P, Piece, Trust
from bridge.model.points import History, count, is_curve, overlap
from bridge.parsing import hints
from bridge.support.words import listed

_NUMBER_AT_THE_END = re.compile(r"[-_.\d]*(?=\.\w+$)")
_MOST_COMPARED = 50


def link(pieces: Sequence[P]) -> list[Training[P]]:
    """The trainings, the oldest first. Give the pieces in the order in which they began, as far as that is known."""
    snapshots = [Training.of(piece) for piece in pieces if piece.facts.snapshot]
    wholes = _merged(sorted(snapshots, key=lambda one: -one.last_step), [], (Copy,))
    logs = chained(jobs([piece for piece in pieces if not piece.facts.snapshot]), [one.history for one in wholes])
    logs.sort(key=lambda one: one.age_order)
    trainings = _merged([log for log in reversed(logs) if log.history], wholes, (Copy, Beside))
    return sorted(trainings + [log for log in logs if not log.history], key=lambda one: one.age_order)


def nearness_of(earlier: Piece, later: Piece) -> Nearness:
    """For two pieces of one root."""
    if _team(earlier) == _team(later):
        return Nearness.ONE_STREAM
    return Nearness.NUMBERED if are_numbered(earlier.path, later.path) else Nearness.ONE_ROOT


def are_numbered(one: str, other: str) -> bool:
    """Whether two files of one folder have names that differ only in a number or a date at their end."""
    return _NUMBER_AT_THE_END.sub("", one) == _NUMBER_AT_THE_END.sub("", other)


def _team(piece: Piece) -> tuple[str, str]:
    """The same for all files of a stream, also where its ranks each have a folder."""
    has_own_folder = hints.rank_in(["", *piece.path.split("/")][-2]) is not None
    return piece.facts.format, piece.session if has_own_folder else piece.stream


def _relation(earlier: Training[P], later: Training[P], witnesses: Sequence[History] = ()) -> Relation:
    return relate(earlier, later, nearness_of(earlier.pieces[-1], later.pieces[0]), witnesses)


def _note(training: Training[P], joining: Training[P], relation: Relation) -> None:
    if (path := joining.pieces[0].path) not in training.paths:
        training.reasons[path] = relation.why


# The processes of one job.


@dataclass
class _Job(Generic[P]):
    processes: list[Training[P]]
    relation: Relation | None = None
    """Between them, where there are several."""


def jobs(pieces: Sequence[P]) -> list[Training[P]]:
    """One training for each job, with its ranks and the copies of its log."""
    found: list[_Job[P]] = []
    latest: dict[object, _Job[P]] = {}
    for piece in pieces:
        process = Training.of(piece)
        keys = [_team(piece), *_first_point(process)]
        others = ((latest[key], other) for key in keys if key in latest for other in latest[key].processes)
        for job, other in others:
            if isinstance(relation := _relation(other, process), Rank | Copy):
                job.processes.append(process)
                job.relation = relation
                break
        else:
            found.append(_Job([process]))
            latest |= dict.fromkeys(keys if process.history else (), found[-1])
    return list(map(_one_job, found))


def _first_point(process: Training[P]) -> list[object]:
    """Finds a printed log's copies, where it has a point. Other copies are merged later, at their best precision."""
    if process.trust is not Trust.PRINTED or not process.history:
        return []
    curve = steps.main_curve(process.history)
    return [(curve.key, int(curve.steps[0]), repr(curve.values[0]))]


def _one_job(job: _Job[P]) -> Training[P]:
    """The first rank gives a key that several have."""
    first, *others = sorted(job.processes, key=lambda process: rank_of(process.pieces[0]) or 0)
    for other in others:
        assert job.relation
        shared = [key for key, series in other.history.items() if len(overlap({key: series}, first.history).conflicts)]
        if shared:
            other.set_aside += [other.history.pop(key) for key in shared]
            first.pieces[0].facts.notes.append(
                f"took {listed(shared, 3)} from the first of several processes that logged it"
            )
        _note(first, other, job.relation)
        first.extend(other)
    return first


# The jobs of one training.


def chained(in_order: Sequence[Training[P]], witnesses: Sequence[History] = ()) -> list[Training[P]]:
    """Chains the jobs of each stream, then joins each session's streams, and then chains the sessions."""
    sessions: dict[tuple[str, str], dict[str, list[Training[P]]]] = defaultdict(lambda: defaultdict(list))
    for job in in_order:
        piece = job.pieces[0]
        _add_to_chain(job, sessions[piece.facts.format, piece.session][piece.stream], witnesses)
    chains: dict[str, list[Training[P]]] = defaultdict(list)
    joined = (training for streams in sessions.values() for training in _side_by_side(streams.values()))
    for training in sorted(joined, key=_order):
        _add_to_chain(training, chains[training.pieces[0].facts.format], witnesses)
    return [training for chain in chains.values() for training in chain]


def _order(training: Training[P]) -> tuple[object, ...]:
    """File dates are lost in a copy, so without a recorded time the steps and the names give the order."""
    first = training.pieces[0]
    if any(piece.facts.started for piece in training.pieces):
        return training.age_order[0], training.last_step, "", 0
    return 0, training.first_step, first.path, first.number


def _add_to_chain(later: Training[P], chain: list[Training[P]], witnesses: Sequence[History]) -> None:
    """Appends it to the training that it resumes best, the latest among equals. Or it begins a new one."""
    is_from_the_start = later.history and not steps.begins_midway(steps.main_curve(later.history).steps)
    related = ((one, _relation(one, later, witnesses)) for one in (chain[-1:] if is_from_the_start else chain[::-1]))
    resumed = [(one, relation) for one, relation in related if isinstance(relation, Resume) and _may_follow(one, later)]
    if resumed:
        earlier, relation = max(resumed, key=lambda pair: pair[1].strength)
        _append_resume(earlier, later, relation)
    else:
        chain.append(later)


def _may_follow(earlier: Training[P], later: Training[P]) -> bool:
    """Within a file, the order is known."""
    numbers = {piece.path: piece.number for piece in later.pieces}
    return all(piece.number < numbers.get(piece.path, 1) for piece in earlier.pieces[-1:])


def _append_resume(earlier: Training[P], later: Training[P], relation: Resume) -> None:
    cut = resume_cut(earlier.history, later.history, later.pieces[0].facts.restarts_at)
    # A writer may also begin a new file in mid-training. But only a new process trains over steps, or has settings.
    trains = steps.main_key(earlier.history, later.history) and later.first_step < later.last_step
    if trains and (cut or later.settings):
        stopped = earlier.pieces[-1].facts.exit
        earlier.restarts.append(stopped.reason if stopped else UNKNOWN_CAUSE)
    _note(earlier, later, relation)
    earlier.abandon(cut)
    if not earlier.history and earlier.abandoned:
        earlier.pieces.clear()  # nothing is left of what they say, their times included
    earlier.extend(later)


def _side_by_side(streams: Iterable[list[Training[P]]]) -> list[Training[P]]:
    joined: list[Training[P]] = []
    for training in sorted((one for chain in streams for one in chain), key=lambda one: one.started):
        if joined and isinstance(relation := _relation(joined[-1], training), Beside):
            _note(joined[-1], training, relation)
            joined[-1].extend(training)
        else:
            joined.append(training)
    return joined


# The histories of one training, in several files.


def _merged(
    joining: Sequence[Training[P]], trainings: list[Training[P]], kinds: tuple[type[Relation], ...]
) -> list[Training[P]]:
    """Adds each one to the training with the first of these kinds of relation: the strongest, then the latest."""
    for other in joining:
        related = [(one, _relation(one, other)) for one in trainings]
        by_kind = ([pair for pair in related if isinstance(pair[1], kind)] for kind in kinds)
        if not (candidates := next(filter(None, by_kind), [])):
            trainings.append(other)
            continue
        home, relation = max(candidates, key=lambda pair: (pair[1].strength, pair[0].age_order))
        if isinstance(relation, Copy) and relation.until is not None:
            other.abandon(dict.fromkeys(other.history, relation.until))
        other.history = in_names_of(home.history, other.history)
        _note(home, other, relation)
        home.merge(other)
    return trainings


def evaluations(trainings: Sequence[Training[P]]) -> list[Pairing]:
    """Of printed trainings: those that only evaluate another, which is the latest that they suit."""
    found: list[Pairing] = []
    for one in trainings if len({training.pieces[0].path for training in trainings}) > 1 else ():
        related = (Pairing(other, one, _relation(other, one)) for other in trainings[::-1][:_MOST_COMPARED])
        found += [pairing for pairing in related if isinstance(pairing.relation, Beside)][:1]
    # Two that have the same keys are not both of that training, and nothing says which is.
    return [
        one for one in found if not any(_have_a_key_of_one_training(one, other) for other in found if other is not one)
    ]


def _have_a_key_of_one_training(one: Pairing, other: Pairing) -> bool:
    return one.better is other.better and any(map(is_curve, one.lesser.history.keys() & other.lesser.history.keys()))


def recaps(trainings: Sequence[Training[P]]) -> list[Training[P]]:
    """Those that only repeat another's curves in other words, as a script's closing table does."""
    originals: list[Training[P]] = []
    found: list[Training[P]] = []
    for one in sorted(trainings, key=lambda training: -count(training.history.values())):
        (found if any(_is_a_recap(one, other) for other in originals[:_MOST_COMPARED]) else originals).append(one)
    return found


def _is_a_recap(one: Training[P], original: Training[P]) -> bool:
    if one.history.keys() == original.history.keys():  # that is a rerun with the same seed
        return False
    found = Comparison(one.history, original.history)
    return found.shared == count(filter(is_measured, one.history.values())) > 0 and not found.theirs_goes_further


class Pairing(NamedTuple):
    better: Training[Any]
    lesser: Training[Any]
    relation: Relation


def pair_up(better: Sequence[Training[Any]], lesser: Sequence[Training[Any]]) -> list[Pairing]:
    """Gives console logs or recorded runs to the trainings that more trusted files have. Give both the oldest first.

    The pairs with most points in common come first. Trainings with one seed share all their points, and then the
    nearest in time wins, or else the latest.
    """
    related = [Pairing(one, other, relate(one, other, Nearness.ONE_ROOT)) for one in better for other in lesser][::-1]
    pairings: list[Pairing] = []
    for found in sorted((one for one in related if isinstance(one.relation, Copy)), key=_closeness, reverse=True):
        is_free = all(found.lesser is not one.lesser for one in pairings)
        if is_free and all(_is_a_further_part(found, one.lesser) for one in pairings if one.better is found.better):
            pairings.append(found)
    # With no point in common, only the latest training takes one: the latest that does not contradict it.
    taken = {training for one in pairings for training in (one.better, one.lesser)}
    latest = next((one for one in reversed(better) if one not in taken), None)
    beside = (one for one in related if one.better is latest and isinstance(one.relation, Beside))
    return pairings + [one for one in beside if one.lesser not in taken][:1]


def _closeness(found: Pairing) -> tuple[float, float]:
    apart = abs(found.better.started - found.lesser.started)
    return found.relation.strength, -apart if apart < float("inf") else 0


def _is_a_further_part(found: Pairing, taken: Training[Any]) -> bool:
    """A job that began again with the same values; a recorded resume, or the same run on another tracker."""
    if found.lesser.trust is Trust.PRINTED:
        mine, other = (Comparison(one.history, found.better.history) for one in (found.lesser, taken))
        # A table may have the columns of two trainings.
        return mine.has_them_all and not mine.matched_keys.isdisjoint(other.matched_keys)
    return found.lesser.writer != taken.writer or found.lesser.first_step != taken.first_step


def as_one(trainings: Sequence[Training[P]]) -> list[Training[P]]:
    """For files that the user says are one run. A part that starts over is counted on, so that no point is lost."""
    in_order = sorted(trainings, key=_order)
    for later in in_order[1:]:
        whole = in_order[0]
        if steps.starts_over(whole.history, later.history) and not steps.repeats(whole.history, later.history):
            for key in later.history.keys() & whole.history.keys():
                series, last = later.history[key], int(whole.history[key].steps[-1])
                later.history[key] = series.but(steps=series.steps + epoch_length(last, int(series.steps[0])))
        _append_resume(whole, later, Resume("the user has said so"))
    return in_order[:1]
